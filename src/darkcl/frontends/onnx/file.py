"""An ONNX file, as a format: its metadata, its inputs and outputs, and its graph for given input shapes."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from darkcl.errors import FormatError, UsageError
from darkcl.formats.text import StrPath, excerpt, file_errors
from darkcl.frontends.onnx.lowering import Finish, Lowering
from darkcl.frontends.onnx.operators import refusals
from darkcl.frontends.onnx.reader import Body, Node, Reader, Signature, UnsupportedError, schema, text
from darkcl.graph.core import Array
from darkcl.graph.layout import Dims
from darkcl.graph.stage import Stage

_LARGEST_FILE = 1 << 31  # Protobuf's own limit. Larger models keep their weights in external files.
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    **dict.fromkeys((b"<!doctype", b"<html", b"<?xml"), "a web page; the download went wrong"),
    **dict.fromkeys(
        (b"pk\x03\x04", b"\x80\x02", b"\x80\x04"), "a PyTorch .pt file or another archive; export it first"
    ),
}


class OnnxFile:
    """It can be pickled, and no longer needs its files once it is open."""

    def __init__(self, source: StrPath | bytes) -> None:
        path = None if isinstance(source, bytes) else Path(source)
        self.origin = "the ONNX model" if path is None else str(path)
        model = self._parse(source if isinstance(source, bytes) else self._read(Path(source)))
        reader = Reader(path)
        try:
            self._body = body = reader.body(model.graph)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"cannot read {self.origin}: {error}") from None
        self.opset: int = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 1)
        if missing := sorted({*reader.unsupported, *(why for node in body.all_nodes() for why in refusals(node))}):
            raise UnsupportedError(f"{self.origin} uses what darkcl does not support: {', '.join(missing)}")
        self._body = replace(body, nodes=self._in_running_order(body))
        self.inputs: list[Signature] = [each for each in body.inputs if each.name not in body.constants]
        self.outputs: list[Signature] = list(body.outputs)
        # Inputs with a default value. Before version 4, the format listed every constant as an input.
        self.optional_inputs = [each for each in body.inputs if each.name in body.constants and model.ir_version >= 4]
        if untyped := [each.name for each in self.inputs if each.dtype is None]:
            raise FormatError(f"{self.origin} does not give the type of its input {excerpt(untyped[0])}")
        self.metadata: dict[str, str] = {text(each.key): text(each.value) for each in model.metadata_props}
        self.producer = text(model.producer_name)
        self.domain = text(model.domain)
        self.version: int = model.model_version
        self.description = text(model.doc_string)
        self.graph_name = text(model.graph.name)
        self.graph_description = text(model.graph.doc_string)

    @property
    def nodes(self) -> Sequence[Node]:
        return self._body.nodes

    @property
    def constants(self) -> Mapping[str, Array]:
        return self._body.constants

    @property
    def parameter_count(self) -> int:
        return sum(each.size for each in self.constants.values())

    def checksum(self) -> str:
        """Equal for equal structure and weights."""
        digest = hashlib.sha256(repr([(node.operator, node.inputs, node.attributes) for node in self.nodes]).encode())
        attributes = (each for node in self.nodes for each in node.attributes.values() if hasattr(each, "tobytes"))
        for values in (*self.constants.values(), *attributes):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def lower(
        self,
        shapes: Mapping[str, Dims],
        values: Mapping[str, Array] | None = None,
        wanted: Sequence[str] | None = None,
        finish: Finish | None = None,
    ) -> Stage:
        """The graph for inputs of these shapes.

        `values` holds the inputs that shapes depend on; ValueNeededError names one that is missing. `wanted` names any
        values in the model, and is its outputs by default. `finish` may turn them into others, with `arrays`.
        """
        signatures = {each.name: each for each in (*self.inputs, *self.optional_inputs)}
        if unknown := [name for name in shapes if name not in signatures]:
            raise UsageError(f"{self.origin} has no input {excerpt(unknown[0])}; it takes {self._input_names}")
        if missing := [each.name for each in self.inputs if each.name not in shapes]:
            raise UsageError(f"{self.origin} needs the input {excerpt(missing[0])}; it takes {self._input_names}")
        for name, shape in shapes.items():
            self._require_shape(signatures[name], shape)
        wanted = [each.name for each in self.outputs] if wanted is None else wanted
        present = {*signatures, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        if unknown := [name for name in wanted if not name or name not in present]:
            raise UsageError(f"{self.origin} has no output {excerpt(unknown[0])}")
        types = {name: dtype for name in shapes if (dtype := signatures[name].dtype) is not None}
        lowering = Lowering(self.origin, self.opset, self.nodes, self.constants, types, wanted, finish)
        return lowering.stage(shapes, values or {})

    @property
    def _input_names(self) -> str:
        return ", ".join(excerpt(each.name) for each in self.inputs) or "none"

    def _require_shape(self, signature: Signature, shape: Dims) -> None:
        stated = signature.shape
        if stated is not None and (
            len(stated) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(stated, shape, strict=True))
        ):
            expected = ", ".join("?" if length is None else str(length) for length in stated)
            raise UsageError(
                f"{self.origin} takes {excerpt(signature.name)} in the shape [{expected}], not {list(shape)}"
            )

    def _read(self, path: Path) -> bytes:
        with file_errors("read the ONNX file", path), path.open("rb") as file:
            if path.stat().st_size >= _LARGEST_FILE:
                raise FormatError(f"{path} is no ONNX file: those are smaller than 2 GiB")
            return file.read() if path.is_file() else file.read(_LARGEST_FILE >> 3)

    def _parse(self, data: bytes) -> Any:
        for start, what in _OTHER_FORMATS.items():
            if data[:64].lstrip().lower().startswith(start):
                raise FormatError(f"{self.origin} is no ONNX model, but {what}")
        model = schema().ModelProto()
        from google.protobuf.message import DecodeError

        try:
            model.ParseFromString(data)
        except DecodeError:
            raise FormatError(f"{self.origin} is no ONNX model, or is cut short or damaged") from None
        if not model.graph.output or not model.opset_import:
            raise FormatError(f"{self.origin} is {'no ONNX model, or is cut short' if data else 'empty'}")
        if model.functions:
            from onnx import inliner

            try:
                return inliner.inline_local_functions(model)
            except Exception as error:  # Its C++ errors have no common base.
                raise FormatError(f"cannot expand the functions in {self.origin}: {error}") from None
        return model

    def _in_running_order(self, body: Body) -> Sequence[Node]:
        """The format asks for that order, but not every tool that edits a model keeps it."""
        given = {*body.constants, *(each.name for each in body.inputs)}
        written = Counter([*given, *(name for node in body.nodes for name in node.outputs if name)])
        if twice := [name for name, count in written.items() if count > 1]:
            raise FormatError(f"{self.origin} defines {excerpt(twice[0])} twice")
        if undefined := body.free_names:
            raise FormatError(f"{self.origin} uses {excerpt(undefined[0])}, but never defines it")
        makers = {name: index for index, node in enumerate(body.nodes) for name in node.outputs}
        before = {i: [makers[name] for name in node.reads if name in makers] for i, node in enumerate(body.nodes)}
        if all(earlier < index for index in before for earlier in before[index]):
            return body.nodes
        try:
            return [body.nodes[index] for index in TopologicalSorter(before).static_order()]
        except CycleError:
            raise FormatError(f"the nodes of {self.origin} form a cycle") from None
