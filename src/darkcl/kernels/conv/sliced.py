"""The FP32 convolution for layers too small to fill a GPU. A tiled kernel would mostly wait for memory there."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import POINTWISE, conv_launch, convolved, panels, window_arguments
from darkcl.kernels.conv.costs import smooth_max, with_launches
from darkcl.kernels.conv.tiled import tilings
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div

_TILE_N = 32
_SLICE_THREADS = 32


@dataclass(frozen=True)
class Sliced(Variant[Conv]):
    stored_as = "sliced"

    slices: int
    item_m: int  # At most `slices`, so that the group has a work-item for each vector of the tile.

    def _tiles(self, site: Site[Conv]) -> int:
        out = convolved(site)
        return ceil_div(out.pixels, 4 * self.item_m) * ceil_div(out.c, _TILE_N)

    def _chunks_per_slice(self, site: Site[Conv]) -> int:
        weights = site.inputs[1].shape
        return ceil_div(weights.size // weights.n // 4, self.slices)

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        packed, chunks = panels(site.inputs[1], _TILE_N), self._chunks_per_slice(site)
        arguments: dict[str, Argument] = {
            **{"x": site.inputs[0], "weights": Pointer(packed)},
            **window_arguments(site),
            **{"panels": packed.shape.h, "chunks_per_slice": chunks},
        }
        defines = {"SLICES": self.slices, "ITEM_M": self.item_m, "POINTWISE": site.op.window == POINTWISE}
        threads = self.slices * _SLICE_THREADS
        needs = {"group": threads, "local_bytes": threads * self.item_m * 16, "turns": chunks}
        return [conv_launch("sliced", site, target, arguments, self._tiles(site) * threads, 4, defines, **needs)]

    def total_cycles(self, site: Site[Conv], target: Target) -> float:
        chunks, groups = self._chunks_per_slice(site), ceil_div(self._tiles(site), target.compute_units)
        busy, waiting = groups * self.slices * (chunks + 2) * (14 + 6 * self.item_m), 500 * chunks
        return with_launches(smooth_max(busy, waiting), 1)


SHAPES = (Sliced(4, 4), Sliced(8, 4), Sliced(16, 4), Sliced(8, 2), Sliced(16, 2), Sliced(16, 1))


def _ranked(site: Site[Conv], target: Target) -> list[tuple[bool, Sliced]]:
    """Best first, each with whether it is estimated to beat the tiled kernel."""
    x, channels = site.inputs[0], site.inputs[1].shape.c
    if target.family != Family.GPU or site.op.groups > 1 or x.half or not x.aligned(4) or channels % 4:
        return []
    tiled = next((each.total_cycles(site, target) for each in tilings(site, target)), 0)
    estimates = sorted((each.total_cycles(site, target), index) for index, each in enumerate(SHAPES))
    return [(cycles < tiled, SHAPES[index]) for cycles, index in estimates]


def offer_faster(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    return (variant for wins, variant in _ranked(site, target) if wins)


def offer_slower(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    """`tune` times them anyway."""
    return (variant for wins, variant in _ranked(site, target) if not wins)
