"""ONNX's operators give ONNX's and ONNX Runtime's answers. Most run by the NumPy definitions, and compile nothing."""

import numpy as np
import pytest
from onnx import helper
from onnx_support import (
    assert_matches,
    by_numpy,
    by_onnxruntime,
    check_node_case,
    model_of,
    node,
    node_cases,
    noise,
    on_device,
)
from random_graphs import RandomGraph

from darkcl import UsageError
from darkcl.frontends.onnx.operators import supported_operators


@pytest.mark.parametrize("constants_from", [None, 1, 0], ids=["inputs", "weights", "constants"])
def test_node_cases_pass_or_are_refused(constants_from):
    cases = node_cases()
    passed = [case for case in cases if check_node_case(case, by_numpy, constants_from)]
    assert len(passed) >= 0.95 * len(cases)
    tried = {each.op_type for case in passed for each in case.model.graph.node}
    assert {name for name in supported_operators() if "." not in name} - tried <= {"SimplifiedLayerNormalization"}


@pytest.mark.parametrize("first", [0, 50, 100])
def test_random_graphs(first):
    for seed in range(first, first + 50):
        print("seed", seed)  # Shown if it fails.
        graph = RandomGraph(seed)
        assert_matches(by_numpy(graph.model, graph.inputs), by_onnxruntime(graph.model, graph.inputs))


def levels(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


X, W, ROWS, BYTES = noise(1, 4, 6, 7), noise(8, 4, 3, 3), noise(5, 4), levels(1, 4, 6, 7)
QUANTA = {"s": np.float32(0.0213), "z": np.uint8(120), "t": np.float32(0.0371)}
VECTORS = {"w": noise(4), "b": noise(4, seed=1)}
STATISTICS = {"a": noise(4, seed=2), "v": abs(noise(4))}
SHARES = QUANTA | {"p": np.float32(1 / 255)}
DENSE = QUANTA | {"w": levels(4, 3), "b": noise(3)}

# What the node cases leave out: ONNX Runtime's own operators, and older opsets.
OTHER_CASES = [
    (node("com.microsoft.FusedConv", "x w b", "y", activation="Relu", pads=[1] * 4), X, 13, {"w": W, "b": noise(8)}),
    (node("com.microsoft.FusedConv", "x w", "y", activation="Clip", activation_params=[0.0, 6.0]), X, 13, {"w": W}),
    (node("com.microsoft.FusedConv", "x w", "y", activation="LeakyRelu", activation_params=[0.2]), X, 13, {"w": W}),
    (node("com.microsoft.FusedGemm", "x w", "y", activation="Relu", transB=1), ROWS, 13, {"w": noise(3, 4)}),
    (node("com.microsoft.FusedMatMul", "x x", "y", alpha=0.5, transB=1), ROWS, 13, {}),
    (node("com.microsoft.QuickGelu", "x", "y", alpha=1.0), X, 13, {}),
    (node("com.microsoft.Gelu", "x", "y"), X, 13, {}),
    (node("com.microsoft.BiasGelu", "x b", "y"), ROWS, 13, VECTORS),
    (node("com.microsoft.FastGelu", "x b", "y"), ROWS, 13, VECTORS),
    (node("com.microsoft.SkipLayerNormalization", "x x w b", "y"), ROWS[None], 13, VECTORS),
    (node("SimplifiedLayerNormalization", "x w", "y"), ROWS, 13, VECTORS),
    (node("com.microsoft.GridSample", "x g", "y", mode="bilinear"), X, 13, {"g": noise(1, 3, 3, 2)}),
    (node("com.microsoft.QuantizeLinear", "x s z", "y"), X, 13, QUANTA),
    (node("com.microsoft.DequantizeLinear", "x s z", "y"), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearAdd", "x s z x t z t z", "y"), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearMul", "x s z x t z t z", "y"), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearSigmoid", "x s z t z", "y"), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearLeakyRelu", "x s z t z", "y", alpha=0.1), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearGlobalAveragePool", "x s z t z", "y"), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearConcat", "t z x s z x t z", "y", axis=1), BYTES, 13, QUANTA),
    (node("com.microsoft.QGemm", "x s z w s z _ t z", "y"), levels(5, 4), 13, QUANTA | {"w": levels(4, 3)}),
    (node("com.microsoft.QLinearAveragePool", "x s z t z", "y", kernel_shape=[3, 3], pads=[1] * 4), BYTES, 13, QUANTA),
    (node("com.microsoft.QLinearSoftmax", "x s z p z", "y", axis=1, opset=13), BYTES, 11, SHARES),
    (node("com.microsoft.QLinearSoftmax", "x s z p z", "y", axis=2, opset=11), BYTES, 13, SHARES),
    (node("com.microsoft.QLinearWhere", "c x s z x t z t z", "y"), BYTES, 13, QUANTA | {"c": X > 0}),
    (node("com.microsoft.MatMulIntegerToFloat", "x w s t z z b", "y"), levels(2, 5, 4), 13, DENSE),
    (node("com.microsoft.DynamicQuantizeMatMul", "x w s z b", "y"), ROWS, 13, DENSE),
    (node("Resize", "x _ s", "y", mode="linear"), BYTES, 13, {"s": np.float32([1, 1, 2, 4])}),
    (node("BatchNormalization", "x w b a v", "y m n o p"), X, 11, VECTORS | STATISTICS),
    (node("BatchNormalization", "x w w w w", "y", spatial=0), X, 7, {"w": abs(X[0])}),
    (node("Upsample", "x", "y", scales=[1.0, 1, 2, 3]), X, 7, {}),
    (node("Upsample", "x s", "y", mode="linear"), X, 9, {"s": np.float32([1, 1, 2, 1.5])}),
    (node("Resize", "x s", "y"), X, 10, {"s": np.float32([1, 1, 0.6, 1.7])}),
    (node("Resize", "x s", "y", mode="linear"), X, 10, {"s": np.float32([1, 1, 0.6, 1.7])}),
    (node("Slice", "x", "y", starts=[1, -3], ends=[99, -1], axes=[1, 3]), X, 9, {}),
    (node("Pad", "x", "y", pads=[0, 0, 1, 2, 0, 1, -1, 0], value=1.5), X, 9, {}),
    (node("Pad", "x p", "y"), X, 13, {"p": np.ones(8, np.int64)}),
    (node("Clip", "x", "y", min=-0.3), X, 9, {}),
    (node("Softmax", "x", "y", axis=2), X, 11, {}),
    (node("TopK", "x", "y i", k=2), X, 9, {}),
    (node("Dropout", "x", "y", ratio=0.5), X, 9, {}),
    (node("ReduceMean", "x", "y", axes=[-1, 1], keepdims=0), X, 11, {}),
    (node("ReduceSum", "x", "y"), noise(3, 700, 5), 11, {}),
]


