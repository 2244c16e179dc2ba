"""Read a picture from a file, bytes, a PIL image or an array, as uint8 pixels with the network's channels."""

import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from darkcl.errors import DarkclWarning, ImageError, UsageError
from darkcl.formats.files import StrPath, file_errors
from darkcl.vision import jpeg
from darkcl.vision.bit_depth import load_as_8_bits

Pixels = NDArray[np.uint8]
Encoded = bytes | bytearray | memoryview  # The contents of a picture file.
Picture = StrPath | Encoded | Image.Image | NDArray[Any]

# Formats that can be both read and written.
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff", ".ppm", ".pgm"}
READABLE_SUFFIXES = SUFFIXES | {
    ".heic",
    ".heif",
    ".hif",
    ".jp2",
    ".j2k",
    ".mpo",
    ".apng",
    ".dib",
    ".tga",
    ".pbm",
    ".pnm",
}
MOST_PIXELS = 1 << 27

_OTHER_PICTURE_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw", ".raw"),
    *(".jxl", ".exr", ".hdr", ".pfm", ".psd", ".svg", ".dcm", ".fits", ".ico", ".pcx", ".qoi", ".dds"),
}
_LARGEST_READ_WHOLE = 64 << 20  # Bytes.
_LABEL_SUFFIXES = {".txt", ".xml", ".json"}
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}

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

# Pictures over MOST_PIXELS are refused here, so Pillow need not warn of large ones.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def to_pixels(picture: Picture, channels: int = 3, exif: bool = True) -> Pixels:
    """An array of (height, width, channels). With `exif`, a photo is turned the way that its camera says."""
    if isinstance(picture, np.ndarray):
        return _from_array(picture, channels)
    if not isinstance(picture, str | os.PathLike | Encoded | Image.Image):
        kinds = "a path, a file's bytes, a PIL image or an RGB uint8 array"
        raise UsageError(f"a picture is {kinds}, not {type(picture).__name__}")
    if channels == 3 and (pixels := upright_jpeg(picture, exif)) is not None:
        return pixels
    image = read_image(picture, channels, exif)
    return np.asarray(image).reshape(image.height, image.width, channels)


def has_jpeg_suffix(picture: Picture) -> TypeGuard[StrPath]:
    return isinstance(picture, str | os.PathLike) and os.fsdecode(picture).lower().endswith((".jpg", ".jpeg"))


def upright_jpeg(picture: StrPath | Encoded | Image.Image, exif: bool, into: Pixels | None = None) -> Pixels | None:
    """The commonest kind of picture. Pillow holds Python's lock for so much of its work that few cores can share it.

    None if it is of any other kind. With `into`, the pixels go at its start, and the result is None if they do not fit.
    """
    data = bytes(picture) if isinstance(picture, Encoded) else b""
    if has_jpeg_suffix(picture):
        with suppress(OSError, ValueError):  # Pillow will say what is wrong.
            if 0 < (size := os.stat(picture).st_size) <= _LARGEST_READ_WHOLE:  # noqa: PTH116 (a pipe has no size)
                with io.FileIO(picture) as file:
                    data = file.read(size)
    if not data.startswith(b"\xff\xd8\xff"):
        return None
    with suppress(ImageError):
        if not (exif and jpeg.may_have_tags(data) and is_rotated(data)):
            # Pillow refuses twice its MAX_IMAGE_PIXELS, which a program may lower to guard against huge uploads.
            return jpeg.sound_pixels(data, min(MOST_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MOST_PIXELS)), into)
    return None


def read_image(picture: StrPath | Encoded | Image.Image, channels: int, exif: bool, shrink: int = 1) -> Image.Image:
    """Decoded, with each side divided by `shrink` and rounded up."""
    if channels not in _MODES:
        raise UsageError(f"this network takes {channels} channels, which no picture file has")
    try:
        return _decoded(picture, channels, exif, shrink)
    except ImageError:
        if not _can_be_reopened(picture) or not (mended := _with_end_marker(picture)):
            raise
    return _decoded(mended, channels, exif, shrink)


def _can_be_reopened(picture: StrPath | Encoded | Image.Image) -> TypeGuard[StrPath | Encoded]:
    """Opening a named pipe again would wait for ever."""
    if isinstance(picture, str | os.PathLike):
        return os.path.isfile(picture)  # noqa: PTH113 (this one never raises)
    return isinstance(picture, Encoded)


def _with_end_marker(picture: StrPath | Encoded) -> bytes | None:
    """The whole file of a JPEG that lacks nothing else. Pillow refuses those, unless a global setting is changed."""
    with suppress(ImageError), _opened(picture) as image:
        if image.format in ("JPEG", "MPO"):
            data = bytes(picture) if isinstance(picture, Encoded) else Path(picture).read_bytes()
            return data + jpeg.END_MARKER if jpeg.lacks_only_its_end_marker(data) else None
    return None


def stored_size(path: StrPath) -> tuple[int, int]:
    """The width and height in a picture's header. An EXIF tag may yet swap them."""
    with _opened(path) as image:
        return image.size


