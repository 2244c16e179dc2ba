"""Half-precision convolutions on NVIDIA's tensor cores, through inline PTX."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkcl.device.target import HOPPER_MARK, Target
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Window
from darkcl.kernels.conv.common import (
    POINTWISE,
    conv_launch,
    convolved,
    pack_panels,
    to_halves,
    window_arguments,
    with_wide_groups,
)
from darkcl.kernels.conv.costs import REGISTERS, smooth_max
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, round_up

FIRST_PTX = 75  # Turing.
HOPPER_PTX = 90

_SHARED_BYTES = 227 << 10  # In one of Hopper's compute units.


@dataclass(frozen=True)
class Mma(Variant[Conv]):
    stored_as = "mma"
    risky = True

    tile_m: int
    tile_n: int
    tile_k: int
    stages: int
    warp_m: int
    warp_n: int

    @property
    def threads(self) -> int:
        return 32 * (self.tile_m // self.warp_m) * (self.tile_n // self.warp_n)

    @property
    def ring_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * self.tile_k * 2

    def steps(self, site: Site[Conv]) -> int:
        return ceil_div(site.op.window.taps * round_up(site.inputs[1].shape.c, 8), self.tile_k)

    def defines(self) -> dict[str, int | str]:
        """The macros of tensor_tiles.h and tensor_loop.h."""
        return {
            **{"TILE_M": self.tile_m, "TILE_N": self.tile_n, "TILE_K": self.tile_k, "THREADS": self.threads},
            **{"WARP_M": self.warp_m, "WARP_N": self.warp_n, "STAGES": self.stages, "LAG": 0},
        }

    def conv_defines(self, site: Site[Conv]) -> dict[str, int | str]:
        """With those of tensor_cores.cl."""
        return self.defines() | {
            **{"TILES_PER_GROUP": 1, "SHARED_BYTES": self.ring_bytes, "POINTWISE": site.op.window == POINTWISE},
            **{"GROUPED": site.op.groups > 1, "WHOLE_CHUNKS": site.inputs[1].shape.c % 8 == 0},
            **{"WHOLE_TILES": convolved(site).c % self.tile_n == 0, "PARTS": 1},
        }

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        site = with_wide_groups(site, self.tile_n)
        (x, weights, *_), out, steps = site.inputs, convolved(site), self.steps(site)
        panels = ceil_div(out.c, self.tile_n)
        shape = Shape(panels, steps, self.tile_n, self.tile_k)
        packed = weights.packed(shape, pack_tiles, self.tile_n, self.tile_k, dtype="float16")
        arguments: dict[str, Argument] = {"x": x, "weights": Pointer(packed), **window_arguments(site)}
        arguments |= {"panels": panels, "steps": steps}
        items, defines = ceil_div(out.pixels, self.tile_m) * panels * self.threads, self.conv_defines(site)
        return [conv_launch("tensor_cores", site, target, arguments, items, 8, defines, group=self.threads)]


@dataclass(frozen=True)
class Wgmma(Mma):
    stored_as = "wgmma"

    lag: int = 0

    def defines(self) -> dict[str, int | str]:
        sums = self.tile_n // 2
        slots = ",".join(f"%{i}" for i in range(sums))
        return super().defines() | {
            **{"HOPPER": f'"{HOPPER_MARK}"', "LAG": self.lag},
            "WGMMA_SLOTS": f'"{{{slots}}}, %{sums}, %{sums + 1}"',
            "SUM_OPERANDS(sum)": ", ".join(f"SUM_REGISTER(sum[{i}])" for i in range(sums)),
        }


def wgmma(tile_m: int, tile_n: int, stages: int, lag: int = 0) -> Wgmma:
    """A tiling for wgmma, in which each warp always holds 16 whole rows."""
    return Wgmma(tile_m, tile_n, 64, stages, 16, tile_n, lag)


def shuffled_filters(count: int) -> Array:
    """Which filter each column of a product holds; see fragments.h."""
    column = np.arange(count)
    return column // 32 * 32 + column % 8 // 2 * 8 + column % 32 // 8 * 2 + column % 2


def pack_tiles(weights: Array, tile_n: int, tile_k: int, splits: int = 1) -> Array:
    return swizzled_tiles(to_halves(weights), tile_n, tile_k, splits)


def swizzled_tiles(weights: Array, tile_n: int, tile_k: int, splits: int = 1) -> Array:
    """Each tile as it lies in shared memory, its chunks swizzled. The steps are padded to a multiple of `splits`."""
    rows = pack_panels(weights, tile_n, 8, tile_k * splits).transpose(0, 2, 1)
    chunks = tile_k // 8
    swizzled = np.arange(chunks) ^ (np.arange(tile_n)[:, None] // (8 // chunks) % chunks)
    tiles = rows.reshape(len(rows), tile_n, -1, chunks, 8).transpose(0, 2, 1, 3, 4)
    return tiles[:, :, shuffled_filters(tile_n)[:, None], swizzled]


MMA_TILES = (
    Mma(128, 128, 32, 3, 64, 64),
    Mma(128, 64, 32, 4, 64, 32),
    Mma(128, 32, 32, 4, 32, 32),
    Mma(64, 64, 64, 3, 32, 32),
    Mma(64, 32, 64, 4, 16, 32),
)

WGMMA_TILES = (
    wgmma(128, 256, 4, lag=1),
    wgmma(128, 128, 3),
    wgmma(128, 128, 5, lag=1),
    wgmma(64, 128, 3),
    wgmma(128, 64, 3),
    wgmma(128, 64, 2),
    wgmma(64, 64, 4),
    wgmma(64, 64, 8, lag=1),
    wgmma(128, 32, 2),
    wgmma(64, 32, 8, lag=1),
)


def tile_cycles(tiles: Mma, site: Site[Conv], target: Target) -> float:
    out, steps, sums = convolved(site), tiles.steps(site), tiles.tile_m * tiles.tile_n
    resident = min(_SHARED_BYTES // (tiles.ring_bytes + 1024), REGISTERS // (sums + 50 * tiles.threads))
    per_unit = ceil_div(ceil_div(out.pixels, tiles.tile_m) * ceil_div(out.c, tiles.tile_n), target.compute_units)
    multiplying, ahead = (
        (sums / 4700, tiles.stages - 1 - tiles.lag) if isinstance(tiles, Wgmma) else (sums / 1100, tiles.stages - 1)
    )
    step = tiles.tile_k * smooth_max(multiplying, (tiles.tile_m + tiles.tile_n) / 31, 2)
    busy = per_unit * (steps * step + sums / 5.5)
    waiting = ceil_div(per_unit, resident) * (steps * (870 / ahead + 0.36 * step) + 1800 + 14 * sums / tiles.threads)
    return smooth_max(busy, waiting, 2)


def tiles_for(target: Target) -> tuple[Mma, ...]:
    return () if target.ptx < FIRST_PTX else (*(WGMMA_TILES if target.ptx == HOPPER_PTX else ()), *MMA_TILES)


def fits_masks(window: Window) -> bool:
    """Whether its rows and columns, and one more bit, fit in the 32-bit masks of patch_copies.h."""
    return sum(window.size) < 32


def can_copy(site: Site[Conv]) -> bool:
    """Whether patch_copies.h can copy its input."""
    return site.inputs[0].half and site.inputs[0].aligned(8) and fits_masks(site.op.window)


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    choices = []
    for tiles in tiles_for(target) if can_copy(site) else ():
        wide = with_wide_groups(site, tiles.tile_n)
        if wide.op.groups == 1 or wide.inputs[1].shape.c % 8 == 0:
            choices.append((tile_cycles(tiles, wide, target), tiles))
    yield from (tiles for _, tiles in sorted(choices, key=lambda pair: pair[0]))
