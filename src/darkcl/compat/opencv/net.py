"""`cv2.dnn.Net`."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl.compat.opencv.arguments import as_array, int_vector, none_as_default
from darkcl.compat.opencv.blobs import Scalar, per_channel
from darkcl.compat.opencv.constants import (
    DNN_BACKEND_DEFAULT,
    DNN_BACKEND_OPENCV,
    DNN_TARGET_CPU,
    DNN_TARGET_CPU_FP16,
    DNN_TARGET_CUDA_FP16,
    DNN_TARGET_OPENCL,
    DNN_TARGET_OPENCL_FP16,
)
from darkcl.compat.opencv.installed import NoOpenCVError, SharedWithOpenCV, opencv
from darkcl.compat.opencv.nms import suppress_rows
from darkcl.device.device import open_device
from darkcl.device.target import Family
from darkcl.errors import UsageError
from darkcl.formats.files import replacing
from darkcl.formats.options import suggestion
from darkcl.formats.text import StrPath
from darkcl.frontends.named_layers import Forward, NamedLayer, NamedLayers, forward_on
from darkcl.graph.core import Array
from darkcl.graph.precision import Precision

_INPUT = "_input"  # OpenCV's name for layer 0.
_INPUT_TYPE = "__NetInputLayer__"
_PRODUCTS = "Convolution", "InnerProduct"
_NOT_GIVEN: Any = object()


def getAvailableTargets(be: int) -> Any:
    """The targets of darkcl for the default backend and OpenCV's own. For another, the installed OpenCV answers."""
    if be in (DNN_BACKEND_DEFAULT, DNN_BACKEND_OPENCV):
        has_fp16 = open_device(None).target.family == Family.GPU
        return int_vector([DNN_TARGET_OPENCL, *[DNN_TARGET_OPENCL_FP16] * has_fp16, DNN_TARGET_CPU])
    with suppress(NoOpenCVError):
        return opencv("getAvailableTargets").dnn.getAvailableTargets(be)
    return ()


class Layer:
    """What `Net.getLayer` gives."""

    preferableTarget = DNN_TARGET_CPU

    def __init__(self, layer: NamedLayer | None) -> None:
        self._layer = layer
        self.name, self.type = (layer.name, layer.type) if layer else (_INPUT, "")

    @cached_property
    def blobs(self) -> tuple[Array, ...]:
        """Copies of its weights. Changing them does not change the network."""
        return tuple(map(np.array, self._layer.weights())) if self._layer else ()

    def outputNameToIndex(self, outputName: str) -> int:
        return -1


