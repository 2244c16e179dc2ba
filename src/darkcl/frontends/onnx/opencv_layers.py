"""The layers that OpenCV 4 makes of an ONNX file: one for each node, and then an "Identity" for each output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from darkcl.errors import UsageError
from darkcl.formats.text import StrPath, excerpt
from darkcl.frontends.onnx.file import OnnxFile
from darkcl.graph.core import Array
from darkcl.graph.layout import Dims

# OpenCV's type for each operator. Any other keeps its own name.
_TYPES = {
    "BatchNormalization": "BatchNorm",
    "Conv": "Convolution",
    "ConvTranspose": "Deconvolution",
    "PRelu": "PReLU",
    "Split": "Slice",
    "Tanh": "TanH",
    "Transpose": "Permute",
    "Upsample": "Resize",
    **dict.fromkeys(("Relu", "LeakyRelu"), "ReLU"),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum"), "NaryEltwise"),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), "Pooling"),
}
_WITH_WEIGHTS = "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"


@dataclass(frozen=True)
class Layer:
    """Implements the protocol `named_layers.NamedLayer`."""

    name: str
    type: str
    inputs: tuple[str, ...]
    value: str  # The file's name for its first output.
    constants: tuple[Array, ...] = ()
    nms: float = 0.0

    def weights(self) -> list[Array]:
        return [as_mat(each) for each in self.constants]


class OnnxLayers:
    def __init__(self, source: StrPath | bytes) -> None:
        self.file = file = OnnxFile(source)
        self.origin, self.inputs = file.origin, {each.name: each for each in file.inputs}
        self.outputs = tuple(sorted({each.name for each in file.outputs}))  # OpenCV lists them by name.
        # As in OpenCV, an input may have other sizes than the file states, if the operators allow them.
        file.inputs = [replace(each, shape=each.shape and (None,) * len(each.shape)) for each in file.inputs]
        self._layers = _layers(file)
        self.layers = list(self._layers.values())

    @property
    def picture_size(self) -> tuple[int, int] | None:
        """The width and height of the first input, if the file states them."""
        match [each.shape for each in self.inputs.values()]:
            case [(_, _, int(height), int(width)), *_]:
                return width, height
        return None

    def check_input(self, name: str, shape: Dims) -> None:
        if (stated := self.inputs[name].shape) is not None and len(stated) != len(self._file_shape(name, shape)):
            raise UsageError(f"{self.origin} takes {excerpt(name)} in a shape like {stated}, not {shape}")

    def typed(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """OpenCV's float32 inputs in the types and ranks that the file states."""
        arrays = {}
        for name, values in inputs.items():
            with np.errstate(all="ignore"):
                array = values.astype(self.inputs[name].dtype, copy=False)
            if array.dtype.kind != "f" and (array != values).any():
                example = values[array != values][0]
                raise UsageError(f"{self.origin} takes {excerpt(name)} as {array.dtype}, which cannot hold {example:g}")
            arrays[name] = array.reshape(self._file_shape(name, array.shape))
        return arrays

    def values(self, names: Sequence[str]) -> list[str]:
        """The file's names for those layers' outputs."""
        return [self._layers[name].value for name in names]

    def shapes(self, inputs: Mapping[str, Dims]) -> list[Dims]:
        """Of each layer's output."""
        wanted = [layer.value for layer in self.layers]
        stage = self.file.lower({name: self._file_shape(name, shape) for name, shape in inputs.items()}, {}, wanted)
        if stage.rest:
            raise UsageError(f"the shapes in {self.origin} depend on its inputs' values")
        return [
            _mat_shape((stage.outputs if name in stage.outputs else stage.constants)[name].shape) for name in wanted
        ]

    def _file_shape(self, name: str, shape: Dims) -> Dims:
        """The reverse of `_mat_shape`, for an input."""
        if (stated := self.inputs[name].shape) is not None and len(stated) < 2 and set(shape[len(stated) :]) == {1}:
            return shape[: len(stated)]
        return shape


def as_mat(values: Array) -> Array:
    """As OpenCV 4 holds any tensor: in float32, with at least two axes."""
    return values.astype(np.float32, copy=False).reshape(_mat_shape(values.shape))


def _mat_shape(shape: Dims) -> Dims:
    return shape + (1,) * (2 - len(shape))


def _layers(file: OnnxFile) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}
    makers = {each.name: each.name for each in file.inputs}  # The layer or input that gives each value.
    for node in file.nodes:
        if not (inputs := tuple(makers[name] for name in node.reads if name in makers)):
            continue  # A constant.
        index, value = next((index, name) for index, name in enumerate(node.outputs) if name)
        name = f"onnx_node!{node.name}"
        if not node.name or name in layers:
            name = f"onnx_node_output_{index}!{value}"
        weights = node.inputs if node.operator in _WITH_WEIGHTS else ()
        if node.operator == "BatchNormalization":
            weights = [*node.inputs[3:], *node.inputs[1:3]]  # OpenCV has the mean and variance first.
        constants = tuple(file.constants[each] for each in weights if each in file.constants)
        layers[name] = Layer(name, _TYPES.get(node.operator, node.operator), inputs, value, constants)
        makers |= dict.fromkeys(node.outputs, name)
    for name in (each.name for each in file.outputs):
        layers[name] = Layer(name, "Identity", (makers[name],) if name in makers else (), name)
    return layers
