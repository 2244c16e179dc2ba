"""Pictures to a network's input, and back. Resizing matches OpenCV's to the byte, and differs from Darknet's."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darkcl.compat.opencv.arguments import as_array, none_as_default
from darkcl.compat.opencv.constants import (
    DNN_LAYOUT_NCHW,
    DNN_LAYOUT_NHWC,
    DNN_PMODE_CROP_CENTER,
    DNN_PMODE_LETTERBOX,
    DNN_PMODE_NULL,
)
from darkcl.errors import UsageError
from darkcl.graph.core import Array
from darkcl.model import LONGEST_SIDE

Scalar = float | Sequence[float] | Array
Size = Sequence[int]  # Width, then height.

CV_8U, CV_32F = 0, 5

_ONE = 2048  # A weight of 1. OpenCV resizes bytes in fixed point.
_STRIP = 16  # Rows resized at once, so that the sums stay in the processor's cache.


class Image2BlobParams:
    """The options of `blobFromImageWithParams`. As in OpenCV, one number for a Scalar sets only the first channel."""

    @none_as_default
    def __init__(
        self,
        scalefactor: Scalar = (1.0, 1.0, 1.0, 1.0),
        size: Size = (0, 0),
        mean: Scalar = (0.0, 0.0, 0.0, 0.0),
        swapRB: bool = False,
        ddepth: int = CV_32F,
        datalayout: int = DNN_LAYOUT_NCHW,
        mode: int = DNN_PMODE_NULL,
        borderValue: Scalar = (0.0, 0.0, 0.0, 0.0),
    ) -> None:
        self.scalefactor, self.size, self.mean, self.swapRB, self.ddepth = scalefactor, size, mean, swapRB, ddepth
        self.datalayout, self.paddingmode, self.borderValue = datalayout, mode, borderValue

    def blobRectToImageRect(self, rBlob: Sequence[int], size: Size) -> tuple[int, ...]:
        return tuple(self.blobRectsToImageRects([rBlob], size)[0].tolist())

    def blobRectsToImageRects(self, rBlob: ArrayLike, size: Size) -> Any:
        """Boxes of (left, top, width, height) in the blob, in whole pixels of the picture of that `size`."""
        boxes: Array = np.array(rBlob, np.float32).reshape(-1, 4)
        blob, picture = np.array(self.size, np.float32), np.array(size, np.float32)
        if not (blob.all() and picture.all()):
            raise UsageError("both the blob's size and the picture's must be set")
        if self.paddingmode == DNN_PMODE_CROP_CENTER:
            zoom = (blob / picture).max()
            corners = boxes[:, :2] + (picture * zoom - blob).astype(np.float64) / 2  # OpenCV's own mix of precisions.
            boxes = np.hstack([corners / zoom, boxes[:, 2:] / zoom])
        elif self.paddingmode == DNN_PMODE_LETTERBOX:
            zoom = (blob / picture).min()
            boxes[:, :2] -= (blob - np.floor(picture * zoom)) // 2
            boxes /= zoom
        else:
            boxes = boxes * np.tile(picture, 2) / np.tile(blob, 2)
        return boxes.astype(np.int32) if len(boxes) else ()


def blobFromImage(
    image: ArrayLike,
    scalefactor: float = 1.0,
    size: Size | None = None,
    mean: Scalar | None = 0,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """A batch of one. See `blobFromImages`."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


@none_as_default
def blobFromImages(
    images: Sequence[ArrayLike] | Array,
    scalefactor: Scalar = 1.0,
    size: Size | None = None,
    mean: Scalar | None = 0,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """`(picture - mean) * scalefactor` as NCHW. Each is stretched to `size` or, with `crop`, scaled to cover it."""
    scales = scalefactor if np.ndim(scalefactor) else np.full(4, scalefactor)
    mode = DNN_PMODE_CROP_CENTER if crop else DNN_PMODE_NULL
    given: Any = scales, size, mean, swapRB, ddepth, DNN_LAYOUT_NCHW, mode
    return blobFromImagesWithParams(images, Image2BlobParams(*given))


def blobFromImageWithParams(image: ArrayLike, blob: Any = None, param: Image2BlobParams | None = None) -> Array:
    """A batch of one. See `blobFromImagesWithParams`."""
    return blobFromImagesWithParams([image], blob, param)


def blobFromImagesWithParams(
    images: Sequence[ArrayLike] | Array, blob: Any = None, param: Image2BlobParams | None = None
) -> Array:
    """As `blobFromImages`, and it can letterbox or give NHWC. `param` may come second. The result is a new array."""
    param = param or (blob if hasattr(blob, "paddingmode") else Image2BlobParams())
    pictures = [checked_picture(image) for image in images]
    if len({picture.shape[2] for picture in pictures}) != 1:
        raise UsageError("a blob needs one or more pictures, all with the same number of channels")
    height, width, channels = pictures[0].shape
    if np.any(size := param.size):
        is_pair = np.shape(size) == (2,) and np.asarray(size).dtype.kind in "iu"
        if not (is_pair and 0 < min(size) <= max(size) <= LONGEST_SIDE):
            raise UsageError(f"size must be (width, height), each from 1 to {LONGEST_SIDE}, not {size!r}")
        width, height = map(int, size)
    scales, means = per_channel(param.scalefactor, channels), per_channel(param.mean, channels)
    stays_bytes = pictures[0].dtype == np.uint8 and not means.any() and (scales == 1).all()
    if param.ddepth != CV_32F and not (param.ddepth == CV_8U and stays_bytes):
        raise UsageError("ddepth must be CV_32F, or CV_8U for uint8 pictures with no mean or scalefactor")
    if param.datalayout not in (DNN_LAYOUT_NCHW, DNN_LAYOUT_NHWC):
        raise UsageError("datalayout must be DNN_LAYOUT_NCHW or DNN_LAYOUT_NHWC")

    order = [2, 1, 0, 3][:channels] if param.swapRB and channels in (3, 4) else range(channels)
    result = np.empty((len(pictures), channels, height, width), np.float32 if param.ddepth == CV_32F else np.uint8)
    for planes, picture in zip(result, pictures, strict=True):
        if param.paddingmode == DNN_PMODE_LETTERBOX:
            fitted = _letterboxed(picture, width, height, param.borderValue)
        else:
            fitted = _resized(picture, width, height, crop=param.paddingmode == DNN_PMODE_CROP_CENTER)
        for plane, channel in zip(planes, order, strict=True):
            plane[:] = fitted[..., channel]
    if means.any():
        result -= means[:, None, None]
    if param.ddepth == CV_32F:
        result *= scales[:, None, None]
    return result if param.datalayout == DNN_LAYOUT_NCHW else result.transpose(0, 2, 3, 1).copy()


def imagesFromBlob(blob_: ArrayLike, images_: Any = None) -> tuple[Array, ...]:
    """Each picture of an NCHW blob as (height, width, channels), or as (height, width) if it has one channel."""
    if (blob := as_array(blob_)).ndim != 4:
        raise UsageError(f"a blob has the shape (batch, channels, height, width), not {blob.shape}")
    return tuple((planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)).copy() for planes in blob)


