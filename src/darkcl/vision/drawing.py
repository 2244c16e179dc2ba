"""Boxes and their labels on a picture."""

import colorsys
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has little more than ASCII. One of these is on most Linux, Windows and macOS systems.
_WIDER_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc"),
    *("arial.ttf", "msyh.ttc", "malgun.ttf", "Arial Unicode.ttf"),
)


class Plane(NamedTuple):
    """How an array holds a picture's colour, or one part of it."""

    channels: tuple[tuple[float, float, float, float], ...]  # For each, the weights of R, G and B, and an offset.
    shrink: int = 1

    def of(self, image: Image.Image) -> Pixels:
        return np.dstack([np.asarray(image.convert("L", each).reduce(self.shrink)) for each in self.channels])


_RGB = Plane(((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)))


def class_colour(class_id: int) -> Colour:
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
    """An RGB copy with the boxes on it."""
    canvas = pixels[..., [0, 0, 0]] if pixels.shape[2] < 3 else pixels[..., :3].copy()
    paint({_RGB: canvas}, found)
    return canvas


def paint(canvases: Mapping[Plane, Pixels], found: Detections) -> None:
    """On all the planes of one picture, the largest first. Only words go through Pillow, whose copies are slow."""
    height, width = next(iter(canvases.values())).shape[:2]
    line, font_size = max(1, max(height, width) // 300), max(11, max(height, width) // 48)
    corners = np.nan_to_num(found.xyxy).clip(0, np.array([width, height] * 2) - 1).astype(int)
    boxes = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4).tolist()
    class_ids, confidences = found.class_id.tolist(), found.confidence.tolist()
    for entries in reversed(by_box(found)):
        colour, words = class_colour(class_ids[entries[0]]), []
        for index in entries[:4]:
            words += [f"{_drawable(found.names[index][:60], class_ids[index])}:", f"{confidences[index]:.0%}"]
        for plane, canvas in canvases.items():
            left, top, right, bottom = (each // plane.shrink for each in boxes[entries[0]])
            box, thick = canvas[top : bottom + 1, left : right + 1], -(-line // plane.shrink)
            box[:thick] = box[-thick:] = box[:, :thick] = box[:, -thick:] = _shade(colour, plane)
            _put_label(canvas, [_word(word, colour, font_size, plane) for word in words], left, top)


def _put_label(canvas: Pixels, words: list[Pixels], left: int, bottom: int) -> None:
    """It is moved as far as it must be to lie inside the picture."""
    x = max(0, min(left, canvas.shape[1] - sum(word.shape[1] for word in words)))
    for word in words:
        high, wide, _ = word.shape
        place = canvas[max(0, bottom - high) :][:high, x : x + wide]
        place[:] = word[: place.shape[0], : place.shape[1]]
        x += wide


@lru_cache(maxsize=1024)
def _shade(colour: Colour, plane: Plane) -> Pixels:
    return plane.of(Image.new("RGB", (1, 1), colour))


@lru_cache(maxsize=4096)
def _word(text: str, colour: Colour, size: int, plane: Plane) -> Pixels:
    """Words repeat from frame to frame where whole labels do not, and drawing text holds up every other thread."""
    font, margin = _font(_font_for(text) or "", size), size // 6 + 1
    sides = int(font.getlength(text)) + 2 * margin, size * 4 // 3
    image = Image.new("RGB", (sides[0] + sides[0] % 2, sides[1] + sides[1] % 2), colour)  # So that it can be halved.
    ImageDraw.Draw(image).text((margin, size), text, "black", font, anchor="ls")
    return plane.of(image)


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
