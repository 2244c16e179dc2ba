"""The kernel that runs a chain, and which sites can be part of one."""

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
_SPLIT_SUM_CYCLES = 300


@dataclass(frozen=True)
class _LayerParameters:
    """One layer's weights and bias: where they lie in PARAMETERS, and how they are packed for the kernel."""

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


def _pack(parameters: Array, blocks: tuple[_LayerParameters | None, ...]) -> Array:
    return np.concatenate([part for block in blocks if block for part in block.pack(parameters.ravel())])


@dataclass(frozen=True)
class Chained(Variant[Chain]):
    risky = True

    tiles: Mma
    warpgroups: int

    def stand_in(self, site: Site[Chain], target: Target) -> Site[Chain]:
        return PROBE

    def cycles(self, layer: Site[Any], target: Target) -> int:
        """The layer's estimated time inside a chain."""
        if _kind(layer) == _PRODUCT:
            return self._product_cycles(layer, self._splits(layer, target), target)
        rounds = ceil_div(layer.output.shape.size // 8, target.compute_units * self.warpgroups * self.tiles.threads)
        return rounds * (_ROUND_CYCLES // 2 + _window(layer).taps * _STEP_CYCLES // 6)

    def _splits(self, layer: Site[Conv], target: Target) -> int:
        counts = [splits for splits in (1, 2, 4) if splits <= self.warpgroups]
        return min(counts, key=lambda splits: self._product_cycles(layer, splits, target))

    def _tasks(self, layer: Site[Conv], splits: int) -> int:
        out = layer.op.convolved(layer.inputs[0].shape, layer.inputs[1].shape)
        return ceil_div(ceil_div(out.pixels, _TILE) * ceil_div(out.c, _TILE) * splits, self.warpgroups)

    def _product_cycles(self, layer: Site[Conv], splits: int, target: Target) -> int:
        rounds, steps = ceil_div(self._tasks(layer, splits), target.compute_units), self.tiles.steps(layer)
        return rounds * (ceil_div(steps, splits) * _STEP_CYCLES + _ROUND_CYCLES + (splits > 1) * _SPLIT_SUM_CYCLES)

    def launches(self, site: Site[Chain], target: Target) -> list[Launch]:
        layers = site.op.layers
        blocks = tuple(self._parameters(layer, target) for layer in layers)
        starts = [0, *accumulate(block.bytes if block else 0 for block in blocks)]
        rows = []
        for index, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            bias_start = starts[index] + (block.weights_bytes if block else 0)
            parameters = {"weights_start": starts[index], "bias_start": bias_start}
            rows.append(
                {"after": _last_writer(layer, layers[:index]), **parameters, **self._table_fields(layer, block)}
            )

        packed = site.inputs[PARAMETERS].packed(Shape(1, 1, 1, starts[-1]), _pack, blocks, dtype="uint8")
        buffers = [dense(ARENA, Shape(1, 1, 1, site.op.arena_bytes + 1), "uint8"), site.output, *site.inputs[1:]]
        buffers += [site.output] * (MOST_INPUTS + 2 - len(buffers))
        table, counters = Table(tuple(value for row in rows for value in row.values())), Table((0,) * len(layers))
        arguments: tuple[Argument, ...] = (
            table,
            len(layers),
            counters,
            OVERFLOW,
            Pointer(packed),
            *map(Pointer, buffers),
        )
        defines: dict[str, int | str] = {
            **self.tiles.defines(),
            **{"WIDTH": 8, "ROW_PER_ITEM": False, "x_type": "half", "POINTWISE": False, "WHOLE_CHUNKS": True},
            **{"TILES_PER_GROUP": self.warpgroups, "SHARED_BYTES": self.warpgroups * self.tiles.ring_bytes},
            **{"PRODUCT": _PRODUCT, "DEPTHWISE": _DEPTHWISE, "LAYER_FIELDS": ", ".join(rows[0])},
            **{name.upper(): index for index, name in enumerate(_FORMULAS)},
        }
        group = self.warpgroups * self.tiles.threads
        source = make_source("chain/chain", defines, _FORMULAS, target, rough_maths=True)
        return [Launch(source, arguments, target.compute_units * group, group, whole=True)]

    def _parameters(self, layer: Site[Any], target: Target) -> _LayerParameters | None:
        if _kind(layer) == _MAXIMUM:
            return None
        tiling = (self.tiles.tile_k, self._splits(layer, target)) if _kind(layer) == _PRODUCT else (0, 1)
        return _LayerParameters(layer.inputs[1], layer.inputs[2], *tiling)

    def _table_fields(self, layer: Site[Any], block: _LayerParameters | None) -> dict[str, Any]:
        """Most fields of the kernel's Layer. A max-pool is described as a depthwise convolution with no activation."""
        x, y, kind = layer.inputs[0], layer.output, _kind(layer)
        if not block:
            weights = dense(PARAMETERS, Shape(x.shape.c, *_window(layer).size, 1))
            layer = Site(Conv(_window(layer), x.shape.c), (x, weights), y)
        conv, splits, residual = layer.op, block.splits if block else 1, layer.inputs[3:]
        out = conv.convolved(x.shape, layer.inputs[1].shape)
        return {
            **{"kind": kind, "tasks": self._tasks(layer, splits) if kind == _PRODUCT else out.size // 8},
            **{"split_bits": splits.bit_length() - 1, "steps": ceil_div(self.tiles.steps(layer), splits)},
            **{"panels": ceil_div(out.c, _TILE), "out_w": out.w, "filters": out.c, **window_arguments(layer)},
            **_buffer_fields("x", x),
            **(
                _buffer_fields("residual", residual[0]) if residual else dict.fromkeys(_buffer_fields("residual", x), 0)
            ),
            **_buffer_fields("y", y),
            **{"y_is_float": int(not y.half), "upsample": conv.upsample},
            "activation": _FORMULA_NUMBERS.get(conv.activation, -1),
            **{"slope": _bits(slope_argument(conv.activation)), "after_slope": _bits(slope_argument(conv.after))},
        }


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _buffer_fields(name: str, each: Operand) -> dict[str, int]:
    buffer = 0 if isinstance(each.slot, str) else 1 if each.slot == OUTPUT else 1 + each.slot
    return {f"{name}_buffer": buffer, f"{name}_start": _byte_range(each).start, f"{name}_pitch": each.pitch}


def _byte_range(each: Operand) -> range:
    size = np.dtype(each.dtype).itemsize
    return range(each.offset * size, (each.offset + (each.shape.pixels - 1) * each.pitch + each.shape.c) * size)


def _last_writer(layer: Site[Any], earlier: tuple[Site[Any], ...]) -> int:
    """The last of the `earlier` layers that may write what `layer` reads, or -1."""
    reads = [(each.slot, _byte_range(each)) for each in layer.inputs]
    for index in reversed(range(len(earlier))):
        output, written = earlier[index].output, _byte_range(earlier[index].output)
        if any(slot == output.slot and read.start < written.stop and written.start < read.stop for slot, read in reads):
            return index
    return -1


def _kind(layer: Site[Any]) -> int:
    return _MAXIMUM if not isinstance(layer.op, Conv) else _PRODUCT if layer.op.groups == 1 else _DEPTHWISE


def _window(layer: Site[Any]) -> Window:
    """A copy runs as a 1x1 max-pool."""
    return POINTWISE if layer.op == COPY else layer.op.window


def can_chain(site: Site[Any]) -> bool:
    op, x, y = site.op, site.inputs[0], site.output
    if op == COPY and not x.planar and x.shape == y.shape:
        return can_chain(Site(Pool(POINTWISE), site.inputs, y))
    halves = [x, *site.inputs[3:], *[y] * y.half]
    if not all(each.half and each.aligned(8) and each.shape.c % 8 == 0 for each in halves) or not y.aligned(4):
        return False
    if type(op) is Pool:
        # The kernel clamps taps to the picture, which is right only if every window overlaps the picture.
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
        return Chained(wgmma(_TILE, _TILE, 3), warpgroups=4)
    return Chained(Mma(_TILE, _TILE, 32, 3, 16, _TILE), warpgroups=2) if target.ptx >= FIRST_PTX else None


def offer(site: Site[Chain], target: Target) -> Iterator[Variant[Chain]]:
    if variant := chained_for(target):
        yield variant
