"""darkcl.onnxruntime answers as ONNX Runtime does."""

import importlib
import queue
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import assert_matches, model_of, node, noise

import darkcl.onnxruntime as ort
from darkcl.onnxruntime.capi import onnxruntime_pybind11_state as errors

FEED = {"x": noise(2, 3), "shape": np.array([3, 2])}


@pytest.fixture
def path(tmp_path):
    model = model_of([node("Add", "x bias", "y"), node("Reshape", "y shape", "z")], FEED, "y z", bias=noise(3))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [3]))
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.helper.make_tensor_value_info(name, 1, ["batch", None]) for name in "yz")
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 3
    model.producer_name, model.model_version = "maker", 3
    onnx.helper.set_model_props(model, {"names": "{0: 'café'}"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_it_describes_and_runs_a_model_alike(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    ours = ort.InferenceSession(path.read_bytes(), options, [("CUDAExecutionProvider", {"device_id": 7})])
    theirs = onnxruntime.InferenceSession(str(path))
    for call in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        a, b = ([(each.name, each.type, each.shape) for each in getattr(session, call)()] for session in (ours, theirs))
        assert a == b
    assert vars(ours.get_modelmeta()) == {
        key: getattr(theirs.get_modelmeta(), key) for key in vars(ours.get_modelmeta())
    }
    others = {"x": noise(4, 3)[::2], "shape": [1, 6], "bias": np.ones(3, np.float32)}
    for names, feed in [(None, FEED), (["z", "y"], others), (["z"], FEED | {"x": noise(0, 3), "shape": [0, 1]})]:
        assert_matches(ours.run(names, feed), theirs.run(names, feed))


def test_the_private_attributes_that_libraries_read(path):
    """InsightFace prints the first two whenever it opens a model."""
    for session in (ort.InferenceSession(path), onnxruntime.InferenceSession(path)):
        assert session._providers == session.get_providers()
        assert session._provider_options == session.get_provider_options()
        assert (session._model_path, session._sess_options.intra_op_num_threads) == (str(path), 0)


def test_bindings_and_callbacks(path):
    session = ort.InferenceSession(path)
    expected, binding, into = session.run(None, FEED), session.io_binding(), np.zeros((3, 2), np.float32)
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_ortvalue_input("shape", ort.OrtValue.ortvalue_from_numpy(FEED["shape"]))
    binding.bind_output("y")
    binding.bind_output("z", "cpu", 0, np.float32, into.shape, into.ctypes.data)
    session.run_with_iobinding(binding)
    assert_matches([binding.copy_outputs_to_cpu()[0], into], expected)
    answers = queue.Queue()
    session.run_async(None, FEED, lambda results, *_: answers.put(results), None)
    assert_matches(answers.get(timeout=60), expected)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"x": FEED["x"]}, "needs the input 'shape'"),
        (None, FEED | {"other": FEED["x"]}, "has no input 'other'"),
        (None, FEED | {"x": noise(2, 4)}, r"shape \[batch, 3\], not \[2, 4\]"),
        (None, FEED | {"x": np.zeros((2, 3))}, r"must be a tensor\(float\), not a tensor\(double\)"),
        (["x"], FEED, "has no output 'x'"),
    ],
)
def test_wrong_arguments_are_named(path, names, feed, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        ort.InferenceSession(path).run(names, feed)


def test_it_can_stand_in_for_the_real_module(monkeypatch, tmp_path):
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", ort)
    with pytest.raises(importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state").NoSuchFile):
        importlib.import_module("onnxruntime").InferenceSession(tmp_path / "absent.onnx")
    assert "CPUExecutionProvider" in ort.get_available_providers()
