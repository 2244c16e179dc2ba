"""A short chain that takes every path through the kernel. All chains share one program, which is checked on this."""

from dataclasses import replace
from typing import Any

from darkcl.graph.activations import named
from darkcl.graph.core import Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.kernels.chain.op import ARENA, PARAMETERS, Chain
from darkcl.kernels.launch import OUTPUT, Operand, Site, dense, round_up

_SAME = Window((3, 3), padding=(2, 2))
_ONE = Window((1, 1))

# Each op, its filters, and whether it adds its input as a residual. The depths vary, so the splits do too.
_LAYERS: tuple[tuple[Conv | Pool, int, bool], ...] = (
    (Conv(_ONE, activation=named("leaky")), 72, False),
    (Conv(_SAME, activation=named("mish"), after=named("leaky")), 72, True),
    (Pool(Window((2, 2), (2, 2), (1, 1))), 72, False),
    (Conv(_ONE, activation=named("swish"), upsample=2), 40, False),
    (Conv(_SAME, groups=40), 40, True),
    (Conv(replace(_SAME, stride=(2, 2)), activation=named("logistic")), 75, False),
)


def _probe() -> Site[Chain]:
    first = x = dense(1, Shape(2, 21, 19, 24), "float16")
    layers: list[Site[Any]] = []
    parameters = arena = 0
    for op, filters, residual in _LAYERS:
        inputs = [x]
        if isinstance(op, Conv):
            for shape in (Shape(filters, *op.window.size, x.shape.c // op.groups), Shape(1, 1, 1, filters)):
                inputs.append(Operand(PARAMETERS, shape, shape.c, parameters))
                parameters += shape.size
        shape = op.shape(*(each.shape for each in inputs))
        is_last = len(layers) == len(_LAYERS) - 1
        y = (
            Operand(OUTPUT, shape, round_up(filters, 4))
            if is_last
            else Operand(ARENA, shape, filters, arena, "float16")
        )
        layers.append(Site(op, (*inputs, *[x] * residual), y))
        x, arena = y, arena + shape.size
    return Site(Chain(tuple(layers)), (dense(PARAMETERS, Shape(1, 1, 1, parameters)), first), x)


PROBE = _probe()
