"""Damage inside a JPEG. libjpeg only warns of it, and Pillow drops those warnings, so simplejpeg is asked."""

import re

END_MARKER = b"\xff\xd9"

_HARMLESS_SPARE_BYTES = 16  # Many cameras pad their data with a few.


def damage(data: bytes) -> str | None:
    """What libjpeg says is wrong with a JPEG's compressed data, if anything."""
    import simplejpeg  # type: ignore[import-untyped]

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
