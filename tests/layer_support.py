"""Small models with chosen numbers, run by the NumPy definitions, so that no kernel need be compiled."""

import numpy as np
from support import net

from darkcl.frontends.darknet.cfg import parse_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile
from darkcl.graph.core import Shape, evaluate
from darkcl.graph.ops.decode import Decode


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def weights_bytes(arrays, header=None):
    return (header or Header()).pack() + b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)


def model_of(text, arrays=None, header=None, **options):
    """With no `arrays` there is no weights file."""
    weights = None if arrays is None else WeightsFile(weights_bytes(arrays, header))
    return DarknetModel(parse_cfg(text.split("\n"), "model.cfg"), weights, **options)


def _lowered(layers, x, arrays, options):
    n, c, h, w = x.shape
    return model_of(net(w, h, c) + layers, arrays, **options).lower_layers(Shape(n, h, w, c))


def outputs_in_turn(layers, steps, *arrays, **options):
    """The last layer's output, as NCHW, for each of the inputs in turn."""
    lowered = _lowered(layers, steps[0], arrays, options)
    states, outputs = {state.before: np.zeros(state.before.shape, np.float32) for state in lowered.states}, []
    for x in steps:
        values = evaluate(lowered.graph.nodes, {lowered.input: x.transpose(0, 2, 3, 1), **states})
        states = {state.before: values[state.after] for state in lowered.states}
        assert all(values[node.output].shape == node.output.shape for node in lowered.graph.nodes)
        outputs.append(values[lowered.layers[-1].tensor].transpose(0, 3, 1, 2))
    return outputs


def output(layers, x, *arrays, **options):
    return outputs_in_turn(layers, [x], *arrays, **options)[0]


def boxes(layers, x, threshold=0.25, **options):
    """Rows of (class, confidence, x, y, w, h), before suppression."""
    lowered = _lowered(layers, x, (), options)
    values = evaluate(lowered.graph.nodes, {lowered.input: x.transpose(0, 2, 3, 1)})
    decode = Decode(tuple(head.coding for head in lowered.heads), 1000)
    found = decode.evaluate(np.array(threshold), *(values[head.source] for head in lowered.heads))
    return decode.comparable(found)[:, [5, 4, 0, 1, 2, 3]]


def assert_equals(got, expected):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)
