"""A short chain that takes every path through the kernel. All chains share one program, which is checked on this."""

from dataclasses import replace
from typing import Any

from darkcl.graph.activations import named
from darkcl.graph.core import Op, Shape
from darkcl.graph.expression import Pointwise, operand
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.kernels.chain.op import ARENA, PARAMETERS, Chain
from darkcl.kernels.launch import OUTPUT, Operand, Site, dense, round_up

_SAME = Window((3, 3), padding=(2, 2))
_ONE = Window((1, 1))

# Each op, its filters, and the earlier layers that it reads, counted back. The depths vary, so the splits do too.
_LAYERS: tuple[tuple[Op, int, tuple[int, ...]], ...] = (
    (Conv(_ONE), 1352, (-1,)),  # It has so many tiles that none is narrowed to 32 columns.
    (Conv(_ONE, activation=named("leaky")), 72, (-1,)),
    (Conv(_SAME, activation=named("mish"), after=named("leaky")), 72, (-1, -1)),
    (Pool(Window((2, 2), (2, 2), (1, 1))), 72, (-1,)),
    (Pool(Window((5, 8), (2, 1)), "mean"), 72, (-1,)),
    (Pool(Window((4, 3)), "mean"), 72, (-1,)),
    (Pointwise(operand(0) * operand(1)), 72, (-3, -1)),
    (Conv(_ONE, activation=named("swish"), upsample=2), 40, (-1,)),
    (Conv(_SAME, groups=40), 40, (-1, -1)),
    (Pointwise(named("leaky").of(operand(0) + operand(1))), 40, (-1, -2)),
    (Conv(replace(_SAME, stride=(2, 2)), activation=named("logistic")), 75, (-1,)),
)


def _probe() -> Site[Chain]:
    tensors = [dense(1, Shape(2, 21, 19, 24), "float16")]
    layers: list[Site[Any]] = []
    parameters = arena = 0
    for op, filters, reads in _LAYERS:
        x, *others = (tensors[back] for back in reads)
        inputs = [x]
        if isinstance(op, Conv):
            for shape in (Shape(filters, *op.window.size, x.shape.c // op.groups), Shape(1, 1, 1, filters)):
                inputs.append(Operand(PARAMETERS, shape, shape.c, parameters))
                parameters += shape.size
        inputs += others
        shape = op.shape(*(each.shape for each in inputs))
        is_last = len(layers) == len(_LAYERS) - 1
        y = (
            Operand(OUTPUT, shape, round_up(filters, 4))
            if is_last
            else Operand(ARENA, shape, filters, arena, "float16")
        )
        layers.append(Site(op, tuple(inputs), y))
        tensors.append(y)
        arena += shape.size
    return Site(Chain(tuple(layers)), (dense(PARAMETERS, Shape(1, 1, 1, parameters)), tensors[0]), tensors[-1])


PROBE = _probe()
