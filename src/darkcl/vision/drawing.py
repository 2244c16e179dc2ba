"""Boxes and their labels on a picture."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections


def class_colour(class_id: int) -> tuple[int, int, int]:
    # Steps of the golden ratio keep neighbouring classes far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb(class_id * 0.618034 % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def by_box(found: Detections) -> list[list[int]]:
    """Each distinct box's entries, best first. A class whose name starts with dont_show is hidden, as in Darknet."""
    boxes: dict[bytes, list[int]] = {}
    for index, box in enumerate(found.relative):
        if not found.names[index].startswith("dont_show"):
            boxes.setdefault(box.tobytes(), []).append(index)
    return list(boxes.values())


def draw(pixels: Pixels, found: Detections) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., :3]).convert("RGB")
    canvas, side = ImageDraw.Draw(image), max(image.size)
    font = ImageFont.load_default(max(11, side // 48))
    corners = np.nan_to_num(found.xyxy).clip(0, np.array(image.size * 2) - 1)
    for entries in reversed(by_box(found)):
        (left, right), (top, bottom) = np.sort(corners[entries[0]].reshape(2, 2).T).tolist()
        colour = class_colour(int(found.class_id[entries[0]]))
        canvas.rectangle((left, top, right, bottom), outline=colour, width=max(1, side // 300))
        label = ", ".join(f"{found.names[i][:60]} {found.confidence[i]:.0%}" for i in entries[:4])
        _, _, wide, high = canvas.textbbox((4, 3), label, font)
        x, y = max(0, min(left, image.width - wide)), max(0, top - high)
        canvas.rectangle((x, y, x + wide, y + high), fill=colour)
        canvas.text((x + 2, y), label, "black", font)
    return image
