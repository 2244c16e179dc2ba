"""The tiled implicit GEMM for GPUs, in portable OpenCL."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from darkcl.device.target import Family, Target
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import (
    POINTWISE,
    conv_launch,
    convolved,
    panels,
    split_depth,
    to_halves,
    window_arguments,
    with_wide_groups,
)
from darkcl.kernels.conv.costs import REGISTERS, smooth_max, with_launches
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, round_up

_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
# Multiply-adds of one compute unit, by the number of sums that a work-item keeps.
_PRODUCTS_PER_CYCLE = {64: 92, 32: 76, 16: 62}


@dataclass(frozen=True)
class Tiled(Variant[Conv]):
    stored_as = "tiled"

    tile_m: int
    tile_n: int
    tile_k: int
    item_m: int
    item_n: int
    splits: int = 1
    half_arithmetic: bool = field(default=False, metadata={"stored_as": "half_terms"})

    @property
    def threads(self) -> int:
        return self.tile_m // self.item_m * (self.tile_n // self.item_n)

    @property
    def local_bytes(self) -> int:
        return 2 * 4 * self.tile_k * (self.tile_m + 4 + self.tile_n)

    def defines(self) -> dict[str, int | str]:
        """The macros of item_block.h."""
        return {
            **{"TILE_M": self.tile_m, "TILE_N": self.tile_n, "TILE_K": self.tile_k},
            **{"ITEM_M": self.item_m, "ITEM_N": self.item_n, "THREADS": self.threads},
        }

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        site = with_wide_groups(site, self.tile_n)
        (x, weights, *_), out, groups = site.inputs, convolved(site), site.op.groups
        packed = panels(weights, self.tile_n, 4, self.tile_k)
        packed = packed.packed(packed.shape, to_halves, dtype="float16") if self.half_arithmetic else packed
        steps, panel_count = packed.shape.w // self.tile_k, packed.shape.h // groups
        summing, finishing = split_depth(site, self.splits, target)
        arguments: dict[str, Argument] = {
            **{"x": x, "weights": Pointer(packed)},
            **window_arguments(site),
            **{"panels": panel_count, "steps": steps, "steps_per_split": ceil_div(steps, self.splits)},
        }
        defines: dict[str, int | str] = {
            **self.defines(),
            **{"POINTWISE": site.op.window == POINTWISE, "WHOLE_CHUNKS": weights.shape.c % 4 == 0},
            "HALF_ARITHMETIC": self.half_arithmetic,
        }
        if groups > 1 and weights.shape.c % 4:
            defines["x_access"] = "x_type"  # Later groups start at unaligned channels.
        items = self.splits * groups * ceil_div(out.pixels, self.tile_m) * panel_count * self.threads
        needs = {"group": self.threads, "local_bytes": self.local_bytes, "turns": 2 * steps + site.op.window.taps}
        return [conv_launch("tiled", summing, target, arguments, items, 4, defines, **needs), *finishing]

    def cycles(self, site: Site[Conv], target: Target) -> float:
        """The estimated time, without the cost of launching."""
        site = with_wide_groups(site, self.tile_n)
        weights, out, sums = site.inputs[1].shape, convolved(site), self.item_m * self.item_n
        steps = ceil_div(ceil_div(weights.h * weights.w * round_up(weights.c, 4), self.tile_k), self.splits)
        tiles = self.splits * ceil_div(out.pixels, self.tile_m) * ceil_div(out.c, self.tile_n)
        resident = REGISTERS // (self.threads * (2 * sums + (32 if self.tile_k > 8 else 0)))
        # Storing a sum costs as much as 6 terms.
        depth = (steps * self.tile_k + 6) / (1.5 if self.half_arithmetic else 1)
        busy, waiting = self.tile_m * self.tile_n * depth / _PRODUCTS_PER_CYCLE[sums], 540 * steps + 1.5 * sums * depth
        turns, rest = divmod(ceil_div(tiles, target.compute_units), resident)
        total = turns * smooth_max(resident * busy, waiting) + (rest > 0) * smooth_max(rest * busy, waiting)
        return total + (self.splits > 1) * self.splits * out.size / (4.5 * target.compute_units)

    def total_cycles(self, site: Site[Conv], target: Target) -> float:
        return with_launches(self.cycles(site, target), 1 + (self.splits > 1))


TILES = (
    Tiled(64, 128, 16, 8, 8),
    Tiled(128, 64, 16, 8, 8),
    Tiled(64, 128, 8, 8, 8),
    Tiled(128, 32, 16, 8, 4),
    Tiled(64, 64, 16, 8, 4),
    Tiled(32, 64, 16, 4, 4),
    Tiled(64, 32, 16, 4, 4),
    Tiled(16, 64, 16, 4, 4),
)


def tilings(site: Site[Conv], target: Target) -> list[Tiled]:
    """The tilings within the device's limits, best first."""
    weights, out = site.inputs[1].shape, convolved(site)
    choices = [
        replace(tile, splits=splits)
        for tile in TILES
        if tile.threads <= target.largest_group and tile.local_bytes <= target.local_bytes
        for splits in _SPLITS
        if splits == 1
        or (
            weights.size // weights.n >= 64 * splits
            and splits * out.size <= 4 * target.compute_units * tile.tile_m * tile.tile_n
        )
    ]
    x = site.inputs[0]
    if target.half_arithmetic and x.half and site.output.half and x.aligned(4) and weights.c % 4 == 0:
        choices += [replace(choice, half_arithmetic=True) for choice in choices if choice.splits == 1]
    return sorted(choices, key=lambda choice: choice.total_cycles(site, target))


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    if target.family == Family.GPU and not site.inputs[0].planar:
        yield from tilings(site, target)
