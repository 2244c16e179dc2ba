"""What the ONNX tests share: ONNX's own node cases, small graphs, and ways to run a model."""

import copy
import re
import runpy
import warnings
from functools import cache

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from PIL import Image
from support import REFERENCE, reference_json

import darkcl
from darkcl.device.device import open_device
from darkcl.frontends.onnx.file import OnnxFile
from darkcl.frontends.onnx.operators import supported_operators
from darkcl.frontends.onnx.reader import TYPES, UnsupportedError
from darkcl.graph.core import evaluate
from darkcl.graph.passes.fusion import fuse
from darkcl.graph.precision import Precision
from darkcl.graph.stage import ValueNeededError, to_held
from darkcl.inference.tensors import TensorRunner, run_tensors


def by_numpy(model, inputs):
    """The outputs by the ops' NumPy definitions, which needs no compiling."""
    file = OnnxFile(model.SerializeToString())
    lower, deciding = file.lower, set()
    while True:
        try:
            stage = lower({k: v.shape for k, v in inputs.items()}, {k: v for k, v in inputs.items() if k in deciding})
        except ValueNeededError as error:
            deciding.add(error.name)
            continue
        held = {port.tensor: to_held(inputs[k], k).reshape(port.tensor.shape) for k, port in stage.inputs.items()}
        with np.errstate(all="ignore"):
            values = evaluate(fuse(stage.graph.nodes, [port.tensor for port in stage.outputs.values()]), held)
            results = {
                k: values[port.tensor].reshape(port.shape).astype(port.dtype) for k, port in stage.outputs.items()
            }
        if not stage.rest:
            return [(stage.constants | results)[each.name] for each in file.outputs]
        lower, inputs = stage.rest, {name: (inputs | results)[name] for name in stage.carried}


def on_device(model, inputs, precision="fp32"):
    file = OnnxFile(model.SerializeToString())
    return run_tensors(
        TensorRunner(file, open_device(), Precision(precision)), file, inputs, [o.name for o in file.outputs]
    )


def by_onnxruntime(model, inputs):
    """With its rewrites off, since some of them change a quantised model's results."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(_with_unsigned_weights(model).SerializeToString(), options).run(None, inputs)


def _with_unsigned_weights(model):
    """The same arithmetic. Without VNNI, ONNX Runtime's sums of uint8 inputs times int8 weights saturate."""
    model = copy.deepcopy(model)
    constants = {each.name: each for each in model.graph.initializer}
    for conv in (each for each in model.graph.node if each.op_type == "QLinearConv"):
        types = [constants[name].data_type if name in constants else None for name in conv.input[2:6]]
        if types == [onnx.TensorProto.UINT8, onnx.TensorProto.INT8, onnx.TensorProto.FLOAT, onnx.TensorProto.INT8]:
            for index in (3, 5):  # The weights, and their zero point.
                shifted = numpy_helper.to_array(constants[conv.input[index]]).view(np.uint8) ^ np.uint8(128)
                conv.input[index] = f"{conv.output[0]} unsigned {index}"
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(shifted), conv.input[index]))
    return model


def node(operator, inputs, outputs, **attributes):
    domain, _, name = operator.rpartition(".")
    inputs = ["" if each == "_" else each for each in inputs.split()]
    return helper.make_node(name, inputs, outputs.split(), domain=domain or None, **attributes)


def model_of(nodes, inputs, outputs="y", opset=20, dynamic=False, **constants):
    """`inputs` maps names to arrays. With `dynamic`, their lengths are left open."""
    typed = [
        helper.make_tensor_value_info(
            k, helper.np_dtype_to_tensor_dtype(v.dtype), [None] * v.ndim if dynamic else v.shape
        )
        for k, v in inputs.items()
    ]
    arrays = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "test", typed, map(helper.make_empty_tensor_value_info, outputs.split()), arrays)
    domains = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=domains, ir_version=10)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_matches(got, expected, tolerance=1e-4):
    """Integers are equal. Floats differ by at most `tolerance` of each value plus the array's typical size."""
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in expected]
    for a, b in zip(got, expected, strict=True):
        if b.dtype.kind == "f" and b.size:
            typical = max(1, np.abs(b[np.isfinite(b)], dtype=float).mean()) if np.isfinite(b).any() else 1
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * typical)
        else:
            np.testing.assert_array_equal(a, b)


def _has_ordinary_types(model):
    types = [each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output)]
    return set(types) <= TYPES.keys()


@cache
def node_cases():
    """ONNX's own cases for the operators that we claim, in the types that we claim."""
    from onnx.backend.test.case.node import collect_testcases

    claimed = set(supported_operators())
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if all(each.op_type in claimed and not each.domain for each in case.model.graph.node)
        and _has_ordinary_types(case.model)
        and not re.search("_expanded", case.name)
    ]


