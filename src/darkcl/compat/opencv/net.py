"""`cv2.dnn.Net`, and the functions that read one."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl.compat.opencv.blobs import Scalar, as_array, per_channel
from darkcl.compat.opencv.layers import Layer, opencv_layers
from darkcl.compat.opencv.nms import suppress_rows
from darkcl.device.device import open_device
from darkcl.errors import FormatError, UsageError
from darkcl.formats.options import suggestion
from darkcl.formats.text import MIB, StrPath, decode_lines
from darkcl.frontends.darknet.builder import Settings
from darkcl.frontends.darknet.cfg import parse_cfg, read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.taps import Output, Tapped
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Array
from darkcl.graph.precision import Precision
from darkcl.inference.forward import forward
from darkcl.inference.runner import Runner
from darkcl.model import LONGEST_SIDE

File = StrPath | bytes | bytearray | memoryview | NDArray[Any]  # A path, or what the file holds.

FP16_TARGETS = 2, 7, 10

_EPSILON = 1e-6  # OpenCV's batch norm; Darknet's has 1e-5.
_OTHER_FRAMEWORKS = {".onnx", ".pb", ".pbtxt", ".caffemodel", ".prototxt", ".t7", ".net", ".tflite", ".xml", ".pt"}


def readNetFromDarknet(
    cfgFile: File | None = None,
    darknetModel: File | None = None,
    *,
    bufferCfg: File | None = None,
    bufferModel: File | None = None,
) -> "Net":
    """A cfg and its weights, each as a path or a buffer. Without weights, they are random."""
    cfg = _contents(bufferCfg if cfgFile is None else cfgFile)
    weights = _contents(bufferModel if darknetModel is None else darknetModel)
    if cfg is None:
        raise UsageError("a Darknet model needs its cfg, as a path or a buffer")
    if not isinstance(cfg, bytes):
        sections = read_cfg(cfg)
    elif len(cfg) > 2 * MIB:
        raise FormatError("the cfg buffer is larger than 2 MiB, the limit for a cfg")
    else:
        sections = parse_cfg(decode_lines(cfg, "the cfg buffer"), "the cfg buffer")
    for section in sections:
        if section.name == "yolo":
            section.accept("thresh nms_threshold")
    file = None if weights is None else WeightsFile(weights)
    return Net(DarknetModel(sections, file, settings=Settings(epsilon=_EPSILON)))


def _contents(file: File | None) -> StrPath | bytes | None:
    if file is None or isinstance(file, str | os.PathLike):
        return file or None
    try:
        return bytes(memoryview(file))  # type: ignore[arg-type, unused-ignore]
    except TypeError:
        raise UsageError(f"a model's file is a path or a buffer, not {type(file).__name__}") from None


def readNet(
    model: File = "",
    config: File = "",
    framework: File = "",
    *,
    bufferModel: File | None = None,
    bufferConfig: File | None = None,
) -> "Net":
    """The paths of the weights and the cfg, in either order; or "darknet", and then their buffers."""
    if bufferModel is not None or not isinstance(config, str | os.PathLike):
        if bufferModel is None:
            framework, bufferModel, bufferConfig = model, config, framework if bufferConfig is None else bufferConfig
        _require_darknet(str(framework or model).lower() == "darknet", str(framework or model))
        return readNetFromDarknet(bufferConfig, bufferModel)
    if not isinstance(model, str | os.PathLike):
        raise UsageError('with buffers, call readNet("darknet", weights, cfg)')
    suffixes = Path(model).suffix.lower(), Path(config).suffix.lower()
    _require_darknet(str(framework).lower() in ("", "darknet") and _OTHER_FRAMEWORKS.isdisjoint(suffixes), str(model))
    cfg_is_first = suffixes[0] == ".cfg" or suffixes[1] == ".weights"
    return readNetFromDarknet(model, config) if cfg_is_first else readNetFromDarknet(config, model)


def _require_darknet(is_darknet: bool, what: str) -> None:
    if not is_darknet:
        raise UsageError(f"darkcl.dnn reads only Darknet's .cfg and .weights, not {what[:200]}; use OpenCV for that")


class Net:
    """A Darknet model with OpenCV 4's layer names and outputs. The device is opened at the first `forward`."""

    def __init__(self, model: DarknetModel) -> None:
        self._model, self._layers = model, opencv_layers(model.native)
        self._ids = {layer.name: id_ for id_, layer in enumerate(self._layers, 1)}
        self._precision = Precision.FP32
        self._runner: Runner | None = None
        self._input: Array | None = None
        self._suppresses = True  # A DetectionModel does that itself.
        self._timings = np.zeros(len(self._layers))

    def empty(self) -> bool:
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._ids)

    def getLayerId(self, layer: str) -> int:
        """Layers count from 1, after the input. An unknown name gives -1."""
        return 0 if layer == "_input" else self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str) -> Layer:
        id_ = self.getLayerId(layerId) if isinstance(layerId, str) else layerId
        if not 0 <= id_ <= len(self._layers):
            ends = ", ".join(self.getUnconnectedOutLayersNames())
            raise UsageError(
                f"{self._model.origin} has no layer {layerId!r}{suggestion(str(layerId), self._ids)}; "
                f"its outputs are {ends}"
            )
        return self._layers[id_ - 1] if id_ else Layer("_input", "", Output(-1))

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        return np.array([self._ids[name] for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers if layer._ends)

    def setPreferableBackend(self, backendId: int) -> None:
        """Every backend is darkcl's OpenCL."""

    def setPreferableTarget(self, targetId: int) -> None:
        """The FP16 targets choose FP16, and the others FP32. DARKCL_DEVICE chooses the device."""
        precision = Precision.FP16 if targetId in FP16_TARGETS else Precision.FP32
        if precision != self._precision:
            self._precision, self._runner = precision, None

    def enableWinograd(self, useWinograd: bool) -> None:
        """Has no effect: darkcl chooses its own kernels."""

    def enableFusion(self, fusion: bool) -> None:
        """Has no effect: any layer can be read, fused or not."""

    def setInput(self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: Scalar = 0) -> None:
        """`blob` is (batch, channels, height, width). The network gets `(blob - mean) * scalefactor`."""
        if name not in ("", "data"):
            raise UsageError(f"a Darknet model's only input is 'data', not {name!r}")
        x, channels = as_array(blob), self._model.input_shape.c
        fits = x.ndim == 4 and x.size and x.shape[1] == channels and max(x.shape[2:]) <= LONGEST_SIDE
        if not fits or x.dtype.kind not in "fiu":
            raise UsageError(f"setInput takes numbers of shape (batch, {channels}, height, width), not {x.shape}")
        self._input = x.astype(np.float32, order="C")
        if scalefactor != 1 or np.any(mean):
            self._input -= per_channel(mean, channels)[:, None, None]
            self._input *= np.float32(scalefactor)

    @overload
    def forward(self, outputName: str | None = None) -> Array: ...

    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[Array, ...]: ...

    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[Array, ...]: ...

    def forward(
        self, outputName: Sequence[str] | None = None, *, outBlobNames: Sequence[str] | None = None
    ) -> Array | tuple[Array, ...]:
        """The output of the named layer, or else of the last. Several names give a tuple."""
        wanted = outputName if outBlobNames is None else outBlobNames
        if wanted is None or isinstance(wanted, str):
            return self._outputs([wanted or self._layers[-1].name])[0]
        return self._outputs(list(wanted) or [self._layers[-1].name])

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last `forward` in nanoseconds, which are OpenCV's ticks. Its last layer bears all of that time."""
        return int(self._timings.sum()), self._timings.copy()

    def _outputs(self, names: list[str]) -> tuple[Array, ...]:
        layers = [self.getLayer(name) for name in names]
        if self._input is None:
            raise UsageError("call setInput before forward")
        if any(layer.name == "_input" for layer in layers):
            raise UsageError("forward gives a layer's output, not the input")
        self._runner = self._runner or Runner(self._model, open_device(None), self._precision)
        start = time.perf_counter_ns()
        taps = tuple(layer._tap for layer in layers)
        arrays = forward(self._runner, self._input, Tapped(self._model, taps))
        outputs = tuple(self._shaped(layer, values) for layer, values in zip(layers, arrays, strict=True))
        self._timings[:] = 0
        self._timings[max(self._ids[layer.name] for layer in layers) - 1] = time.perf_counter_ns() - start
        return outputs

    def _shaped(self, layer: Layer, values: Array) -> Array:
        head = self._model.native.layers[layer._tap.layer].head
        if not (head and layer.type == "Region"):
            return values
        rows = values.reshape(len(values), -1, 5 + head.coding.classes)
        if layer._nms and self._suppresses:
            for picture in rows:
                suppress_rows(picture, layer._nms)
        return rows[0] if len(rows) == 1 else rows
