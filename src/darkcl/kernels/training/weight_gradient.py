"""The weight gradient's kernels. Each splits the pixels, and a second launch adds the partial sums."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.training import WeightGradient
from darkcl.kernels.conv.common import window_arguments
from darkcl.kernels.conv.tensor_cores import FIRST_PTX, HOPPER_PTX, wgmma
from darkcl.kernels.launch import (
    Argument,
    Launch,
    Operand,
    Site,
    Variant,
    ceil_div,
    dense,
    grid_items,
    launch,
    round_up,
    vector_widths,
)
from darkcl.kernels.training.common import add_layers, layered

_THREADS = 128
_SUMS_PER_UNIT = 1024  # With fewer, a GPU needs a work-item for each.
_L1_BYTES = 24 << 10  # Of a CPU's first-level cache.
_MOST_PARTIAL_BYTES = 64 << 20


def _arguments(site: Site[WeightGradient], partial: Operand) -> dict[str, Argument]:
    (x, gradient), (high, wide, channels, filters) = site.inputs, site.output.shape
    conv = Site(Conv(site.op.window, site.op.groups), (x, dense(1, Shape(filters, high, wide, channels))), gradient)
    sizes = {**window_arguments(conv), "out_w": gradient.shape.w, "filters": filters}
    return {"x": x, "gradient": gradient, "y": partial, **sizes}


def _partial(site: Site[WeightGradient], splits: int, multiple: int) -> Operand:
    return layered("partial", splits, site.output.shape.pixels, site.output.shape.c, multiple)


def most_splits(site: Site[WeightGradient], target: Target) -> int:
    return max(1, min(_MOST_PARTIAL_BYTES, target.largest_buffer // 8) // (4 * site.output.shape.size))


def _finish(site: Site[WeightGradient], partial: Operand, target: Target) -> Launch:
    is_few = target.family == Family.GPU and site.output.shape.size < _SUMS_PER_UNIT * target.compute_units
    width = 1 if is_few else vector_widths(target, partial.shape.c, partial)[0]
    return add_layers(partial, site.output, partial.shape.n, width, target)


@dataclass(frozen=True)
class PlainWeights(Variant[WeightGradient]):
    width: int

    def launches(self, site: Site[WeightGradient], target: Target) -> list[Launch]:
        out, (depth, filters) = site.inputs[1].shape, (site.output.shape.pixels, site.output.shape.c)
        lines, items = out.n * out.h, grid_items(target, depth, 1, filters // self.width)
        wanted = ceil_div(target.compute_units * (2048 if target.family == Family.GPU else 64), items)
        run = ceil_div(lines, min(wanted, most_splits(site, target)))
        run = max(1, min(run, target.loop_turns // (out.w + 2)))
        partial = _partial(site, ceil_div(lines, run), 4)
        arguments = {**_arguments(site, partial), "rows": partial.shape.pixels, "run": run}
        defines = {"DEPTHWISE": self.width > 1 and _is_depthwise(site)}
        items *= partial.shape.n
        summing = launch("training/weights_plain", target, arguments, items, self.width, defines, turns=run * out.w)
        return [summing, _finish(site, partial, target)]


def _is_depthwise(site: Site[WeightGradient]) -> bool:
    return site.op.groups == site.inputs[0].shape.c == site.inputs[1].shape.c


@dataclass(frozen=True)
class BlockedWeights(Variant[WeightGradient]):
    width: int
    rows: int
    vectors: int

    def launches(self, site: Site[WeightGradient], target: Target) -> list[Launch]:
        out, panel = site.inputs[1].shape, self.width * self.vectors
        panels, near = ceil_div(out.c, panel), min(128, _L1_BYTES // (4 * panel))
        splits = min(ceil_div(4 * target.compute_units, panels), most_splits(site, target), ceil_div(out.pixels, near))
        run = ceil_div(out.pixels, splits)
        partial = _partial(site, ceil_div(out.pixels, run), panel)
        arguments = {**_arguments(site, partial), "panels": panels, "run": run}
        defines = {"ROWS": self.rows, "VECTORS": self.vectors, "PIXELS": near}
        items, turns = partial.shape.n * panels, run * site.output.shape.pixels
        summing = launch("training/weights_blocked", target, arguments, items, self.width, defines, turns=turns)
        return [summing, _finish(site, partial, target)]


def _blocking(site: Site[WeightGradient], target: Target) -> BlockedWeights:
    _, _, channels, filters = site.output.shape
    width = target.vector_width if filters > 8 else min(8, target.vector_width)
    roomy = target.has_32_registers(width)
    vectors = 4 if roomy and filters > 2 * width else 2 if filters > width else 1
    rows = 6 if vectors == 4 or (vectors == 2 and not roomy) else 8
    return BlockedWeights(width, next(each for each in (rows, 3, 1) if each <= channels), vectors)


@dataclass(frozen=True)
class Tiles(Variant[WeightGradient]):
    """What the kernels on weight_gradient.h share."""

    chunk: ClassVar[int]  # The channels in one load.
    tile_k: ClassVar[int]

    tile_m: int
    tile_n: int
    resident: int  # How many work-groups a compute unit holds.
    speed: float  # Relative to the other tilings, on a shape that needs no padding.

    @property
    def threads(self) -> int:
        return _THREADS

    @abstractmethod
    def kernel(self) -> tuple[str, dict[str, int | str], int]:
        """Its file, its own macros, and the bytes of its local arrays."""

    def row_tiles(self, site: Site[WeightGradient]) -> int:
        return ceil_div(site.op.window.taps * round_up(site.output.shape.w, self.chunk), self.tile_m)

    def tiles(self, site: Site[WeightGradient]) -> int:
        return self.row_tiles(site) * ceil_div(site.output.shape.c, self.tile_n)

    def cost(self, site: Site[WeightGradient]) -> float:
        return self.tiles(site) * self.tile_m * self.tile_n / self.speed

    def best_splits(self, site: Site[WeightGradient], target: Target, choices: Iterable[int]) -> int:
        """Storing and summing a tile costs about 12 steps."""
        room, steps = self.resident * target.compute_units, ceil_div(site.inputs[1].shape.pixels, self.tile_k)
        return min(choices, key=lambda each: ceil_div(self.tiles(site) * each, room) * (ceil_div(steps, each) + 12))

    def summing(self, site: Site[WeightGradient], target: Target, run: int) -> tuple[Launch, Operand]:
        """The launch that sums each `run` pixels, and where it leaves those sums."""
        out, (file, defines, local) = site.inputs[1].shape, self.kernel()
        partial = _partial(site, ceil_div(out.pixels, run), self.tile_n)
        tiling = {"row_tiles": self.row_tiles(site), "panels": ceil_div(out.c, self.tile_n), "run": run}
        defines |= {"TILE_M": self.tile_m, "TILE_N": self.tile_n, "TILE_K": self.tile_k, "THREADS": self.threads}
        items, width = partial.shape.n * self.tiles(site) * self.threads, 4 if local else 2
        needs = {"group": self.threads, "local_bytes": local, "turns": ceil_div(run, self.tile_k)}
        return launch(file, target, _arguments(site, partial) | tiling, items, width, defines, None, **needs), partial

    def launches(self, site: Site[WeightGradient], target: Target) -> list[Launch]:
        room, steps = self.resident * target.compute_units, ceil_div(site.inputs[1].shape.pixels, self.tile_k)
        most = min(most_splits(site, target), steps)
        whole_waves = [max(1, min(waves * room // self.tiles(site), most)) for waves in range(1, 9)]
        run = min(ceil_div(steps, self.best_splits(site, target, whole_waves)), target.loop_turns) * self.tile_k
        summing, partial = self.summing(site, target, run)
        return [summing, _finish(site, partial, target)]


@dataclass(frozen=True)
class TiledWeights(Tiles):
    chunk, tile_k = 4, 16

    item_m: int
    item_n: int

    def kernel(self) -> tuple[str, dict[str, int | str], int]:
        local = 2 * self.tile_k * 4 * (self.tile_m + self.tile_n)
        return "training/weights_tiled", {"ITEM_M": self.item_m, "ITEM_N": self.item_n}, local


@dataclass(frozen=True)
class TensorWeights(Tiles):
    risky = True
    chunk, tile_k = 8, 32

    warp_m: int
    warp_n: int
    stages: int

    def kernel(self) -> tuple[str, dict[str, int | str], int]:
        ring = self.stages * self.tile_k * 2 * (self.tile_m + self.tile_n)
        sizes = {"WARP_M": self.warp_m, "WARP_N": self.warp_n, "STAGES": self.stages, "SHARED_BYTES": ring}
        return "training/weights_tensor", dict(sizes), 0


@dataclass(frozen=True)
class WgmmaWeights(Tiles):
    risky = True
    chunk, tile_k = 8, 64

    stages: int
    lag: int = 0

    @property
    def threads(self) -> int:
        return 2 * self.tile_m

    def kernel(self) -> tuple[str, dict[str, int | str], int]:
        tiles = wgmma(self.tile_m, self.tile_n, self.stages, self.lag)
        return "training/weights_wgmma", tiles.defines() | {"TILES_PER_GROUP": 1, "SHARED_BYTES": tiles.ring_bytes}, 0


_TILED = (
    TiledWeights(64, 128, 3, 1.0, 8, 8),
    TiledWeights(128, 64, 3, 1.0, 8, 8),
    TiledWeights(64, 64, 4, 0.85, 8, 4),
    TiledWeights(64, 32, 6, 0.65, 4, 4),
)

_TENSOR = (
    TensorWeights(128, 128, 2, 1.0, 64, 64, 3),
    TensorWeights(128, 64, 3, 0.75, 64, 32, 4),
    TensorWeights(64, 64, 5, 0.55, 32, 32, 4),
    TensorWeights(128, 32, 4, 0.45, 32, 32, 4),
)

_WGMMA = (
    WgmmaWeights(128, 256, 1, 1.45, 4, lag=1),
    WgmmaWeights(256, 128, 1, 1.45, 4, lag=1),
    WgmmaWeights(128, 128, 2, 1.25, 3),
    WgmmaWeights(128, 64, 2, 0.9, 4),
)


def tilings(site: Site[WeightGradient]) -> list[TiledWeights]:
    return sorted(_TILED, key=lambda tiles: tiles.cost(site))


def offer(site: Site[WeightGradient], target: Target) -> Iterator[Variant[WeightGradient]]:
    inputs, filters, groups = site.inputs, site.output.shape.c, site.op.groups
    if groups == 1 and target.family == Family.CPU and not any(each.half for each in inputs):
        yield _blocking(site, target)
    if groups == 1 and target.family == Family.GPU:
        if target.ptx >= FIRST_PTX and all(each.half and each.aligned(8) for each in inputs):
            usable = (*_TENSOR, *(_WGMMA if target.ptx == HOPPER_PTX else ()))
            yield from sorted(usable, key=lambda tiles: tiles.cost(site))
        if all(each.aligned(4) for each in inputs):
            yield from tilings(site)
    for width in vector_widths(target, filters, *inputs):
        if groups == 1 or _is_depthwise(site) or filters // groups % width == 0:
            yield PlainWeights(width)