def _as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check_node_case(case, run, constants_from=None):
    """False if the case is refused. The inputs from `constants_from` on become constants, as weights are."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, expected = ([_as_array(value) for value in side] for side in case.data_sets[0])
    inputs = dict(zip((each.name for each in model.graph.input), inputs, strict=True))
    for name in list(inputs)[len(inputs) if constants_from is None else constants_from :]:
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    try:
        got = run(model, inputs)
    except UnsupportedError:
        return False
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in expected], case.name
    for a, b in zip(got, expected, strict=True):
        if b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, case.name)
        else:
            # Some expected halves were computed in half precision, and are themselves a step or two off.
            np.testing.assert_allclose(a, b, 4e-3 if b.dtype == np.float16 else case.rtol, case.atol, err_msg=case.name)
    return True


FLOAT_MODELS = ("yolov8n", "yolo11n", "yolo26n", "yolov8n-seg", "yolox-nano", "deimv2-atto", "yunet-n-dynamic")
FLOAT_MODELS += ("ultraface-rfb-320",)
INTEGER_MODELS = tuple(f"{name}-dynint8" for name in FLOAT_MODELS[:4])
HALF_MODEL = "yolov5n-fp16"


def photo_inputs(model, size=(224, 288)):
    """A photo, as each reference model takes it. `size` is for a model whose own is open."""
    inputs = {}
    for each in OnnxFile(model.SerializeToString()).inputs:
        if len(each.shape) == 4:
            high, wide = each.shape[2:] if isinstance(each.shape[2], int) else size
            pixels = np.asarray(Image.open(REFERENCE / "images" / "dog.jpg").resize((wide, high)), each.dtype)
            scale = 1 if (high, wide) in (size, (416, 416)) else 255  # YuNet and YOLOX take bytes' values.
            inputs[each.name] = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / scale)
        else:
            inputs[each.name] = np.array([[768, 576]], each.dtype)
    return inputs


def relative_errors(got, expected):
    """Each difference, over the value's size plus the output's typical size, or plus 1 if that is less."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    size = abs(expected.astype(float))
    return abs(got.astype(float) - expected) / (size + max(1, size.mean()))


def check_reference_model(name, precision="fp32"):
    model = reference_model(name)
    inputs = photo_inputs(model)
    expected = by_onnxruntime(model, inputs)

    def errors_of(outputs):
        # Two models sort their boxes by score. Further down, scores are so close that rounding decides the order.
        rows = {"yolo26n": 3, "yolo26n-dynint8": 3, "deimv2-atto": 100}.get(name)
        pairs = zip(outputs, expected, strict=True)
        return np.concatenate([relative_errors(a[:, :rows], b[:, :rows]).ravel() for a, b in pairs])

    errors = errors_of(on_device(model, inputs, precision))
    if name in INTEGER_MODELS:
        # Each layer rounds to 256 levels, which turns a difference in the last bit into a whole level. So the bound
        # is the file's own rounding noise: how far it lies from the float model with the same weights. Two
        # independent roundings would differ by the root of 2 times that.
        unquantised = by_onnxruntime(reference_model(name.removesuffix("-dynint8")), inputs)
        assert errors.mean() < 2**0.5 * errors_of(unquantised).mean()
    elif precision == "fp16":
        # On average, no more than one rounding to 11 bits. The worst value is far off with any FP16 engine: NumPy,
        # rounding each layer of YOLOX-nano to half, has one that is 4.5e-2 off.
        assert errors.mean() < 2**-11
        assert errors.max() < 0.1
    else:
        # A half-precision file is computed in float32 here, and ONNX Runtime rounds it to 11 bits in a few places.
        assert errors.max() < (8 * 2**-11 if name == HALF_MODEL else 1e-4)
    return errors


def reference_model(name):
    """A reference file. Without its "-dynint8", a name stands for the float model that it was quantised from."""
    folder = REFERENCE / "onnx"
    if (folder / f"{name}.onnx").exists():
        return onnx.load(folder / f"{name}.onnx")
    return runpy.run_path(str(folder / "to_float.py"))["to_float"](onnx.load(folder / f"{name}-dynint8.onnx"))


def check_ultralytics_answers(name, folder):
    answers = reference_json("onnx/ultralytics.json")[name]
    onnx.save(reference_model(name), folder / "model.onnx")
    results = darkcl.load(folder).detect([REFERENCE / "images" / photo for photo in answers])
    for found, rows in zip(results, map(np.array, answers.values()), strict=True):
        assert found.class_id.tolist() == rows[:, 0].tolist()
        np.testing.assert_allclose(found.confidence, rows[:, 1], rtol=0, atol=0.02)
        np.testing.assert_allclose(found.xyxy, rows[:, 2:6], rtol=0, atol=2)
        if name.endswith("seg"):
            np.testing.assert_allclose(found.masks.sum(axis=(1, 2)), rows[:, 6], rtol=0.05)