def per_channel(scalar: Scalar | None, channels: int) -> Array:
    """As in OpenCV, channels for which there is no number get zero."""
    given = np.ravel(0 if scalar is None else scalar)[:channels]
    return np.concatenate([given, np.zeros(channels - len(given))], dtype=np.float32)


def checked_picture(image: ArrayLike) -> Array:
    """(height, width, channels), in uint8 or float32."""
    if image is None:
        raise UsageError("the picture is None; cv2.imread gives that for a file that it cannot read")
    array = as_array(image)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "fiu":
        raise UsageError(f"a picture is an array of (height, width, channels), not {array.dtype} {array.shape}")
    return np.atleast_3d(array if array.dtype == np.uint8 else array.astype(np.float32, copy=False))


def _letterboxed(picture: Array, width: int, height: int, border: Scalar) -> Array:
    size = np.array(picture.shape[1::-1], np.float32)
    w, h = (size * (np.array([width, height], np.float32) / size).min()).astype(int).clip(1).tolist()
    colour = per_channel(border, picture.shape[2])
    canvas = np.empty((height, width, picture.shape[2]), picture.dtype)
    canvas[:] = colour.round().clip(0, 255) if picture.dtype == np.uint8 else colour
    left, top = (width - w) // 2, (height - h) // 2
    canvas[top : top + h, left : left + w] = _resized(picture, w, h, crop=False)
    return canvas


def _resized(picture: Array, width: int, height: int, crop: bool) -> Array:
    h, w, channels = picture.shape
    if (w, h) == (width, height):
        return picture
    across, down = width / w, height / h
    if crop:
        across = down = float(max(np.float32(width) / np.float32(w), np.float32(height) / np.float32(h)))
    exact = picture.dtype == np.uint8
    rows, row_weights = _interpolation(h, height, down, 1, exact, clamped=False)
    (left, right), (left_weights, right_weights) = _interpolation(w, width, across, channels, exact, clamped=True)
    result = np.empty((height, width * channels), picture.dtype)
    for start in range(0, height, _STRIP):
        strip = slice(start, start + _STRIP)
        lines = picture[rows[:, strip]].reshape(2, -1, w * channels)  # The rows above and below each new one.
        sums = lines.take(left, axis=2) * left_weights
        sums += lines.take(right, axis=2) * right_weights
        if exact:
            upper, lower = (sums >> 4) * row_weights[:, strip, None] >> 16
            result[strip] = (upper + lower + 2) >> 2
        else:
            result[strip] = (sums * row_weights[:, strip, None]).sum(axis=0)
    return result.reshape(height, width, channels)


@lru_cache(maxsize=64)
def _interpolation(
    source: int, wanted: int, zoom: float, channels: int, exact: bool, clamped: bool
) -> tuple[Array, Array]:
    """For each value along one axis of the result: the indices of the two that it blends, and their weights."""
    places = np.arange(wanted) + (round(source * zoom) - wanted) // 2
    position = ((places + 0.5) * (1 / zoom) - 0.5).astype(np.float32 if exact else np.float64)
    position = position.clip(0, source - 1) if clamped else position
    fraction = position - np.floor(position)
    weights = np.stack([1 - fraction, fraction]).repeat(channels, axis=1)
    pixels = (np.floor(position).astype(np.intp) + np.array([[0], [1]])).clip(0, source - 1)
    indices = (pixels[..., None] * channels + np.arange(channels)).reshape(2, -1)
    return indices, np.rint(weights * _ONE).astype(np.int32) if exact else weights.astype(np.float32)
