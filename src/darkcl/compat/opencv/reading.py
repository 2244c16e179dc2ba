"""`readNet` and its relatives. Darknet's and ONNX's files are read here, and any other framework's go to OpenCV."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from darkcl.compat.opencv.arguments import none_as_default
from darkcl.compat.opencv.installed import opencv
from darkcl.compat.opencv.net import Net
from darkcl.errors import UsageError
from darkcl.formats.text import StrPath
from darkcl.frontends.named_layers import open_darknet, open_onnx

File = StrPath | bytes | bytearray | memoryview | NDArray[Any]  # A path, or the file's contents.

_OTHER_SUFFIXES = {".pb", ".pbtxt", ".caffemodel", ".prototxt", ".t7", ".net", ".tflite", ".xml", ".pt"}


def readNetFromDarknet(
    cfgFile: File | None = None,
    darknetModel: File | None = None,
    *,
    bufferCfg: File | None = None,
    bufferModel: File | None = None,
) -> Net:
    """A cfg and its weights, each as a path or a buffer. Without weights, they are random."""
    cfg = _path_or_bytes(bufferCfg if cfgFile is None else cfgFile)
    if cfg is None:
        raise UsageError("a Darknet model needs its cfg, as a path or a buffer")
    weights = _path_or_bytes(bufferModel if darknetModel is None else darknetModel)
    return Net(open_darknet(cfg, weights), _rereader("readNetFromDarknet", cfg, weights))


def readNetFromONNX(onnxFile: File | None = None, *, buffer: File | None = None) -> Net:
    """An ONNX file, as a path or a buffer."""
    if (file := _path_or_bytes(buffer if onnxFile is None else onnxFile)) is None:
        raise UsageError("an ONNX model needs its file, as a path or a buffer")
    return Net(open_onnx(file), _rereader("readNetFromONNX", file))


def _rereader(function: str, *files: StrPath | bytes | None) -> Callable[[], Any]:
    """Reads the same files with OpenCV's function of that name."""
    arguments = [np.frombuffer(each, np.uint8) if isinstance(each, bytes) else each for each in files if each]
    return lambda: getattr(opencv(function).dnn, function)(*arguments)


def _path_or_bytes(file: File | None) -> StrPath | bytes | None:
    if file is None or isinstance(file, str | os.PathLike):
        return file or None
    try:
        return bytes(memoryview(file))  # type: ignore[arg-type, unused-ignore]
    except TypeError:
        raise UsageError(f"a model's file is a path or a buffer, not {type(file).__name__}") from None


@none_as_default
def readNet(
    model: File = "",
    config: File = "",
    framework: File = "",
    *,
    bufferModel: File | None = None,
    bufferConfig: File | None = None,
) -> Net:
    """The path of an ONNX file, or those of Darknet's weights and cfg; or "onnx" or "darknet", and then buffers.

    Another framework's model gives OpenCV's own `Net`.
    """
    if bufferModel is None and not isinstance(config, str | os.PathLike):  # (framework, bufferModel, bufferConfig)
        framework, bufferModel, bufferConfig = model, config, framework if bufferConfig is None else bufferConfig
    if bufferModel is not None:
        if (name := str(framework or model)).lower() == "darknet":
            return readNetFromDarknet(bufferConfig, bufferModel)
        if name.lower() == "onnx":
            return readNetFromONNX(bufferModel)
        return _read_with_opencv(name, name, bufferModel, None if isinstance(bufferConfig, str) else bufferConfig)
    if not (isinstance(model, str | os.PathLike) and isinstance(config, str | os.PathLike)):
        raise UsageError('with buffers, call readNet("onnx", model) or readNet("darknet", weights, cfg)')
    if (found := framework_of(model, config, str(framework))) == "onnx":
        return readNetFromONNX(model or config)
    if found is None:
        return _read_with_opencv(str(model), os.fspath(model), os.fspath(config), framework)
    cfg_is_first = Path(model).suffix.lower() == ".cfg" or Path(config).suffix.lower() == ".weights"
    return readNetFromDarknet(model, config) if cfg_is_first else readNetFromDarknet(config, model)


def framework_of(model: StrPath, config: StrPath, framework: str = "") -> Literal["darknet", "onnx"] | None:
    """None if darkcl does not read it. Unknown suffixes count as Darknet's, whose weights may end in .conv.74."""
    suffixes = {Path(model).suffix.lower(), Path(config).suffix.lower()}
    if framework.lower() == "onnx" or (not framework and Path(model or config).suffix.lower() == ".onnx"):
        return "onnx"
    if framework.lower() == "darknet" or suffixes & {".cfg", ".weights"}:
        return "darknet"
    return "darknet" if not framework and _OTHER_SUFFIXES.isdisjoint(suffixes) else None


def _read_with_opencv(what: str, *arguments: Any) -> Net:
    cv2 = opencv(f"darkcl.dnn reads only ONNX files and Darknet's .cfg and .weights, so {what[:200]}")
    net: Net = cv2.dnn.readNet(*(each for each in arguments if each is not None))
    return net
