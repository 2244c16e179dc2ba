"""Pictures to a network's input, with OpenCV's resizing to the last bit."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from darkcl.errors import UsageError
from darkcl.graph.core import Array
from darkcl.model import LONGEST_SIDE

Scalar = float | Sequence[float] | Array
Size = Sequence[int]  # Width, then height.

CV_8U, CV_32F = 0, 5

_ONE = 2048  # OpenCV resizes bytes in fixed point.
_STRIP = 16  # Rows resized at once, so that the sums stay in the processor's cache.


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
    pictures = [checked_picture(image) for image in images]
    if len({picture.shape[2] for picture in pictures}) != 1:
        raise UsageError("a blob needs one or more pictures, all with the same number of channels")
    height, width, channels = pictures[0].shape
    if size is not None and np.any(size):
        if (
            np.shape(size) != (2,)
            or np.asarray(size).dtype.kind not in "iu"
            or not 0 < min(size) <= max(size) <= LONGEST_SIDE
        ):
            raise UsageError(f"size must be (width, height), each from 1 to {LONGEST_SIDE}, not {size!r}")
        width, height = map(int, size)
    scales = per_channel(scalefactor if np.ndim(scalefactor) else np.full(channels, scalefactor), channels)
    means = per_channel(mean, channels)
    if ddepth != CV_32F and (ddepth != CV_8U or means.any() or (scales != 1).any() or pictures[0].dtype != np.uint8):
        raise UsageError("ddepth must be CV_32F, or CV_8U for uint8 pictures with no mean or scalefactor")

    order = [2, 1, 0, 3][:channels] if swapRB and channels in (3, 4) else range(channels)
    blob = np.empty((len(pictures), channels, height, width), np.float32 if ddepth == CV_32F else np.uint8)
    for planes, picture in zip(blob, pictures, strict=True):
        fitted = _fitted(picture, width, height, crop)
        for plane, channel in zip(planes, order, strict=True):
            plane[:] = fitted[..., channel]
    if means.any():
        blob -= means[:, None, None]
    if ddepth == CV_32F:
        blob *= scales[:, None, None]
    return blob


def per_channel(scalar: Scalar | None, channels: int) -> Array:
    """As in OpenCV, channels for which there is no number get zero."""
    given = np.ravel(0 if scalar is None else scalar)[:channels]
    return np.concatenate([given, np.zeros(channels - len(given))], dtype=np.float32)


def as_array(values: Any) -> Array:
    """Scripts for OpenCV's OpenCL target may keep their pictures in a `cv2.UMat`."""
    return np.asarray(values.get() if type(values).__name__ == "UMat" else values)


def checked_picture(image: ArrayLike) -> Array:
    """(height, width, channels), in uint8 or float32."""
    if image is None:
        raise UsageError("the picture is None; cv2.imread gives that for a file that it cannot read")
    array = as_array(image)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "fiu":
        raise UsageError(f"a picture is an array of (height, width, channels), not {array.dtype} {array.shape}")
    return np.atleast_3d(array if array.dtype == np.uint8 else array.astype(np.float32, copy=False))


def _fitted(picture: Array, width: int, height: int, crop: bool) -> Array:
    h, w, channels = picture.shape
    if (w, h) == (width, height):
        return picture
    across, down = width / w, height / h
    if crop:
        across = down = float(max(np.float32(width) / np.float32(w), np.float32(height) / np.float32(h)))
    exact = picture.dtype == np.uint8
    rows, row_weights = _taps(h, height, down, 1, exact, clamped=False)
    (left, right), (left_weights, right_weights) = _taps(w, width, across, channels, exact, clamped=True)
    result = np.empty((height, width * channels), picture.dtype)
    for start in range(0, height, _STRIP):
        strip = slice(start, start + _STRIP)
        lines = picture[rows[:, strip]].reshape(2, -1, w * channels)  # Those above each new row, and those below.
        sums = lines.take(left, axis=2) * left_weights
        sums += lines.take(right, axis=2) * right_weights
        if exact:
            upper, lower = (sums >> 4) * row_weights[:, strip, None] >> 16
            result[strip] = (upper + lower + 2) >> 2
        else:
            result[strip] = (sums * row_weights[:, strip, None]).sum(axis=0)
    return result.reshape(height, width, channels)


@lru_cache(maxsize=64)
def _taps(source: int, wanted: int, zoom: float, channels: int, exact: bool, clamped: bool) -> tuple[Array, Array]:
    """For the middle `wanted` places of the zoomed axis, and each channel: the two values read, and their weights."""
    places = np.arange(wanted) + (round(source * zoom) - wanted) // 2
    position = ((places + 0.5) * (1 / zoom) - 0.5).astype(np.float32 if exact else np.float64)
    position = position.clip(0, source - 1) if clamped else position
    fraction = position - np.floor(position)
    weights = np.stack([1 - fraction, fraction]).repeat(channels, axis=1)
    pixels = (np.floor(position).astype(np.intp) + np.array([[0], [1]])).clip(0, source - 1)
    indices = (pixels[..., None] * channels + np.arange(channels)).reshape(2, -1)
    return indices, np.rint(weights * _ONE).astype(np.int32) if exact else weights.astype(np.float32)
