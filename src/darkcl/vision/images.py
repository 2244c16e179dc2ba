"""Any picture a user has, as uint8 rows of the network's channels."""

import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from darkcl.errors import ImageError, UsageError
from darkcl.formats.text import StrPath, file_errors

Pixels = NDArray[np.uint8]
Encoded = bytes | bytearray | memoryview  # The contents of a picture file.
Picture = StrPath | Encoded | Image.Image | NDArray[Any]


SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff", ".ppm", ".pgm"}
MOST_PIXELS = 1 << 27

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

# By EXIF orientation. Pillow's exif_transpose also rewrites the other tags, and fails if one of them is odd.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# We refuse large pictures ourselves, so Pillow need not warn of them.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def to_pixels(picture: Picture, channels: int = 3, exif: bool = True) -> Pixels:
    """An array of (height, width, channels). With `exif`, a photo is turned the way that its camera says."""
    if isinstance(picture, np.ndarray):
        return _from_array(picture, channels)
    if not isinstance(picture, str | os.PathLike | Encoded | Image.Image):
        kinds = "a path, a file's bytes, a PIL image or an RGB uint8 array"
        raise UsageError(f"a picture is {kinds}, not {type(picture).__name__}")
    image = read_image(picture, channels, exif)
    return np.asarray(image).reshape(image.height, image.width, channels)


def read_image(picture: StrPath | Encoded | Image.Image, channels: int, exif: bool, shrink: int = 1) -> Image.Image:
    """Decoded, with each side divided by `shrink` and rounded up."""
    if channels not in _MODES:
        raise UsageError(f"this network takes {channels} channels, which no picture file has")
    with _opened(picture) as image:
        return _converted(image, channels, exif, shrink)


def stored_size(path: StrPath) -> tuple[int, int]:
    """The width and height in a picture's header. An EXIF tag may yet swap them."""
    with _opened(path) as image:
        return image.size


@contextmanager
def _opened(picture: StrPath | Encoded | Image.Image) -> Iterator[Image.Image]:
    source = io.BytesIO(bytes(picture)) if isinstance(picture, Encoded) else picture
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as image:
            if not 0 < image.width * image.height <= MOST_PIXELS:
                raise ValueError(f"it is {image.width}x{image.height}, and the limit is {MOST_PIXELS} pixels")
            yield image
            return
    except UnidentifiedImageError:
        reason = "it is not a picture in a known format"
    except Exception as error:  # Pillow's decoders raise all sorts of things on damaged files.
        reason = getattr(error, "strerror", None) or str(error)
    name = getattr(picture, "filename", "") if isinstance(picture, Image.Image) else picture
    name = f"of {len(picture)} bytes" if isinstance(picture, Encoded) else name
    raise ImageError(f"cannot read the picture {name}: {reason}")


def _converted(image: Image.Image, channels: int, exif: bool, shrink: int) -> Image.Image:
    if (quick := math.gcd(shrink, 8)) > 1:  # A JPEG decodes much faster at a half, a quarter or an eighth.
        width = image.width
        if drafted := image.draft(None, (max(1, width // quick), max(1, image.height // quick))):
            shrink //= round(width / drafted[1][2])
    image.load()  # A TIFF turns itself as it loads.
    if exif and (turn := _turn(image)) is not None:
        image = image.transpose(turn)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16 bits at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray((values * (255 if values.max() <= 1 else 1)).clip(0, 255).round().astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    converted = image if image.mode == _MODES[channels] else image.convert(_MODES[channels])
    return converted.reduce(shrink) if shrink > 1 else converted


def _from_array(array: NDArray[Any], channels: int) -> Pixels:
    given = array[..., None] if array.ndim == 2 else array
    if given.dtype != np.uint8 or given.ndim != 3 or not given.size or given.shape[2] not in (channels, *_MODES):
        raise UsageError(f"a picture array is uint8 with the shape (height, width, 3), not {array.dtype} {array.shape}")
    if given.shape[2] == channels:
        return given
    return to_pixels(Image.fromarray(given[..., 0] if given.shape[2] == 1 else given), channels)


def is_rotated(path: StrPath) -> bool:
    """Whether a readable picture's EXIF tag says to turn or mirror it."""
    with Image.open(path) as image:
        return _turn(image) is not None


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged tags do not spoil the pixels.
        return None


def centre_square(pixels: Pixels) -> Pixels:
    side = min(pixels.shape[:2])
    top, left = (pixels.shape[0] - side) // 2, (pixels.shape[1] - side) // 2
    return pixels[top : top + side, left : left + side]


def pictures_in(folder: Path) -> list[Path]:
    with file_errors("read the folder", folder):
        return sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
