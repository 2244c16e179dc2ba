"""Read an ONNX file into plain data: nodes, NumPy arrays and the signatures of inputs and outputs."""

import importlib.util
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from darkcl.errors import DarkclError, FormatError
from darkcl.formats.text import excerpt, file_errors
from darkcl.graph.core import Array

# ONNX's element types, by their numbers.
TYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(name)
    for number, name in {
        **{1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool"},
        **{10: "float16", 11: "float64", 12: "uint32", 13: "uint64"},
    }.items()
}
_FIELDS = {1: "float_data", 7: "int64_data", 11: "double_data", 12: "uint64_data", 13: "uint64_data"}


class UnsupportedError(FormatError):
    """The file is sound, but uses something that darkcl does not implement."""


@dataclass(frozen=True)
class Signature:
    """An input or output. A length is a number, a symbol's name, or None if the file does not say."""

    name: str
    dtype: np.dtype[Any] | None  # An output's may be unstated.
    shape: tuple[int | str | None, ...] | None  # None if even the rank is unstated.


@dataclass(frozen=True, eq=False)
class Node:
    operator: str  # With its domain in front, unless that is the standard one.
    inputs: Sequence[str]  # An empty name stands for an optional input or output that is left out.
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    name: str = ""

    @property
    def subgraphs(self) -> list["Body"]:
        return [each for each in self.attributes.values() if isinstance(each, Body)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and whatever its subgraphs read from outside."""
        return [*filter(None, self.inputs), *(name for body in self.subgraphs for name in body.free_names)]


@dataclass(frozen=True)
class Body:
    nodes: Sequence[Node]
    constants: Mapping[str, Array]
    inputs: Sequence[Signature]
    outputs: Sequence[Signature]

    @property
    def free_names(self) -> list[str]:
        own = {*self.constants, *(each.name for each in self.inputs), *(n for node in self.nodes for n in node.outputs)}
        read = [*(name for node in self.nodes for name in node.reads), *(each.name for each in self.outputs)]
        return [name for name in dict.fromkeys(read) if name not in own]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.subgraphs:
                yield from body.all_nodes()


@cache
def schema() -> ModuleType:
    """The onnx package's protobuf classes. They are loaded alone, since importing the package can take seconds."""
    name = "onnx.onnx_ml_pb2"
    if name in sys.modules:
        return sys.modules[name]
    if not (package := importlib.util.find_spec("onnx")) or not package.origin:
        raise DarkclError("reading an ONNX file needs the onnx package: pip install onnx")
    spec = importlib.util.spec_from_file_location(name, Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def type_of(number: int) -> np.dtype[Any]:
    if number not in TYPES:
        names = {value: name.lower() for name, value in schema().TensorProto.DataType.items()}
        raise UnsupportedError(f"the type {names.get(number, number)}")
    return TYPES[number]


class Reader:
    """Converts protobuf messages. It notes what is unsupported and reads on, so that all can be named at once."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.unsupported: list[str] = []

    def body(self, graph: Any) -> Body:
        constants = {text(each.name): self._array(each) for each in graph.initializer}
        if graph.sparse_initializer:
            self.unsupported.append("sparse initializers")
        inputs, outputs = ([self._signature(each) for each in side] for side in (graph.input, graph.output))
        return Body([self._node(each) for each in graph.node], constants, inputs, outputs)

    def _type(self, number: int) -> np.dtype[Any] | None:
        try:
            return type_of(number)
        except UnsupportedError as error:
            self.unsupported.append(str(error))
            return None

    def _signature(self, value: Any) -> Signature:
        if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
            self.unsupported.append(f"{kind.removesuffix('_type')} inputs and outputs")
        tensor = value.type.tensor_type
        lengths = (
            each.dim_value if each.HasField("dim_value") else text(each.dim_param) or None for each in tensor.shape.dim
        )
        shape = tuple(None if isinstance(length, int) and length < 0 else length for length in lengths)
        dtype = self._type(tensor.elem_type) if tensor.elem_type else None
        return Signature(text(value.name), dtype, shape if tensor.HasField("shape") else None)

    def _node(self, node: Any) -> Node:
        operator = ("" if node.domain in ("", "ai.onnx") else f"{text(node.domain)}.") + text(node.op_type)
        attributes = {text(each.name): self._attribute(each) for each in node.attribute}
        return Node(operator, tuple(map(text, node.input)), tuple(map(text, node.output)), attributes, text(node.name))

    def _attribute(self, attribute: Any) -> Any:
        match attribute.type:
            case attribute.FLOAT:
                return attribute.f
            case attribute.INT:
                return attribute.i
            case attribute.STRING:
                return text(attribute.s)
            case attribute.FLOATS:
                return list(attribute.floats)
            case attribute.INTS:
                return list(attribute.ints)
            case attribute.STRINGS:
                return list(map(text, attribute.strings))
            case attribute.TENSOR:
                return self._array(attribute.t)
            case attribute.GRAPH:
                return self.body(attribute.g)
        self.unsupported.append(f"the kind of the attribute {excerpt(text(attribute.name))}")
        return None

    def _array(self, tensor: Any) -> Array:
        if (dtype := self._type(tensor.data_type)) is None:
            return np.empty(0)
        shape = tuple(tensor.dims)
        if tensor.data_location == tensor.EXTERNAL:
            data = self._external(tensor, math.prod(shape) * dtype.itemsize)
        elif not (data := tensor.raw_data):
            listed = getattr(tensor, _FIELDS.get(tensor.data_type, "int32_data"))
            data = np.array(listed).astype(np.uint16 if dtype == np.float16 else dtype).tobytes()
        if min(shape, default=0) < 0 or len(data) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the tensor {excerpt(text(tensor.name))} of shape {shape} has {len(data)} bytes of data")
        return np.frombuffer(data, dtype).reshape(shape)

    def _external(self, tensor: Any, size: int) -> bytes:
        keys = {each.key: text(each.value) for each in tensor.external_data}
        location, offset = keys.get("location", ""), int(keys.get("offset", 0))
        if self._path is None:
            raise ValueError(f"its weights are in the file {excerpt(location)}, so it must be opened by its path")
        path = (self._path.parent / location).resolve()
        # A model hub's cache links both the model and its data into one folder of blobs.
        if not any(path.is_relative_to(each) for each in (self._path.parent.resolve(), self._path.resolve().parent)):
            raise ValueError(f"its external data {excerpt(location)} lies outside the model's folder")
        with file_errors("read the external data", path):
            if not path.is_file():
                raise FileNotFoundError(2, "No such file")
            if not 0 <= offset <= offset + size <= path.stat().st_size or int(keys.get("length", size)) != size:
                raise ValueError(
                    f"{path} does not hold the {size} bytes of {excerpt(text(tensor.name))}; it may be cut short"
                )
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(size)
