"""Boxes and their labels on a picture."""

import colorsys
import unicodedata
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has little more than ASCII. One of these is on most Linux, Windows and macOS systems.
_WIDER_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("arial.ttf", "msyh.ttc", "malgun.ttf", "Arial Unicode.ttf"),
)


def class_colour(class_id: int) -> tuple[int, int, int]:
    # Steps of the golden ratio keep neighbouring classes far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb(class_id * 0.618034 % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def by_box(found: Detections, hide: bool = True) -> list[list[int]]:
    """Each distinct box's entries, best first. Darknet hides a class whose name starts with dont_show."""
    boxes: dict[bytes, list[int]] = {}
    for index, box in enumerate(found.relative):
        if not (hide and found.names[index].startswith("dont_show")):
            boxes.setdefault(box.tobytes(), []).append(index)
    return list(boxes.values())


def draw(pixels: Pixels, found: Detections) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., :3]).convert("RGB")
    canvas, side = ImageDraw.Draw(image), max(image.size)
    corners = np.nan_to_num(found.xyxy).clip(0, np.array(image.size * 2) - 1)
    for entries in reversed(by_box(found)):
        (left, right), (top, bottom) = np.sort(corners[entries[0]].reshape(2, 2).T).tolist()
        colour = class_colour(int(found.class_id[entries[0]]))
        canvas.rectangle((left, top, right, bottom), outline=colour, width=max(1, side // 300))
        names = [_drawable(found.names[index][:60], int(found.class_id[index])) for index in entries[:4]]
        label = ", ".join(f"{name}: {found.confidence[i]:.0%}" for name, i in zip(names, entries, strict=False))
        font = _font(_font_for("".join(names)) or "", max(11, side // 48))
        _, _, wide, high = canvas.textbbox((4, 3), label, font)
        x, y = max(0, min(left, image.width - wide)), max(0, top - high)
        canvas.rectangle((x, y, x + wide, y + high), fill=colour)
        canvas.text((x + 2, y), label, "black", font)
    return image


def _drawable(name: str, class_id: int) -> str:
    """A name that no font here can show loses its accents or, failing that, becomes its number."""
    name = " ".join(name.split())
    if _font_for(name) is not None:
        return name
    plain = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    return plain if plain.isascii() else f"class {class_id}"


@lru_cache(maxsize=1024)
def _font_for(text: str) -> str | None:
    """The first font that has every letter; "" is Pillow's own."""
    if text.isascii():
        return ""
    for name in _WIDER_FONTS:
        with suppress(OSError):
            font = _font(name, 16)
            missing = bytes(font.getmask("\U0010ffff"))
            if all(each == " " or bytes(font.getmask(each)) != missing for each in text):
                return name
    return None


@lru_cache(maxsize=32)
def _font(name: str, size: int) -> Font:
    return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
