"""The kernel that runs a chain."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any

import numpy as np

from darkcl.device.target import Target
from darkcl.graph.activations import slope_argument
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.chain.layers import FORMULAS, Kind, as_conv, kind_of
from darkcl.kernels.chain.op import ARENA, PARAMETERS, Chain
from darkcl.kernels.chain.probe import PROBE
from darkcl.kernels.conv.common import convolved, pad_axis, to_halves
from darkcl.kernels.conv.taps import Taps, shared_taps, tiles_by_tap
from darkcl.kernels.conv.tensor_cores import FIRST_PTX, HOPPER_PTX, Mma, Wgmma, wgmma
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

_FORMULA_NUMBERS = {expr: number for number, expr in enumerate(FORMULAS.values())}
_WARP = 32
_SHARED_TAPS = 3
_TILE = 64  # Pixels, and filters.
_LINE = 128  # Each block of parameters starts a cache line.

# Measured on an H200.
_STEP_CYCLES = 1000  # Half of it is for copying patches.
_LEAST_STEP_CYCLES = 550
_UNITS_FED = 0.75  # The share of the compute units that the second-level cache can feed at full speed.
_ROUND_CYCLES = 2500
_SPLIT_SUM_CYCLES = 300


@dataclass(frozen=True)
class _Tiling:
    """How a product is shared out."""

    taps: Taps
    tile_k: int
    splits: int
    columns: int

    @property
    def copies(self) -> int:
        """Of patches, in each split."""
        return ceil_div(self.taps.copies(self.tile_k), self.splits)

    @property
    def panels(self) -> int:
        return ceil_div(self.taps.site.inputs[1].shape.n, self.columns)

    def tasks(self, warpgroups: int) -> int:
        return ceil_div(self.taps.row_tiles(_TILE) * self.panels * self.splits, warpgroups)

    def cycles(self, warpgroups: int, target: Target) -> int:
        tasks, taps = self.tasks(warpgroups), self.taps.count
        rounds, crowding = ceil_div(tasks, target.compute_units), min(1, tasks / target.compute_units) / _UNITS_FED
        loading = _STEP_CYCLES * (1 + taps * self.columns / _TILE) / 2 * max(1, crowding)
        steps = self.copies * int(max(loading, taps * _LEAST_STEP_CYCLES))
        return rounds * (steps + _ROUND_CYCLES + (self.splits > 1) * _SPLIT_SUM_CYCLES)


@dataclass(frozen=True)
class _LayerParameters:
    """One layer's weights and bias: where they lie in PARAMETERS, and how they are packed for the kernel."""

    weights: Operand
    bias: Operand
    weights_bytes: int
    tiling: tuple[int, ...]  # The options of `tiles_by_tap`. A depthwise convolution has none.

    @property
    def bytes(self) -> int:
        return self.weights_bytes + 4 * round_up(self.bias.shape.c, _TILE)

    def pack(self, parameters: Array) -> Iterator[Array]:
        weights = self.weights.within(parameters)
        weights = tiles_by_tap(to_halves(weights), *self.tiling) if self.tiling else weights.transpose(1, 2, 3, 0)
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
        if kind_of(layer) == Kind.PRODUCT:
            return self._tiling(layer, target).cycles(self.warpgroups, target)
        sharing = _WARP if kind_of(layer) == Kind.MEAN else 1
        items, taps = sharing * layer.output.shape.size // 8, ceil_div(as_conv(layer).op.window.taps, sharing)
        rounds = ceil_div(items, target.compute_units * self.warpgroups * self.tiles.threads)
        return rounds * (_ROUND_CYCLES // 2 + taps * _STEP_CYCLES // 6)

    def _tiling(self, layer: Site[Conv], target: Target) -> _Tiling:
        shares = layer.op.groups == 1 and isinstance(self.tiles, Wgmma) and shared_taps(layer) == _SHARED_TAPS
        splits = [each for each in (1, 2, 4) if each <= self.warpgroups]
        choices = product([1, *[_SHARED_TAPS] * shares], splits, (_TILE, _TILE // 2))
        tilings = (_Tiling(Taps(layer, taps), self.tiles.tile_k, *rest) for taps, *rest in choices)
        return min(tilings, key=lambda each: each.cycles(self.warpgroups, target))

    def launches(self, site: Site[Chain], target: Target) -> list[Launch]:
        layers = site.op.layers
        blocks = tuple(self._parameters(layer, target) for layer in layers)
        starts = [0, *accumulate(block.bytes if block else 0 for block in blocks)]
        rows = []
        for index, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            bias_start = starts[index] + (block.weights_bytes if block else 0)
            parameters = {"weights_start": starts[index], "bias_start": bias_start}
            rows.append(
                {"after": _last_writer(layer, layers[:index]), **parameters, **self._table_fields(layer, target)}
            )

        padding = (0,) * (-len(rows[0]) % 4)  # The kernel's Layer is aligned, so that it loads in few instructions.
        packed = site.inputs[PARAMETERS].packed(Shape(1, 1, 1, starts[-1]), _pack, blocks, dtype="uint8")
        buffers = [dense(ARENA, Shape(1, 1, 1, site.op.arena_bytes + 1), "uint8"), site.output, *site.inputs[1:]]
        buffers += [site.output] * (MOST_INPUTS + 2 - len(buffers))
        table, counters = (
            Table(tuple(value for row in rows for value in (*row.values(), *padding))),
            Table((0,) * len(layers)),
        )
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
            **{kind.name: kind.value for kind in Kind},
            "LAYER_FIELDS": ", ".join(rows[0]),
            **{name.upper(): index for index, name in enumerate(FORMULAS)},
        }
        group = self.warpgroups * self.tiles.threads
        source = make_source("chain/chain", defines, FORMULAS, target, rough_maths=True)
        return [Launch(source, arguments, target.compute_units * group, group, whole=True)]

    def _parameters(self, layer: Site[Any], target: Target) -> _LayerParameters | None:
        if not isinstance(layer.op, Conv):
            return None
        weights, bias = layer.inputs[1:3]
        if kind_of(layer) == Kind.DEPTHWISE:
            return _LayerParameters(weights, bias, round_up(4 * weights.shape.size, _LINE), ())
        tiling = self._tiling(layer, target)
        size = 2 * tiling.panels * tiling.columns * tiling.splits * tiling.copies * tiling.taps.count * tiling.tile_k
        return _LayerParameters(
            weights, bias, size, (tiling.taps.columns, tiling.columns, tiling.tile_k, tiling.splits)
        )

    def _table_fields(self, layer: Site[Any], target: Target) -> dict[str, Any]:
        """Most fields of the kernel's Layer."""
        x, y, kind, layer = layer.inputs[0], layer.output, kind_of(layer), as_conv(layer)
        conv, residual, out, tiling = layer.op, layer.inputs[3:], convolved(layer), self._tiling(layer, target)
        return {
            **{"kind": kind.value, "tasks": tiling.tasks(self.warpgroups) if kind == Kind.PRODUCT else out.size // 8},
            **{"split_bits": tiling.splits.bit_length() - 1, "copies": tiling.copies, "taps": tiling.taps.count},
            **{"panels": tiling.panels, "columns": tiling.columns, "out_w": out.w, "filters": out.c},
            **tiling.taps.arguments(),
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


def chained_for(target: Target) -> Chained | None:
    if target.ptx == HOPPER_PTX:
        return Chained(wgmma(_TILE, _TILE, 3), warpgroups=4)
    return Chained(Mma(_TILE, _TILE, 32, 3, 16, _TILE), warpgroups=2) if target.ptx >= FIRST_PTX else None


def offer(site: Site[Chain], target: Target) -> Iterator[Variant[Chain]]:
    if variant := chained_for(target):
        yield variant
