"""The kernel that runs a chain, and which sites can be its links."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from darkcl.device.target import Target
from darkcl.graph.activations import is_rectifier, named, slope_argument
from darkcl.graph.core import Array, Shape
from darkcl.graph.expression import COPY
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.kernels.chain.op import ARENA, PARAMETERS, Chain
from darkcl.kernels.chain.probe import PROBE
from darkcl.kernels.conv.common import POINTWISE, pad_axis, window_arguments
from darkcl.kernels.conv.tensor_cores import FIRST_PTX, HOPPER_PTX, Mma, pack_tiles, wgmma
from darkcl.kernels.launch import (
    OUTPUT,
    OVERFLOW,
    Argument,
    Launch,
    Operand,
    Pointer,
    Site,
    Table,
    Variant,
    ceil_div,
    dense,
    round_up,
)
from darkcl.kernels.source import make_source

MOST_INPUTS = 6  # Besides PARAMETERS. With the arena and the output, the kernel takes eight buffers.

_PRODUCT, _DEPTHWISE, _MAXIMUM = range(3)
_FORMULAS = {name: named(name) for name in ("mish", "swish", "logistic")}
_FORMULA_NUMBERS = {expr: number for number, expr in enumerate(_FORMULAS.values())}
_TILE = 64  # Pixels, and filters.
_LINE = 128  # Each block of parameters starts a cache line.

# Measured on an H200.
_STEP_CYCLES = 1000
_ROUND_CYCLES = 2500
_SHARING_CYCLES = 300


@dataclass(frozen=True)
class _Block:
    """One link's weights and bias: where they are among the chain's, and how the kernel wants them."""

    weights: Operand
    bias: Operand
    tile_k: int  # 0 for a depthwise convolution.
    splits: int

    @property
    def weights_bytes(self) -> int:
        filters, high, wide, channels = self.weights.shape
        if not self.tile_k:
            return round_up(4 * self.weights.shape.size, _LINE)
        return 2 * round_up(filters, _TILE) * round_up(high * wide * channels, self.tile_k * self.splits)

    @property
    def bytes(self) -> int:
        return self.weights_bytes + 4 * round_up(self.bias.shape.c, _TILE)

    def pack(self, parameters: Array) -> Iterator[Array]:
        weights = self.weights.within(parameters)
        weights = pack_tiles(weights, _TILE, self.tile_k, self.splits) if self.tile_k else weights.transpose(1, 2, 3, 0)
        yield pad_axis(weights.ravel().view(np.uint8), 0, _LINE)
        yield pad_axis(self.bias.within(parameters).ravel(), 0, _TILE).view(np.uint8)


def _pack(parameters: Array, blocks: tuple[_Block | None, ...]) -> Array:
    return np.concatenate([part for block in blocks if block for part in block.pack(parameters.ravel())])


@dataclass(frozen=True)
class Chained(Variant[Chain]):
    risky = True

    tiles: Mma
    teams: int

    def stand_in(self, site: Site[Chain]) -> Site[Chain]:
        return PROBE

    def cycles(self, link: Site[Any], target: Target) -> int:
        """About how long the link would take."""
        if _kind(link) == _PRODUCT:
            return self._product_cycles(link, self._splits(link, target), target)
        rounds = ceil_div(link.output.shape.size // 8, target.compute_units * self.teams * self.tiles.threads)
        return rounds * (_ROUND_CYCLES // 2 + _window(link).taps * _STEP_CYCLES // 6)

    def _splits(self, link: Site[Conv], target: Target) -> int:
        counts = [splits for splits in (1, 2, 4) if splits <= self.teams]
        return min(counts, key=lambda splits: self._product_cycles(link, splits, target))

    def _tasks(self, link: Site[Conv], splits: int) -> int:
        out = link.op.convolved(link.inputs[0].shape, link.inputs[1].shape)
        return ceil_div(ceil_div(out.pixels, _TILE) * ceil_div(out.c, _TILE) * splits, self.teams)

    def _product_cycles(self, link: Site[Conv], splits: int, target: Target) -> int:
        rounds, steps = ceil_div(self._tasks(link, splits), target.compute_units), self.tiles.steps(link)
        return rounds * (ceil_div(steps, splits) * _STEP_CYCLES + _ROUND_CYCLES + (splits > 1) * _SHARING_CYCLES)

    def launches(self, site: Site[Chain], target: Target) -> list[Launch]:
        links = site.op.links
        blocks = tuple(self._block(link, target) for link in links)
        starts = [0, *accumulate(block.bytes if block else 0 for block in blocks)]
        rows = []
        for index, (link, block) in enumerate(zip(links, blocks, strict=True)):
            bias_start = starts[index] + (block.weights_bytes if block else 0)
            parameters = {"weights_start": starts[index], "bias_start": bias_start}
            rows.append({"after": _last_writer(link, links[:index]), **parameters, **self._work(link, block)})

        packed = site.inputs[PARAMETERS].packed(Shape(1, 1, 1, starts[-1]), _pack, blocks, dtype="uint8")
        buffers = [dense(ARENA, Shape(1, 1, 1, site.op.arena_bytes + 1), "uint8"), site.output, *site.inputs[1:]]
        buffers += [site.output] * (MOST_INPUTS + 2 - len(buffers))
        table, counters = Table(tuple(value for row in rows for value in row.values())), Table((0,) * len(links))
        arguments: tuple[Argument, ...] = (
            table,
            len(links),
            counters,
            OVERFLOW,
            Pointer(packed),
            *map(Pointer, buffers),
        )
        defines: dict[str, int | str] = {
            **self.tiles.defines(),
            **{"WIDTH": 8, "ROW_PER_ITEM": False, "x_type": "half", "POINTWISE": False, "WHOLE_CHUNKS": True},
            **{"TEAMS": self.teams, "SHARED_BYTES": self.teams * self.tiles.ring_bytes},
            **{"PRODUCT": _PRODUCT, "DEPTHWISE": _DEPTHWISE, "LINK_FIELDS": ", ".join(rows[0])},
            **{name.upper(): index for index, name in enumerate(_FORMULAS)},
        }
        group = self.teams * self.tiles.threads
        source = make_source("chain/chain", defines, _FORMULAS, target, rough_maths=True)
        return [Launch(source, arguments, target.compute_units * group, group, whole=True)]

    def _block(self, link: Site[Any], target: Target) -> _Block | None:
        if _kind(link) == _MAXIMUM:
            return None
        tiling = (self.tiles.tile_k, self._splits(link, target)) if _kind(link) == _PRODUCT else (0, 1)
        return _Block(link.inputs[1], link.inputs[2], *tiling)

    def _work(self, link: Site[Any], block: _Block | None) -> dict[str, Any]:
        """Most fields of the kernel's Link. A maximum is described as a depthwise convolution with no activation."""
        x, y, kind = link.inputs[0], link.output, _kind(link)
        if not block:
            weights = dense(PARAMETERS, Shape(x.shape.c, *_window(link).size, 1))
            link = Site(Conv(_window(link), x.shape.c), (x, weights), y)
        conv, splits, residual = link.op, block.splits if block else 1, link.inputs[3:]
        out = conv.convolved(x.shape, link.inputs[1].shape)
        return {
            **{"kind": kind, "tasks": self._tasks(link, splits) if kind == _PRODUCT else out.size // 8},
            **{"split_bits": splits.bit_length() - 1, "steps": ceil_div(self.tiles.steps(link), splits)},
            **{"panels": ceil_div(out.c, _TILE), "out_w": out.w, "filters": out.c, **window_arguments(link)},
            **_place("x", x),
            **(_place("residual", residual[0]) if residual else dict.fromkeys(_place("residual", x), 0)),
            **_place("y", y),
            **{"y_is_float": int(not y.half), "upsample": conv.upsample},
            "activation": _FORMULA_NUMBERS.get(conv.activation, -1),
            **{"slope": _bits(slope_argument(conv.activation)), "after_slope": _bits(slope_argument(conv.after))},
        }


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _place(name: str, each: Operand) -> dict[str, int]:
    buffer = 0 if isinstance(each.slot, str) else 1 if each.slot == OUTPUT else 1 + each.slot
    return {f"{name}_buffer": buffer, f"{name}_start": _span(each).start, f"{name}_pitch": each.pitch}


def _span(each: Operand) -> range:
    size = np.dtype(each.dtype).itemsize
    return range(each.offset * size, (each.offset + (each.shape.pixels - 1) * each.pitch + each.shape.c) * size)


def _last_writer(link: Site[Any], earlier: tuple[Site[Any], ...]) -> int:
    """The last of the `earlier` links that may write what `link` reads, or -1."""
    reads = [(each.slot, _span(each)) for each in link.inputs]
    for index in reversed(range(len(earlier))):
        output, written = earlier[index].output, _span(earlier[index].output)
        if any(slot == output.slot and read.start < written.stop and written.start < read.stop for slot, read in reads):
            return index
    return -1


def _kind(link: Site[Any]) -> int:
    return _MAXIMUM if not isinstance(link.op, Conv) else _PRODUCT if link.op.groups == 1 else _DEPTHWISE


def _window(link: Site[Any]) -> Window:
    """A copy is the maximum of one value."""
    return POINTWISE if link.op == COPY else link.op.window


def can_link(site: Site[Any]) -> bool:
    op, x, y = site.op, site.inputs[0], site.output
    if op == COPY and not x.planar and x.shape == y.shape:
        return can_link(Site(Pool(POINTWISE), site.inputs, y))
    halves = [x, *site.inputs[3:], *[y] * y.half]
    if not all(each.half and each.aligned(8) and each.shape.c % 8 == 0 for each in halves) or not y.aligned(4):
        return False
    if type(op) is Pool:
        # A window that could miss the picture needs more than the nearest pixel.
        return op.kind == "max" and all(
            both < 2 * size - 1 for both, size in zip(op.window.padding, op.window.size, strict=True)
        )
    return (
        type(op) is Conv
        and len(site.inputs) >= 3
        and (op.groups == 1 or (op.groups == x.shape.c == y.shape.c and op.window.dilation == 1))
        and (is_rectifier(op.activation) or op.activation in _FORMULA_NUMBERS)
        and op.upsample <= (2 if y.half else 1)
    )


def chained_for(target: Target) -> Chained | None:
    if target.ptx == HOPPER_PTX:
        return Chained(wgmma(_TILE, _TILE, 3), teams=4)
    return Chained(Mma(_TILE, _TILE, 32, 3, 16, _TILE), teams=2) if target.ptx >= FIRST_PTX else None


def offer(site: Site[Chain], target: Target) -> Iterator[Variant[Chain]]:
    if variant := chained_for(target):
        yield variant
