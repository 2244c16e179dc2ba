"""darknet.py's `IMAGE`: planes of floats in 0..1."""

import math
import os
from ctypes import POINTER, Structure, c_char_p, c_float, c_int, string_at
from typing import Any

import numpy as np

from darkcl.errors import UsageError
from darkcl.formats.text import StrPath
from darkcl.frontends.darknet.builder import MOST_VALUES
from darkcl.graph.core import Array
from darkcl.vision.geometry import Mode, fit
from darkcl.vision.images import to_pixels

CPath = StrPath | bytes | c_char_p

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class IMAGE(Structure):
    _fields_ = ("w", c_int), ("h", c_int), ("c", c_int), ("data", POINTER(c_float))

    def __setattr__(self, name: str, value: Any) -> None:
        # Scripts pass `array.ctypes.data_as(...)` and then drop the array. Only that pointer object keeps the array
        # alive, and ctypes would keep just its address.
        super().__setattr__(name, value)
        if name == "data":
            self._pointer = value


def make_image(w: int, h: int, c: int) -> IMAGE:
    """A black picture."""
    if min(w, h, c) < 1 or w * h * c > MOST_VALUES:
        raise UsageError(f"a picture has from 1 to {MOST_VALUES} values, not {w} x {h} x {c}")
    image = IMAGE(w, h, c, (c_float * (w * h * c))())
    image.capacity = w * h * c  # An IMAGE made from the caller's own pointer has no known size.
    return image


def copy_image_from_bytes(image: IMAGE, data: Any) -> None:
    """`data` has the rows of an RGB picture of the same size, as from `array.tobytes()`."""
    planes = planes_of(image)[0]
    given = string_at(data, planes.size) if isinstance(data, c_char_p) else data
    values = np.frombuffer(given.tobytes() if isinstance(given, np.ndarray) else given, np.uint8)
    if values.size != planes.size:
        raise UsageError(f"a picture of {image.w} x {image.h} x {image.c} has {planes.size} bytes, not {values.size}")
    np.divide(values.reshape(image.h, image.w, image.c).transpose(2, 0, 1), np.float32(255), out=planes)


def array_to_image(arr: Array) -> tuple[IMAGE, Array]:
    """An array of (height, width, channels) in 0..255 as an IMAGE, and a flat view of that IMAGE's values."""
    if np.ndim(arr) != 3:
        raise UsageError(f"a picture is an array of (height, width, channels), not of shape {np.shape(arr)}")
    image = _image_of(np.asarray(arr, np.float32).transpose(2, 0, 1) / np.float32(255))
    return image, planes_of(image).reshape(-1)


def load_image(filename: CPath, w: int = 0, h: int = 0, c: int = 3) -> IMAGE:
    """A picture file as RGB, or as grey if `c` is 1. It is stretched to `w` and `h` unless they are 0."""
    pixels = to_pixels(path_of(filename))
    planes = (pixels @ _LUMA[:, None] if c == 1 else pixels).transpose(2, 0, 1) / np.float32(255)
    return _image_of(fitted(planes, w, h, "stretch") if w and h else planes)


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    return _image_of(fitted(planes_of(image)[0], w, h, "letterbox"))


def rgbgr_image(image: IMAGE) -> None:
    """Swap red and blue."""
    planes = planes_of(image)[0]
    planes[:3] = planes[2::-1].copy()


def planes_of(image: IMAGE, batch: int = 1) -> Array:
    """A view of its memory, as NCHW."""
    if not isinstance(image, IMAGE) or not image.data or min(image.w, image.h, image.c) < 1:
        raise UsageError(f"a picture here is an IMAGE from make_image or load_image, not this {type(image).__name__}")
    if batch < 1 or batch * image.c * image.h * image.w > getattr(image, "capacity", math.inf):
        raise UsageError(f"this IMAGE is too small for {batch} of {image.w} x {image.h} x {image.c}")
    return np.ctypeslib.as_array(image.data, (batch, image.c, image.h, image.w))


def fitted(planes: Array, w: int, h: int, mode: Mode) -> Array:
    """Float planes resized as Darknet does it. A letterbox's border is 0.5."""
    if planes.shape[1:] == (h, w):
        return planes
    placed = fit((planes.shape[2], planes.shape[1]), (w, h), mode)
    (columns, across), (rows, down) = placed.taps(0), placed.taps(1)
    narrowed = planes.take(columns[:, 0], axis=2) * across[:, 0] + planes.take(columns[:, 1], axis=2) * across[:, 1]
    result: Array = narrowed[:, rows[:, 0]] * down[:, :1] + narrowed[:, rows[:, 1]] * down[:, 1:]
    result[:, rows[:, 0] < 0] = result[:, :, columns[:, 0] < 0] = 0.5
    return result


def path_of(path: CPath) -> str:
    if not isinstance(path, str | bytes | os.PathLike | c_char_p):
        raise UsageError(f"a file is given by its path, as text or bytes, not by {type(path).__name__}")
    return os.fsdecode(path.value or b"" if isinstance(path, c_char_p) else path)


def _image_of(planes: Array) -> IMAGE:
    image = make_image(*planes.shape[::-1])
    planes_of(image)[0] = planes
    return image