@contextmanager
def _opened(picture: StrPath | Encoded | Image.Image) -> Iterator[Image.Image]:
    """Any failure, in opening or in the caller's block, becomes an ImageError that names the picture."""
    try:
        with nullcontext(picture) if isinstance(picture, Image.Image) else _open(picture) as image:
            if not 0 < image.width * image.height <= MOST_PIXELS:
                raise ValueError(f"it is {image.width}x{image.height}, and the limit is {MOST_PIXELS} pixels")
            yield image
            return
    except UnidentifiedImageError:
        reason = "it is not a picture in a known format"
    except Exception as error:  # Pillow's decoders raise all sorts of things on damaged files.
        reason = getattr(error, "strerror", None) or str(error)
    if isinstance(picture, Encoded):
        raise ImageError(f"cannot read the picture of {len(picture)} bytes: {reason}")
    name = getattr(picture, "filename", "") if isinstance(picture, Image.Image) else picture
    raise ImageError(f"cannot read the picture {name}: {reason}")


def _open(picture: StrPath | Encoded) -> Image.Image:
    def source() -> StrPath | io.BytesIO:
        return io.BytesIO(bytes(picture)) if isinstance(picture, Encoded) else picture

    try:
        return Image.open(source())
    except UnidentifiedImageError:
        if not _is_heif(bytes(picture)[:12] if isinstance(picture, Encoded) else _start_of(picture)):
            raise
    # Imported here to keep a start fast, and not registered with Pillow, whose plugins belong to the user's program.
    from pi_heif import HeifImageFile  # type: ignore[import-untyped]

    image: Image.Image = HeifImageFile(source())  # It turns the photo upright, and resets the EXIF tag.
    return image


def _start_of(path: StrPath) -> bytes:
    if _can_be_reopened(path):
        with suppress(OSError), Path(path).open("rb") as file:
            return file.read(12)
    return b""


def _is_heif(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS


def _decoded(picture: StrPath | Encoded | Image.Image, channels: int, exif: bool, shrink: int) -> Image.Image:
    with _opened(picture) as opened:
        if (quick := math.gcd(shrink, 8)) > 1:  # A JPEG decodes much faster at a half, a quarter or an eighth.
            width = opened.width
            if drafted := opened.draft(None, (max(1, width // quick), max(1, opened.height // quick))):
                shrink //= round(width / drafted[1][2])
        image = load_as_8_bits(opened, partial(_open, picture) if _can_be_reopened(picture) else None)
        if exif and (turn := _turn(opened)) is not None:  # After loading, since a TIFF turns itself as it loads.
            image = image.transpose(turn)
        image = image.convert("RGBA") if image.mode == "P" else image
        image = image if image.mode == _MODES[channels] else image.convert(_MODES[channels])
        return image.reduce(shrink) if shrink > 1 else image


def _from_array(array: NDArray[Any], channels: int) -> Pixels:
    given = array[..., None] if array.ndim == 2 else array
    if given.dtype != np.uint8 or given.ndim != 3 or not given.size or given.shape[2] not in (channels, *_MODES):
        raise UsageError(f"a picture array is uint8 with the shape (height, width, 3), not {array.dtype} {array.shape}")
    if given.shape[2] == channels:
        return given
    return to_pixels(Image.fromarray(given[..., 0] if given.shape[2] == 1 else given), channels)


def is_rotated(path: StrPath | Encoded) -> bool:
    """Whether a readable picture's EXIF tag says to turn or mirror it."""
    with _opened(path) as image:
        return _turn(image) is not None


def hidden_damage(path: StrPath) -> str | None:
    """What is wrong inside a JPEG that decodes without an error, though into partly wrong pixels."""
    with _opened(path) as image:
        return jpeg.damage(Path(path).read_bytes() + jpeg.END_MARKER) if image.format in ("JPEG", "MPO") else None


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
    return [folder / name for name in picture_names_in(folder)]


def picture_names_in(folder: Path) -> list[str]:
    """Chosen by suffix. One warning names the other files that look like pictures."""
    with file_errors("read the folder", folder):
        names = sorted((name for name in os.listdir(folder) if name[0] != "."), key=os.path.normcase)  # noqa: PTH208
    suffixes = tuple(READABLE_SUFFIXES)  # For `endswith`, which is ten times as fast as making a Path of each name.
    if left := [name for name in names if not name.lower().endswith(suffixes) and _is_picture(folder / name)]:
        some = ", ".join(left[:5]) + f" and {len(left) - 5} more" * (len(left) > 5)
        advice = "convert or rename them, or name them one by one"
        warnings.warn(
            f"{folder} has pictures whose suffix is not read from folders: {some}; {advice}", DarkclWarning, 2
        )
    return [name for name in names if name.lower().endswith(suffixes)]


def _is_picture(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in _LABEL_SUFFIXES:
        return False
    start = _start_of(path)
    by_content = start.startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")) or start[8:] == b"WEBP"
    return suffix in _OTHER_PICTURE_SUFFIXES or by_content or _is_heif(start)
