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
    return Image.fromarray(painted(pixels, found))


def painted(pixels: Pixels, found: Detections) -> Pixels:
    """An RGB copy with the boxes on it. Only the labels go through Pillow, whose copies would slow a video down."""
    canvas = pixels[..., [0, 0, 0]] if pixels.shape[2] < 3 else pixels[..., :3].copy()
    height, width, _ = canvas.shape
    line, font_size = max(1, max(height, width) // 300), max(11, max(height, width) // 48)
    corners = np.nan_to_num(found.xyxy).clip(0, np.array([width, height] * 2) - 1).astype(int)
    for entries in reversed(by_box(found)):
        (left, right), (top, bottom) = np.sort(corners[entries[0]].reshape(2, 2).T).tolist()
        colour = class_colour(int(found.class_id[entries[0]]))
        box = canvas[top : bottom + 1, left : right + 1]
        box[:line] = box[-line:] = box[:, :line] = box[:, -line:] = colour
        names = [_drawable(found.names[index][:60], int(found.class_id[index])) for index in entries[:4]]
        words = [
            word for name, i in zip(names, entries, strict=False) for word in (f"{name}:", f"{found.confidence[i]:.0%}")
        ]
        label = np.hstack([_word(word, colour, font_size) for word in words])[:height, :width]
        high, wide, _ = label.shape
        x, y = min(left, width - wide), max(0, top - high)
        canvas[y : y + high, x : x + wide] = label
    return canvas


@lru_cache(maxsize=1024)
def _word(text: str, colour: tuple[int, int, int], size: int) -> Pixels:
    """Words repeat from frame to frame where whole labels do not, and drawing text holds up every other thread."""
    font, margin = _font(_font_for(text) or "", size), size // 6 + 1
    image = Image.new("RGB", (int(font.getlength(text)) + 2 * margin, size * 4 // 3), colour)
    ImageDraw.Draw(image).text((margin, size), text, "black", font, anchor="ls")
    return np.asarray(image)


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