@pytest.mark.parametrize(("only", "x", "opset", "constants"), OTHER_CASES, ids=[c[0].op_type for c in OTHER_CASES])
def test_other_operators_and_opsets(only, x, opset, constants):
    model = model_of([only], {"x": x}, opset=opset, **constants)
    assert_matches(by_numpy(model, {"x": x}), by_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize("scales", [(2,), (2, 12)], ids=["per-tensor", "per-channel"])
def test_a_quantised_lstm_is_within_the_rounding_of_its_inputs(scales):
    inputs = {"x": noise(5, 1, 4)}
    only = node(
        "com.microsoft.DynamicQuantizeLSTM", "x w r b _ _ _ _ s z s z", "y", hidden_size=3, direction="bidirectional"
    )
    weights = {"w": levels(2, 4, 12), "r": levels(2, 3, 12), "b": noise(2, 24)}
    model = model_of([only], inputs, s=abs(noise(*scales)) / 200, z=np.full(scales, 128, np.uint8), **weights)
    assert_matches(by_numpy(model, inputs), by_onnxruntime(model, inputs), tolerance=2 / 255)


def test_attention_over_thousands_of_tokens_is_not_too_large():
    """The products' terms are over the limit for an array, but are never stored."""
    tokens = {"x": noise(12, 1370, 64)}
    nodes = [node("Transpose", "x", "t", perm=[0, 2, 1]), node("MatMul", "x t", "y")]
    model = model_of(nodes, tokens)
    assert_matches(on_device(model, tokens), by_onnxruntime(model, tokens))


def test_a_branch_is_chosen_by_computed_values():
    def branch(operator):
        return helper.make_graph(
            [node(operator, "r", "out")], operator, [], [helper.make_empty_tensor_value_info("out")]
        )

    nodes = [node("Neg", "x", "r"), node("ReduceMax", "r", "m", keepdims=0), node("Greater", "m zero", "c")]
    nodes.append(node("If", "c", "y", then_branch=branch("Relu"), else_branch=branch("Abs")))
    model = model_of(nodes, {"x": X}, zero=np.float32(0))
    for x in (X, abs(X)):
        assert_matches(by_numpy(model, {"x": x}), by_onnxruntime(model, {"x": x}))


def test_integer_convolution_is_exact_beyond_the_range_of_floats():
    inputs, weights = {"x": levels(1, 160, 4, 4) | 128}, levels(4, 160, 3, 3) | 128
    model = model_of([node("ConvInteger", "x w", "y")], inputs, w=weights)
    (expected,) = by_onnxruntime(model, inputs)
    assert expected.min() > 1 << 25
    assert_matches(on_device(model, inputs), [expected])


def test_integers_and_indices_that_do_not_fit_are_errors():
    x = np.array([3, (1 << 24) + 1], np.int64)
    model = model_of([node("Mul", "x k", "y")], {"x": x}, k=np.int64(-101))
    assert_matches(on_device(model, {"x": x}), [x * -101])
    with pytest.raises(UsageError, match="does not fit in the device's 32 bits"):
        on_device(model, {"x": x * 2})
    with pytest.raises(UsageError, match="integers on the device have 32 bits"):
        on_device(model, {"x": x << 8})
    with pytest.raises(UsageError, match="index out of range"):
        on_device(model_of([node("Gather", "table x", "y")], {"x": x}, table=noise(5)), {"x": x})
