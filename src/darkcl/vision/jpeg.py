"""JPEGs through simplejpeg. It decodes without Python's lock, and reports damage that Pillow passes over."""

import re

import numpy as np
from numpy.typing import NDArray

END_MARKER = b"\xff\xd9"

_HARMLESS_SPARE_BYTES = 16  # Many cameras pad their data with a few.
_TAGS, _FIRST_SCAN = b"\xff\xe1", b"\xff\xda"


def may_have_tags(data: bytes) -> bool:
    """False only if the header plainly has no segment for EXIF or XMP."""
    at = 2
    while (marker := data[at : at + 2]) != _FIRST_SCAN:
        if marker == _TAGS or not b"\xff\xc0" <= marker < b"\xff\xff":
            return True
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return False


def sound_pixels(data: bytes, most_pixels: int, into: NDArray[np.uint8] | None = None) -> NDArray[np.uint8] | None:
    """The RGB pixels that Pillow would give. None unless this is an ordinary JPEG with nothing wrong."""
    import simplejpeg  # type: ignore[import-untyped]

    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in ("YCbCr", "Gray") or height * width > most_pixels:
            return None
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, "RGB", buffer=into, strict=True)
    except (ValueError, KeyError):  # simplejpeg refuses a small `into`, and some ways of sampling colour.
        return None
    return pixels


def damage(data: bytes) -> str | None:
    """What libjpeg says is wrong with a JPEG's compressed data, if anything."""
    import simplejpeg

    try:
        # At the smallest scale there is little to do but read the data.
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        complaint = re.search(r"Corrupt JPEG data: (.*)", str(error))
        spare = re.search(r"(\d+) extraneous bytes", str(error))
        if complaint and not (spare and int(spare[1]) <= _HARMLESS_SPARE_BYTES):
            return complaint[1]
    return None


def lacks_only_its_end_marker(data: bytes) -> bool:
    """Whether a JPEG that stops short still holds every pixel."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data + END_MARKER, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return "extraneous bytes before marker 0xd9" in str(error)
    return True
