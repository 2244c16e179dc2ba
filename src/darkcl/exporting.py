"""`darkcl.export`."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.extras import require
from darkcl.formats.files import StrPath, refuse_overwriting, replacing
from darkcl.frontends.loader import ClassNumbers
from darkcl.graph.core import Shape
from darkcl.model import Model
from darkcl.network import Network, predictor_of


def export(net: Network, path: StrPath) -> Path:
    """Write a network as an ONNX file in FP32, with its input size and class names. Returns the path.

    A detector gets one output, of the shape (batch, boxes, 5 + classes).
    """
    predictor = predictor_of(net)
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".onnx":
        raise UsageError(f"the file to write must be a path that ends in .onnx, not {path!r}")
    export_model(predictor.model, predictor.shape, predictor.names, path)
    return Path(path)


def export_model(model: Model, shape: Shape, names: Sequence[str], path: StrPath) -> None:
    """As `export`, but it needs no device."""
    if model.named_tensors:
        raise UsageError(f"{model.origin} is an ONNX file already; export takes a Darknet .cfg and .weights")
    refuse_overwriting([path], model.paths)
    exported = onnx_bytes(model, shape, names)
    with replacing(path) as file:
        file.write(exported)


def onnx_bytes(model: Model, shape: Shape, names: Sequence[str]) -> bytes:
    require("onnx", "export", "darkcl[onnx]")
    from darkcl.frontends.onnx.export.model import to_onnx

    # A network that is no detector may have millions of outputs, whose numbers are not worth storing as names.
    is_unnamed = isinstance(names, ClassNumbers) and model.task in ("classify", None)
    version = import_module("darkcl").__version__  # An import statement would make this module depend on all others.
    return bytes(to_onnx(model, None if is_unnamed else list(names), shape, version).SerializeToString())
