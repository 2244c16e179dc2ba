"""The kernel for a formula over strided arrays. Shapes and strides are in a table, so a new size compiles nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.graph.expression import apply, operand
from darkcl.graph.layout import Layout, pitched
from darkcl.graph.ops.strided import Strided
from darkcl.graph.primitives import LARGEST_INT
from darkcl.kernels.launch import OVERFLOW, Argument, Launch, Site, Table, Variant, ceil_div, launch

_CPU_ITEM_WORK = 8192  # Positions for one work-item.
_CPU_LANES = 256  # A transposed input then has this many cache lines in use, which the next rows read again.
_GPU_ITEMS = 1 << 18  # Beyond this many, a work-item takes several rows, and reads the table once for them all.
_SCATTERED_COST = 6  # Of a vector that moves lane by lane, against a contiguous one.

# What a reduction starts from.
_NEUTRAL: dict[str | None, np.generic] = {
    **{"add": np.float32(0), "multiply": np.float32(1), "maximum": np.float32("-inf"), "minimum": np.float32("inf")},
    **{"int_add": np.int32(0), "int_multiply": np.int32(1), None: np.int32(0)},
    **{"int_maximum": np.int32(-LARGEST_INT - 1), "int_minimum": np.int32(LARGEST_INT)},
}


class _Axis(NamedTuple):
    length: int
    steps: tuple[int, ...]  # In each input's buffer, then in the output's.


def _axes(site: Site[Strided]) -> tuple[list[_Axis], _Axis, int]:
    """The output's axes from the innermost, merged where they can be; the reduced axis; and a run's step in y."""
    *kept, depth = site.op.layouts[0].shape
    output = Layout.dense([*kept, ceil_div(depth, site.op.run)], [len(kept), *range(len(kept))])
    steps = [
        [pitched(stride, each.shape.c, each.pitch) for stride in layout.strides]
        for layout, each in zip((*site.op.layouts, output), (*site.inputs, site.output), strict=True)
    ]
    *outer, reduced = zip(*steps, strict=True)
    axes: list[_Axis] = []
    for axis in map(_Axis, kept[::-1], outer[::-1]):
        if axes and axis.steps == tuple(step * axes[-1].length for step in axes[-1].steps):
            axes[-1] = axes[-1]._replace(length=axes[-1].length * axis.length)
        elif axis.length > 1:
            axes.append(axis)
    return axes, _Axis(depth, (*reduced[:-1], 0)), reduced[-1]


@dataclass(frozen=True)
class StridedLoop(Variant[Strided]):
    width: int

    def launches(self, site: Site[Strided], target: Target) -> list[Launch]:
        op, count = site.op, len(site.inputs)
        axes, reduced, run_step = _axes(site)
        nothing = _Axis(1, (0,) * (count + 1))
        lanes = min(axes, key=lambda axis: self._cost(axis, op), default=nothing)
        others = [axis for axis in axes if axis is not lanes]
        if target.family == Family.CPU:
            rows = min(others, key=lambda axis: abs(axis.steps[0]), default=nothing)
            work = max(self.width, _CPU_ITEM_WORK // op.run // self.width * self.width)
            lane_tile = min(lanes.length, work, _CPU_LANES if others else work)
            row_tile = max(1, work // lane_tile)
        else:
            rows = others[0] if others else nothing
            lane_tile, row_tile = 1, 4 if site.output.shape.size > _GPU_ITEMS and op.run == 1 else 1

        def tiles(axis: _Axis, tile: int, counter: int) -> list[int]:
            counters = [tile * (counter == each) for each in range(3)]
            return [
                *(step * tile * (tile < axis.length) for step in axis.steps),
                *counters,
                ceil_div(axis.length, tile),
            ]

        runs = tiles(reduced, op.run, 2)
        runs[count] = run_step
        rest = [tiles(axis, 1, -1) for axis in others if axis is not rows]
        loops = [each for each in (tiles(lanes, lane_tile, 0), tiles(rows, row_tile, 1), *rest, runs) if each[-1] > 1]
        x = site.inputs[0]
        header = [
            [
                pitched(layout.offset, each.shape.c, each.pitch)
                for layout, each in zip(op.layouts, site.inputs, strict=True)
            ],
            *(list(axis.steps) for axis in (lanes, rows, reduced)),
            [0, *(each.length for each in op.lookups)],
            [0, *(pitched(each.stride, x.shape.c, x.pitch) for each in op.lookups)],
        ]
        table = tuple(number for row in (*header, *loops) for number in (*row, *[0] * (count + 5 - len(row))))
        items = math.prod(each[-1] for each in loops)
        arguments: dict[str, Argument] = {
            **{f"x{index}": each for index, each in enumerate(site.inputs)},
            **{"y": site.output, "out_of_range": OVERFLOW, "table": Table(table), "loops": len(loops), "items": items},
            **{"lanes": lanes.length, "lane_tile": lane_tile, "rows": rows.length, "row_tile": row_tile},
            **{"depth": reduced.length, "run": op.run, "neutral": int(_NEUTRAL[op.combine].view(np.int32))},
        }
        defines: dict[str, int | str] = {
            **{"INPUTS": count, "LOOKUPS": len(op.lookups), "REDUCES": bool(op.combine), "CHECKED": op.checked},
            "EACH_INPUT(DO)": " ".join(f"DO({i}, x{i})" for i in range(count)),
            "EACH_INDEX(DO)": " ".join(f"DO({i}, x{i})" for i in range(1, len(op.lookups) + 1)),
        }
        formula = apply(op.combine, operand(count), op.expr) if op.combine else op.expr
        turns = len(loops) + row_tile * lane_tile * (op.run + 2) * (32 if formula.uses("int_power") else 1)
        return [launch("arrays/strided", target, arguments, items, self.width, defines, formula, turns=turns)]

    def _cost(self, axis: _Axis, op: Strided) -> float:
        """Of each position, if a vector's lanes or neighbouring work-items lie along this axis."""
        costs = [1 if step in (0, 1) else _SCATTERED_COST for step in axis.steps]
        if any(axis.steps[1 : 1 + len(op.lookups)]):
            costs[0] = _SCATTERED_COST
        whole, ragged = divmod(axis.length, self.width)
        contiguous = op.run * (sum(costs[:-1]) + op.expr.size / 4) + costs[-1]
        scattered = op.run * (_SCATTERED_COST * len(costs[:-1]) + op.expr.size / 4) + _SCATTERED_COST
        return (whole * contiguous + bool(ragged) * scattered) / axis.length


def offer(site: Site[Strided], target: Target) -> Iterator[Variant[Strided]]:
    if target.family == Family.CPU:
        yield StridedLoop(target.vector_width)
    yield StridedLoop(1)
