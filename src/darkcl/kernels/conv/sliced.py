"""The FP32 convolution for layers too small to fill a GPU. A tiled kernel would mostly wait for memory there."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Family, Target
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import POINTWISE, conv_launch, convolved, panels, window_arguments
from darkcl.kernels.conv.costs import smooth_max, with_launches
from darkcl.kernels.conv.tiled import tilings
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div

# A tile's pixels and filters, and the work-items of one slice. They must match the macros in sliced.cl.
_TILE_M, _TILE_N = 8, 32
_SLICE_THREADS = 32


@dataclass(frozen=True)
class Sliced(Variant[Conv]):
    stored_as = "sliced"

    slices: int

    def _tiles(self, site: Site[Conv]) -> int:
        out = convolved(site)
        return ceil_div(out.pixels, _TILE_M) * ceil_div(out.c, _TILE_N)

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
        defines = {"SLICES": self.slices, "POINTWISE": site.op.window == POINTWISE}
        threads = self.slices * _SLICE_THREADS
        needs = {"group": threads, "local_bytes": 4 * self.slices * _TILE_M * _TILE_N, "turns": chunks}
        return [conv_launch("sliced", site, target, arguments, self._tiles(site) * threads, 4, defines, **needs)]

    def total_cycles(self, site: Site[Conv], target: Target) -> float:
        chunks, groups = self._chunks_per_slice(site), ceil_div(self._tiles(site), target.compute_units)
        # Cycles of arithmetic on one compute unit, and of waiting for one slice's loads. Both were fitted on an H200.
        busy, waiting = groups * self.slices * (chunks + 2) * 34, 580 * chunks
        return with_launches(smooth_max(busy, waiting), 1)


_VARIANTS = (Sliced(8), Sliced(16))


def _ranked(site: Site[Conv], target: Target) -> list[tuple[bool, Sliced]]:
    """Best first, each with whether it is estimated to beat the tiled kernel."""
    x, channels = site.inputs[0], site.inputs[1].shape.c
    if target.family != Family.GPU or site.op.groups > 1 or x.half or not x.aligned(4) or channels % 4:
        return []
    tiled = next((each.total_cycles(site, target) for each in tilings(site, target)), 0)
    ranked = sorted(_VARIANTS, key=lambda each: each.total_cycles(site, target))
    return [(each.total_cycles(site, target) < tiled, each) for each in ranked]


def offer_faster(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    return (variant for wins, variant in _ranked(site, target) if wins)


def offer_slower(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    """The variants that are estimated to lose to the tiled kernel. `tune` times them anyway."""
    return (variant for wins, variant in _ranked(site, target) if not wins)
