"""Fusion keeps a graph's values, and leaves fewer nodes."""

import numpy as np
import pytest

from darkcl.graph.activations import logistic, named, rectifier_slope
from darkcl.graph.core import Graph, Shape, Tensor, evaluate, literal
from darkcl.graph.expression import Pointwise, apply, maximum, operand
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Window
from darkcl.graph.passes.fusion import fuse

A, B = operand(0), operand(1)

# Each step is a formula and the earlier values that it reads. Value 0 is the input, and 1 is the convolution.
TAILS = {
    "silu in two nodes": ([(logistic(A), 1), (A * B, 1, 2)], 1),
    "a scale after an activation": ([(named("leaky"), 1), (A * 3, 2)], 1),
    "silu of a scaled sum": ([(A * 2, 1), (logistic(A), 2), (A * B, 2, 3)], 1),
    "a square": ([(A * B, 1, 1)], 1),
    "a residual with any slope": ([(named("mish"), 1), (maximum(A + B, (A + B) * 0.3), 2, 0)], 1),
    "a root, which has no value below zero": ([(apply("sqrt", A * A), 1)], 2),
    "a value that is read again": ([(logistic(A), 1), (A * B, 1, 2), (A - B, 2, 0), (A * B, 3, 4)], 5),
}


@pytest.mark.parametrize("name", TAILS)
def test_a_pointwise_tail_becomes_the_epilogue(name):
    (steps, count), rng, graph = TAILS[name], np.random.default_rng(0), Graph()
    values = [Tensor(Shape(1, 3, 3, 4))]
    weights, bias = literal(rng.normal(size=(4, 1, 1, 4))), literal(rng.normal(size=4))
    values.append(graph.add(Conv(Window((1, 1))), values[0], weights, bias))
    for expr, *reads in steps:
        values.append(graph.add(Pointwise(expr), *(values[index] for index in reads)))
    fused, given = fuse(graph.nodes, values[-1:]), {values[0]: rng.standard_normal((1, 3, 3, 4), np.float32)}
    assert len(fused) == count
    np.testing.assert_allclose(evaluate(fused, given)[values[-1]], evaluate(graph.nodes, given)[values[-1]], 1e-6)


def test_rectifiers_are_recognised():
    slopes = [rectifier_slope(named(name)) for name in ("linear", "relu", "leaky", "relu6", "ramp", "swish")]
    assert slopes == [1, 0, 0.1, None, None, None]
    assert rectifier_slope(maximum(A, A * 2)) is rectifier_slope(maximum(A, 1)) is None
