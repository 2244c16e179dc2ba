"""Pictures of more than 8 bits a channel, scaled to 8.

Sensors of 8, 10, 12 or 14 bits often save their values unscaled in a 16-bit file, where they would look black. So a
picture is taken to have the fewest bits, counted in twos, that hold its brightest value.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one. N is native.
_OPPOSITE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if np.little_endian else ";16L"}


def load_as_8_bits(
    image: Image.Image, reopen: Callable[[], AbstractContextManager[Image.Image]] | None = None
) -> Image.Image:
    """`reopen` opens the picture's file again, which dark 16-bit colour needs."""
    if reopen and image.format == "PPM" and image.mode == "RGB":
        _read_16_bit_ppm_raw(image)
    low_byte_tiles = _low_byte_tiles(image)
    image.load()
    if image.mode.startswith("I"):
        return _scaled(np.asarray(image))
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image), posinf=0)
        if (brightest := values.max()) >= 512:
            return _scaled(values.clip(0, 2**31))
        # Floats up to 1 often overshoot it a little, after resizing or sharpening.
        values = np.nan_to_num(np.asarray(image), posinf=255) * (255 if brightest < 2 else 1)
        return Image.fromarray(values.clip(0, 255).round().astype(np.uint8))
    if reopen and low_byte_tiles and (high := np.asarray(image)[..., :3]).max() < 64:
        with reopen() as again:
            again.tile = low_byte_tiles  # type: ignore[attr-defined]
            scaled = _scaled(high.astype(np.uint16) << 8 | np.asarray(again)[..., :3])
        if image.mode == "RGBA":
            scaled.putalpha(image.getchannel("A"))
        return scaled
    return image


def _scaled(values: NDArray[Any]) -> Image.Image:
    bits = max(8, int(max(0, values.max())).bit_length())
    return Image.fromarray((values.clip(0).astype(np.uint32) >> (bits + bits % 2 - 8)).astype(np.uint8))


def _read_16_bit_ppm_raw(image: Any) -> None:
    """Pillow's own decoder for these cannot be told to keep the low bytes."""
    if (tile := image.tile[0]).codec_name == "ppm" and tile.args[-1] == 65535:
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B")]


def _low_byte_tiles(image: Image.Image) -> list[Any]:
    """Pillow's decoding instructions, changed to keep the low bytes. Empty unless the file is of 16-bit colour."""
    tiles = []
    for tile in getattr(image, "tile", None) or () if image.format in ("PNG", "PPM", "TIFF") else ():
        raw_mode, *others = [tile.args] if isinstance(tile.args, str) else tile.args
        if not (raw_mode.startswith("RGB") and raw_mode[-4:] in _OPPOSITE_ORDER):
            return []
        tiles.append(tile._replace(args=(raw_mode[:-4] + _OPPOSITE_ORDER[raw_mode[-4:]], *others)))
    return tiles
