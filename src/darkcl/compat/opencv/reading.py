"""`readNet` and its relatives. Darknet's files are read here, and any other framework's go to OpenCV."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from darkcl.compat.opencv.arguments import none_as_default
from darkcl.compat.opencv.installed import opencv
from darkcl.compat.opencv.net import Net
from darkcl.errors import UsageError
from darkcl.formats.text import StrPath
from darkcl.frontends.named_layers import open_darknet

File = StrPath | bytes | bytearray | memoryview | NDArray[Any]  # A path, or the file's contents.

_OTHER_SUFFIXES = {".onnx", ".pb", ".pbtxt", ".caffemodel", ".prototxt", ".t7", ".net", ".tflite", ".xml", ".pt"}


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
    return Net(open_darknet(cfg, _path_or_bytes(bufferModel if darknetModel is None else darknetModel)))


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
    """The paths of the weights and the cfg, in either order; or "darknet", and then their buffers.

    Another framework's model gives OpenCV's own `Net`.
    """
    if bufferModel is None and not isinstance(config, str | os.PathLike):  # (framework, bufferModel, bufferConfig)
        framework, bufferModel, bufferConfig = model, config, framework if bufferConfig is None else bufferConfig
    if bufferModel is not None:
        if (name := str(framework or model)).lower() == "darknet":
            return readNetFromDarknet(bufferConfig, bufferModel)
        return _read_with_opencv(name, name, bufferModel, None if isinstance(bufferConfig, str) else bufferConfig)
    if not (isinstance(model, str | os.PathLike) and isinstance(config, str | os.PathLike)):
        raise UsageError('with buffers, call readNet("darknet", weights, cfg)')
    if not is_darknet(model, config, str(framework)):
        return _read_with_opencv(str(model), os.fspath(model), os.fspath(config), framework)
    cfg_is_first = Path(model).suffix.lower() == ".cfg" or Path(config).suffix.lower() == ".weights"
    return readNetFromDarknet(model, config) if cfg_is_first else readNetFromDarknet(config, model)


def is_darknet(model: StrPath, config: StrPath, framework: str = "") -> bool:
    """Files of unknown suffixes count as Darknet's, whose weights often end in .backup or .conv.74."""
    suffixes = {Path(model).suffix.lower(), Path(config).suffix.lower()}
    if framework.lower() == "darknet" or suffixes & {".cfg", ".weights"}:
        return True
    return not framework and _OTHER_SUFFIXES.isdisjoint(suffixes)


def _read_with_opencv(what: str, *arguments: Any) -> Net:
    cv2 = opencv(f"darkcl.dnn reads only Darknet's .cfg and .weights, so {what[:200]}")
    net: Net = cv2.dnn.readNet(*(each for each in arguments if each is not None))
    return net
