"""Large convolutions on Hopper's tensor cores, by work-groups that load the next tile while they finish one."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Target
from darkcl.graph.activations import is_rectifier
from darkcl.graph.core import Shape
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import conv_launch, convolved, to_halves
from darkcl.kernels.conv.costs import REGISTERS, smooth_max
from darkcl.kernels.conv.taps import Taps, shared_taps, tiles_by_tap
from darkcl.kernels.conv.tensor_cores import HOPPER_PTX, Wgmma, can_copy, tile_cycles, tiles_for
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div

_WARPGROUP = 128
_OTHER_REGISTERS = 32  # What a work-item needs beside its sums and its residual.
_BARRIER_BYTES = 16  # For each stage.


@dataclass(frozen=True)
class Pipeline(Variant[Conv]):
    stored_as = "pipeline"
    risky = True

    tile_m: int
    tile_n: int
    tile_k: int
    stages: int
    taps: int = 1
    lag: int = 0

    @property
    def threads(self) -> int:
        return (self.tile_m // 64 + 1) * _WARPGROUP

    @property
    def stage_bytes(self) -> int:
        return (self.tile_m + self.taps * self.tile_n) * self.tile_k * 2

    def steps(self, site: Site[Conv]) -> int:
        return Taps(site, self.taps).copies(self.tile_k)

    def tiles(self, site: Site[Conv]) -> int:
        return Taps(site, self.taps).row_tiles(self.tile_m) * ceil_div(convolved(site).c, self.tile_n)

    def cycles(self, site: Site[Conv], target: Target) -> float:
        """In the terms of `tile_cycles`."""
        multiplying = self.taps * self.tile_k * self.tile_m * (self.tile_n + 26) / 2500
        finishing = self.tile_m * self.tile_n / (6.7 if is_rectifier(site.op.activation) else 5.5)
        tile = self.steps(site) * smooth_max(multiplying, self.stage_bytes / 66) + finishing
        return ceil_div(self.tiles(site), target.compute_units) * tile

    def geometry(self, site: Site[Conv], target: Target) -> tuple[dict[str, Argument], int, dict[str, int | str]]:
        """A launch's arguments after the weights, its work-items and its macros."""
        tiles, panels = self.tiles(site), ceil_div(convolved(site).c, self.tile_n)
        groups = min(tiles, target.compute_units)
        sizes = {"panels": panels, "steps": self.steps(site), "tiles": tiles, "groups": groups}
        layout = Wgmma(self.tile_m, self.tile_n, self.tile_k, self.stages, 16, self.tile_n, self.lag)
        defines = layout.conv_defines(site)
        del defines["GROUPED"], defines["PARTS"]
        defines |= {"THREADS": _WARPGROUP, "SHARED_BYTES": self.stages * (self.stage_bytes + _BARRIER_BYTES)}
        defines |= {"TAPS": self.taps, "HOLDS_RESIDUAL": self._holds_residual(site)}
        return Taps(site, self.taps).arguments() | sizes, groups * self.threads, defines

    def _holds_residual(self, site: Site[Conv]) -> bool:
        fits = self.tile_n * 3 // 4 + _OTHER_REGISTERS <= REGISTERS // self.threads
        whole = convolved(site).c % self.tile_n == 0
        return fits and whole and any(each.half and each.aligned(8) for each in site.inputs[3:])

    def packing(self, site: Site[Conv]) -> tuple[Shape, tuple[int, int, int]]:
        """The shape of the packed weights, and the options of `tiles_by_tap`."""
        shape = Shape(ceil_div(convolved(site).c, self.tile_n), self.steps(site), self.taps * self.tile_n, self.tile_k)
        return shape, (Taps(site, self.taps).columns, self.tile_n, self.tile_k)

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        (x, weights, *_), (sizes, items, defines) = site.inputs, self.geometry(site, target)
        shape, tiling = self.packing(site)
        packed = weights.packed(weights.shape, to_halves).packed(shape, tiles_by_tap, *tiling, dtype="float16")
        arguments = {"x": x, "weights": Pointer(packed), **sizes}
        return [conv_launch("tensor_pipeline", site, target, arguments, items, 8, defines, group=self.threads)]


PIPELINES = (
    Pipeline(192, 128, 64, 3, taps=3),
    Pipeline(128, 128, 32, 6, taps=3, lag=1),
    Pipeline(256, 64, 32, 6, taps=3),
    Pipeline(256, 32, 32, 6, taps=3),
    Pipeline(256, 64, 64, 3, taps=2),
    Pipeline(192, 128, 64, 4),
    Pipeline(256, 64, 64, 4),
)


def ranked_pipelines(site: Site[Conv], target: Target, faster: bool) -> list[Pipeline]:
    """Best first: those that are estimated to beat tensor_cores.cl, or else the others."""
    if target.ptx != HOPPER_PTX or site.op.groups > 1:
        return []
    times = {each: each.cycles(site, target) for each in PIPELINES if each.taps in (1, shared_taps(site))}
    sharing = {each.tile_n for each in times if each.taps > 1}
    other = min(tile_cycles(tiles, site, target) for tiles in tiles_for(target))

    def wins(each: Pipeline) -> bool:
        # `cycles` leaves out latency and repeated reads, which count when the tiles are few or narrow.
        is_busy = 2 * each.tiles(site) >= target.compute_units and each.tile_n >= min(convolved(site).c, 128)
        is_outdone = each.taps == 1 and each.tile_n in sharing
        return is_busy and not is_outdone and site.op.upsample == 1 and times[each] < other

    return sorted((each for each in times if wins(each) == faster), key=times.__getitem__)


def offer_faster(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    yield from ranked_pipelines(site, target, faster=True) if can_copy(site) else ()


def offer_slower(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    """`tune` times these anyway."""
    yield from ranked_pipelines(site, target, faster=False) if can_copy(site) else ()
