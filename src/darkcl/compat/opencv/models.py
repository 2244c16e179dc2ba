"""`cv2.dnn`'s models, which go from a picture to an answer in one call."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from darkcl.compat.opencv.arguments import none_as_default
from darkcl.compat.opencv.blobs import Scalar, Size, blobFromImages, checked_picture
from darkcl.compat.opencv.installed import SharedWithOpenCV, is_opencvs
from darkcl.compat.opencv.net import Net
from darkcl.compat.opencv.nms import NMSBoxesBatched
from darkcl.compat.opencv.reading import framework_of, readNet
from darkcl.errors import UsageError
from darkcl.formats.text import StrPath
from darkcl.graph.core import Array

Nothing = tuple[()]


class Model(metaclass=SharedWithOpenCV):
    """Give it a `Net`, or the paths that `readNet` takes. The input size is the model's until another is set.

    Given OpenCV's own `Net`, or another framework's files, it makes OpenCV's class of the same name.
    """

    def __init__(self, model: StrPath | Net = "", config: StrPath = "", *, network: Net | None = None) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config))
        if is_opencvs(self._net):
            raise UsageError(f"{type(self).__name__} derives from darkcl.dnn's, so it needs a Darknet or ONNX model")
        self._names: Sequence[str] = self._net.getUnconnectedOutLayersNames()
        self.setInputParams()

    @staticmethod
    def needs_opencv(model: Any = "", config: StrPath | None = "", *, network: Net | None = None) -> bool:
        if network is None and isinstance(model, str | os.PathLike):
            return framework_of(model, config or "") is None
        return is_opencvs(network or model)

    @none_as_default
    def setInputParams(
        self, scale: Scalar = 1.0, size: Size | None = None, mean: Scalar = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        self._scale, self._size, self._mean, self._swap, self._crop = scale, size, mean, swapRB, crop

    def setInputSize(self, size: Size | int = 0, height: int = 0, *, width: int = 0) -> Self:
        """(width, height), or the two apart."""
        self._size = np.append(width or size, height or [])[:2].astype(int).tolist()
        return self

    def setInputScale(self, scale: Scalar) -> Self:
        self._scale = scale
        return self

    def setInputMean(self, mean: Scalar) -> Self:
        self._mean = mean
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._swap = swapRB
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._crop = crop
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        self._names = outNames
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: ArrayLike, outs: Any = None) -> tuple[Array, ...]:
        size = self._size if self._size is not None and np.any(self._size) else self._net.source.picture_size
        if size is None:
            raise UsageError(f"{self._net.source.origin} states no input size; call setInputSize")
        self._net.setInput(blobFromImages([frame], self._scale, size, self._mean, self._swap, self._crop))
        return self._net.forward(list(self._names))


class DetectionModel(Model):
    def __init__(self, model: StrPath | Net = "", config: StrPath = "", *, network: Net | None = None) -> None:
        super().__init__(model, config, network=network)
        self._net.suppresses_regions = self._across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    @none_as_default
    def detect(
        self, frame: ArrayLike, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> tuple[Array, Array, Array] | tuple[Nothing, Nothing, Nothing]:
        """Each box's best class, its score, and its whole (left, top, width, height) in pixels of the frame."""
        heads = [self._net.getLayer(name).type == "Region" for name in self._names]
        if not any(heads):
            raise UsageError(
                f"{self._net.source.origin} has no detection layer. It may be a classifier, or an ONNX detector, "
                "which DetectionModel decodes neither here nor in OpenCV: use darkcl.load for that"
            )
        outputs = [rows for rows, is_head in zip(self.predict(frame), heads, strict=True) if is_head]
        rows = np.concatenate([rows[rows[:, 5:].max(axis=1) >= np.float32(confThreshold)] for rows in outputs])
        classes, scores = rows[:, 5:].argmax(axis=1).astype(np.int32), rows[:, 5:].max(axis=1)
        boxes = _in_pixels(rows[:, :4], np.array(checked_picture(frame).shape[1::-1]))
        kept = np.arange(len(rows))
        if nmsThreshold and len(rows):
            groups = np.zeros_like(classes) if self._across_classes else classes
            kept = np.array(NMSBoxesBatched(boxes, scores, groups, confThreshold, nmsThreshold), int)
            kept = kept[groups[kept].argsort(kind="stable")]  # OpenCV lists them class by class.
        return (classes[kept], scores[kept], boxes[kept]) if len(kept) else ((), (), ())


@np.errstate(over="ignore")
def _in_pixels(relative: Array, frame: Array) -> Array:
    """Like OpenCV, this truncates at each step, and shifts a box that passes the left or top edge back inside."""
    whole = np.nan_to_num(relative * np.tile(frame, 2).astype(np.float32)).clip(-(2**30), 2**30).astype(np.int32)
    corner = (whole[:, :2] - whole[:, 2:] // 2).clip(0, frame - 1)
    return np.hstack([corner, np.minimum(whole[:, 2:], frame - corner).clip(1)]).astype(np.int32)


class ClassificationModel(Model):
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._softmax = enable
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: ArrayLike) -> tuple[int, float]:
        """The likeliest class, and its score."""
        if self._net.getLayersCount("Region"):
            raise UsageError(f"{self._net.source.origin} is a detector, not a classifier")
        scores = self.predict(frame)[-1].ravel()
        best = int(scores.argmax())
        return best, float(1 / np.exp(scores - scores[best]).sum() if self._softmax else scores[best])


class SegmentationModel(Model):
    def segment(self, frame: ArrayLike, mask: Any = None) -> Array:
        """The likeliest class of each pixel of the first output, in uint8."""
        if (scores := self.predict(frame)[0]).ndim != 4:
            raise UsageError(f"{self._net.source.origin} gives {scores.shape}, not (1, classes, height, width)")
        return np.asarray(scores[0].argmax(axis=0), np.uint8)


class KeypointsModel(Model):
    @none_as_default
    def estimate(self, frame: ArrayLike, thresh: float = 0.5) -> Array:
        """Rows of (x, y): the model's own points, or each heat map's peak in pixels of the frame.

        The last heat map is the background's, and is left out. A peak that is not over `thresh` gives (-1, -1).
        """
        if (output := self.predict(frame)[0]).ndim not in (3, 4):
            raise UsageError(f"{self._net.source.origin} gives {output.shape}, which is neither points nor heat maps")
        if output.ndim == 3:
            return output[0, :, :2].copy()
        height, width = output.shape[2:]
        maps = output[0, :-1].reshape(-1, height * width)
        zoom = np.array(checked_picture(frame).shape[1::-1], np.float32) / np.array([width, height], np.float32)
        peaks = np.stack(np.divmod(maps.argmax(axis=1), width)[::-1], axis=1).astype(np.float32) * zoom
        return np.where(maps.max(axis=1, keepdims=True) > thresh, peaks, np.float32(-1))


@cache
def accepting_our_net(theirs: type) -> type:
    """One of OpenCV's text models, which given darkcl's `Net` reads its files again, and runs them on OpenCV."""

    def converted(value: Any) -> Any:
        return value.reread_with_opencv() if type(value) is Net else value

    def make(_: type, *args: Any, **kwargs: Any) -> Any:
        return theirs(*map(converted, args), **{key: converted(each) for key, each in kwargs.items()})

    # Not a subclass of OpenCV's class: freeing an object of such a subclass corrupts Python's heap.
    members = {"__module__": __name__, "__new__": make, "needs_opencv": lambda *_, **__: False}
    return SharedWithOpenCV(theirs.__name__, (), members)
