"""An ONNX YOLO in PyTorch at its best: channels-last, fused SiLU, cuDNN's benchmark mode, one CUDA graph.

It is given less to do than darkcl: its input is already channels-last and in its precision.
"""

import operator

import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch_peer import captured


def _slice(x, starts, ends, axes, steps=(1,)):
    index = [slice(None)] * x.dim()
    index[axes[0]] = slice(starts[0], ends[0], steps[0])
    return x[tuple(index)]


def _split(x, sizes=None, axis=0, split=None, num_outputs=2):
    return x.split(sizes or split or x.shape[axis] // num_outputs, axis)


_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "MatMul": operator.matmul,
    "Sigmoid": torch.sigmoid,
    "Silu": lambda x: F.silu(x, inplace=True),
    "Slice": _slice,
    "Split": _split,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Transpose": lambda x, perm: x.permute(perm),
    "Reshape": lambda x, shape, **_: x.reshape([side or x.shape[axis] for axis, side in enumerate(shape)]),
    "Resize": lambda x, *_, **__: F.interpolate(x, scale_factor=2),
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: F.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "Conv": lambda x, w, b=None, strides=1, pads=(0, 0), group=1, **_: F.conv2d(x, w, b, strides, pads[:2], 1, group),
}


class TorchOnnxPeer:
    name = "PyTorch"

    def __init__(self, model, inputs, precision):
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self._dtype, self._model = torch.float16 if precision == "fp16" else torch.float32, model
        arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer} | inputs
        self._given = {name: self._value(array) for name, array in arrays.items()}
        self._graph, self._outputs = captured(self._forward)

    def run(self):
        self._graph.replay()
        torch.cuda.synchronize()

    def outputs(self):
        self.run()
        return [each.float().cpu().numpy() for each in self._outputs]

    def _value(self, array):
        if array.dtype.kind != "f":
            return array.tolist()
        tensor = torch.tensor(array).to("cuda", self._dtype)
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

    def _forward(self):
        values, nodes = {"": None, **self._given}, self._model.graph.node
        sigmoids = {each.output[0]: each.input[0] for each in nodes if each.op_type == "Sigmoid"}
        gates = {
            each.input[1] for each in nodes if each.op_type == "Mul" and sigmoids.get(each.input[1]) == each.input[0]
        }
        for node in (each for each in nodes if each.output[0] not in gates):
            kind, names = ("Silu", node.input[:1]) if node.input[-1] in gates else (node.op_type, node.input)
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            results = _OPERATORS[kind](*(values[name] for name in names), **attributes)
            values.update(zip(node.output, results if kind == "Split" else [results], strict=True))
        return [values[each.name] for each in self._model.graph.output]
