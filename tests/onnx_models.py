"""Tiny ONNX files whose outputs are given arrays, in the layouts of real exports."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def value(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def save(path, nodes, inputs, outputs, constants=None, **metadata):
    arrays = [numpy_helper.from_array(np.asarray(each), name) for name, each in (constants or {}).items()]
    graph = helper.make_graph(nodes, "model", inputs, outputs, arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {key: str(each) for key, each in metadata.items()})
    onnx.save(model, path)
    return path


def answering(path, answers, shape=(1, 3, 64, 64), *, name="images", dtype="float32", then=None, **metadata):
    """A model that gives these arrays for each picture. `then` holds further nodes, their constants and the outputs."""
    constants = {"starts": np.zeros(3, int), "ends": np.ones(3, int), "axes": np.arange(1, 4), "zero": np.float32(0)}
    nodes = [
        node("Slice", [name, "starts", "ends", "axes"], ["pixel"]),
        node("Cast", ["pixel"], ["float"], to=onnx.TensorProto.FLOAT),
        node("Mul", ["float", "zero"], ["zeros"]),
    ]
    for key, each in answers.items():
        constants |= {f"{key} rank": np.array([-1] + [1] * np.ndim(each)), f"{key} values": np.float32(each)[None]}
        nodes.append(node("Reshape", ["zeros", f"{key} rank"], [f"{key} zeros"]))
        nodes.append(node("Add", [f"{key} zeros", f"{key} values"], [key]))
    more, known, outputs = then or ([], {}, [value(key, [shape[0], *np.shape(each)]) for key, each in answers.items()])
    return save(path, nodes + more, [value(name, shape, dtype)], outputs, constants | known, **metadata)


def padded(rows, count=84):
    """84 is the number of cells in a YOLO's grids, at 64x64."""
    return np.pad(np.float32(rows), ((0, count - len(rows)), (0, 0)))


def ultralytics(task, **more):
    return {"task": task, "stride": 32, "names": {0: "ant", 1: "bee"}, **more}


# Two boxes of one ant, of which NMS keeps the first, and a bee that reaches past the picture's right side.
BOXES = np.array([[16, 32, 16, 8, 0.9, 0.5], [17, 32, 16, 8, 0.8, 0], [60, 32, 16, 16, 0.1, 0.6]])
PICTURE = np.zeros((64, 128, 3), np.uint8)  # It is halved, and lies 16 pixels down the input.
EXPECTED = [[16, 24, 48, 40], [104, 16, 128, 48]]


def prototypes():
    """The first is positive in the input's upper half, and the second everywhere."""
    return np.stack([np.broadcast_to(7.5 - np.arange(16)[:, None], (16, 16)), np.ones((16, 16))])


def segmenter(path, shape=(1, 3, 64, 64)):
    rows = padded(np.hstack([BOXES, [[1, 0], [0, 0], [0, 1]]]))
    return answering(path, {"output0": rows.T, "output1": prototypes()}, shape, **ultralytics("segment"))