class Net(metaclass=SharedWithOpenCV):
    """A model with OpenCV 4's layer names and outputs. The device is opened at the first `forward`."""

    def __init__(self, source: NamedLayers, reread_with_opencv: Callable[[], Any]) -> None:
        self.source, self.reread_with_opencv = source, reread_with_opencv
        self.suppresses_regions = True  # A DetectionModel turns this off, and suppresses the boxes itself.
        self._layers = {layer.name: layer for layer in source.layers}
        self._ids = {name: id_ for id_, name in enumerate([_INPUT, *self._layers])}
        self._precision = Precision.FP32
        self._forward: Forward | None = None
        self._inputs: dict[str, Array] = {}
        self._timings = np.zeros(len(self._layers))

    @staticmethod
    def needs_opencv(*arguments: object) -> bool:
        """An empty net, which a script fills layer by layer, is OpenCV's."""
        return not arguments

    def empty(self) -> bool:
        return False

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._layers)

    def getLayerId(self, layer: str) -> int:
        """Layers count from 1, after the input. An unknown name gives -1."""
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str | None = None, *, layerName: str | None = None) -> Layer:
        wanted = layerName if layerId is None else layerId
        id_ = self.getLayerId(wanted or "") if isinstance(wanted, str | None) else wanted
        if not 0 <= id_ <= len(self._layers):
            ends = ", ".join(self.getUnconnectedOutLayersNames())
            raise UsageError(
                f"{self.source.origin} has no layer {wanted!r}{suggestion(str(wanted), self._layers)}; "
                f"its outputs are {ends}"
            )
        return Layer(self.source.layers[id_ - 1] if id_ else None)

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({_INPUT_TYPE, *(layer.type for layer in self.source.layers)}))

    def getLayersCount(self, layerType: str) -> int:
        return [_INPUT_TYPE, *(layer.type for layer in self.source.layers)].count(layerType)

    @none_as_default
    def getParam(self, layer: int | str | None = None, numParam: int = 0, *, layerName: str | None = None) -> Array:
        found = self.getLayer(layer, layerName=layerName)
        if not 0 <= numParam < len(found.blobs):
            raise UsageError(f"{found.name} has {len(found.blobs)} blobs, so none has the number {numParam}")
        return found.blobs[numParam]

    def getUnconnectedOutLayers(self) -> NDArray[np.int32]:
        return np.array([self._ids[name] for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return self.source.outputs

    def setPreferableBackend(self, backendId: int) -> None:
        """Every backend is darkcl's OpenCL."""

    def setPreferableTarget(self, targetId: int) -> None:
        """The FP16 targets choose FP16, and the others FP32. DARKCL_DEVICE chooses the device."""
        is_fp16 = targetId in (DNN_TARGET_OPENCL_FP16, DNN_TARGET_CUDA_FP16, DNN_TARGET_CPU_FP16)
        precision = Precision.FP16 if is_fp16 else Precision.FP32
        if precision != self._precision:
            self._precision, self._forward = precision, None

    def setHalideScheduler(self, scheduler: str) -> None:
        """Has no effect: there is no Halide backend."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Has no effect: darkcl chooses its own kernels."""

    def enableFusion(self, fusion: bool) -> None:
        """Has no effect: any layer can be read, fused or not."""

    @none_as_default
    def setInput(self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: Scalar = 0) -> None:
        """The input of that name, or else the first, gets `(blob - mean) * scalefactor`."""
        name, x = name or next(iter(self.source.inputs), ""), as_array(blob)
        if x.dtype.kind not in "fiub":
            raise UsageError(f"the input takes an array of numbers, not {type(blob).__name__} of {x.dtype}")
        self._check_shape(name, x.shape)
        self._inputs[name] = x = x.astype(np.float32, order="C")
        if np.any(mean):
            channels_last = np.moveaxis(x, 1, -1) if x.ndim > 1 else x[..., None]
            channels_last -= per_channel(mean, channels_last.shape[-1])
        if scalefactor != 1:
            x *= np.float32(scalefactor)

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if name not in self.source.inputs:
            known = ", ".join(map(repr, self.source.inputs))
            raise UsageError(f"{self.source.origin} has no input {name!r}, only {known}")
        self.source.check_input(name, shape)

    @overload
    def forward(self, outputName: str | None = None) -> Array: ...

    @overload
    def forward(self, outputName: list[str] | tuple[str, ...], outputBlobs: Any = ...) -> tuple[Array, ...]: ...

    @overload
    def forward(self, *, outputBlobs: Any = ..., outBlobNames: Sequence[str]) -> tuple[Array, ...]: ...

    def forward(
        self, outputName: Any = None, outputBlobs: Any = _NOT_GIVEN, *, outBlobNames: Sequence[str] | None = None
    ) -> Array | tuple[Array, ...]:
        """The output of the named layer, or else of the last. Several names, or `outputBlobs`, give a tuple."""
        wanted = outputName if outBlobNames is None else outBlobNames
        if isinstance(outputBlobs, str):  # OpenCV also has forward(outputBlobs, outputName).
            wanted = outputBlobs
        last = self.source.layers[-1].name
        if wanted is not None and not isinstance(wanted, str):
            return self._outputs(list(wanted) or [last])
        outputs = self._outputs([wanted or last])
        return outputs[0] if outputBlobs is _NOT_GIVEN else outputs

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Array], ...]:
        return tuple((output,) for output in self._outputs(outBlobNames))

    def getPerfProfile(self) -> tuple[int, NDArray[np.float64]]:
        """The last `forward` in nanoseconds, which are OpenCV's ticks. All of it is counted for the last layer."""
        return int(self._timings.sum()), self._timings.copy()

    def _outputs(self, wanted: Sequence[str]) -> tuple[Array, ...]:
        names = [self.getLayer(name).name for name in wanted]
        if missing := [name for name in self.source.inputs if name not in self._inputs]:
            raise UsageError(f"call setInput before forward; the input {missing[0]!r} has no value")
        if _INPUT in names:
            raise UsageError("forward gives a layer's output, not the input")
        self._forward = self._forward or forward_on(open_device(None), self._precision, self.source)
        start = time.perf_counter_ns()
        arrays = self._forward(self._inputs, names)
        outputs = []
        for name, values in zip(names, arrays, strict=True):
            if self.suppresses_regions and (limit := self._layers[name].nms):
                for rows in values:
                    suppress_rows(rows, limit)
            outputs.append(values.reshape(self._opencv_shape(name, values.shape)))
        self._timings[:] = 0
        self._timings[max(self._ids[name] for name in names) - 1] = time.perf_counter_ns() - start
        return tuple(outputs)

    def _opencv_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[1:] if self._layers[name].type == "Region" and shape[0] == 1 else shape

    def _shapes(self, given: Any) -> dict[str, tuple[int, ...]]:
        """Of each input and each layer's output, by name. `given` is the inputs' shapes, or the only one's."""
        shapes = [tuple(np.ravel(each).tolist()) for each in (given if len(given) and np.ndim(given[0]) else [given])]
        if len(shapes) != len(self.source.inputs):
            raise UsageError(f"{self.source.origin} has {len(self.source.inputs)} inputs, and each needs a shape")
        inputs = dict(zip(self.source.inputs, shapes, strict=True))
        for name, shape in inputs.items():
            self._check_shape(name, shape)
        outputs = zip(self._layers, self.source.shapes(inputs), strict=True)
        return inputs | {name: self._opencv_shape(name, shape) for name, shape in outputs}

    def getLayersShapes(self, netInputShapes: Any = None, *, netInputShape: Any = None) -> tuple[Any, Any, Any]:
        """The layers' ids, the shapes of each one's inputs, and the shapes of its outputs."""
        given = netInputShape if netInputShapes is None else netInputShapes
        shapes = {name: int_vector(shape) for name, shape in self._shapes(given).items()}
        reads = [self.source.inputs, *(layer.inputs for layer in self.source.layers)]
        inputs = tuple(tuple(shapes[name] for name in names) for names in reads)
        return int_vector(range(len(reads))), inputs, (inputs[0], *((shapes[name],) for name in self._layers))

    def _sized_layers(self, *args: Any, **kwargs: Any) -> list[tuple[Layer, int]]:
        """Layers and their outputs' sizes, for the arguments `([layerId,] netInputShape)`."""
        layer_id = kwargs.pop("layerId", None)
        *ids, shape = *args, *kwargs.values()
        counts = {name: math.prod(each) for name, each in self._shapes(shape).items()}
        sizes = [sum(counts[name] for name in self.source.inputs), *(counts[name] for name in self._layers)]
        chosen = ids or (range(len(sizes)) if layer_id is None else [layer_id])
        return [(self.getLayer(id_), sizes[id_]) for id_ in chosen]

    def getFLOPS(self, *args: Any, **kwargs: Any) -> int:
        """For `([layerId,] netInputShape)`: two for each multiply-add of the convolutions and connected layers."""
        layers = self._sized_layers(*args, **kwargs)
        return sum(
            2 * size * layer.blobs[0][0].size for layer, size in layers if layer.type in _PRODUCTS and layer.blobs
        )

    def getMemoryConsumption(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        """For `([layerId,] netInputShape)`: the bytes of the weights and of the layers' outputs, in FP32."""
        layers = self._sized_layers(*args, **kwargs)
        return sum(blob.nbytes for layer, _ in layers for blob in layer.blobs), 4 * sum(size for _, size in layers)

    def dump(self) -> str:
        """The layers, in Graphviz's dot language."""
        layers, quoted = self.source.layers, json.JSONEncoder(ensure_ascii=False).encode
        labels = {each.name: f"{each.name}\n{each.type}" for each in layers}
        lines = [f"\t{quoted(name)} [label={quoted(label)} shape=box]" for name, label in labels.items()]
        lines += [f"\t{quoted(name)} -> {quoted(each.name)}" for each in layers for name in each.inputs]
        return "\n".join(["digraph G {", *lines, "}"])

    def dumpToFile(self, path: StrPath) -> None:
        with replacing(path) as file:
            file.write(self.dump().encode())
