"""What COCO and Pascal VOC share: boxes in pixels, with their classes by name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from unicodedata import normalize

import numpy as np

from darkcl.datasets.dataset import Annotation, Report, Sample, Split
from darkcl.errors import FormatError
from darkcl.formats.labels import NO_LABELS, Labels
from darkcl.formats.options import NUMBER
from darkcl.formats.text import excerpt
from darkcl.vision.images import to_pixels

Corners = tuple[float, float, float, float]  # Left, top, right and bottom.
Kind = Literal["boxes", "difficult", "crowds"]

_KINDS: tuple[Kind, ...] = ("boxes", "difficult", "crowds")


class EmptyBoxError(FormatError):
    """A stray click in a labelling tool makes such a box. Leaving it out loses nothing, so it is only a warning."""


class NamedBox(NamedTuple):
    name: str
    box: tuple[float, float, float, float]  # As in `Labels`.
    kind: Kind


@dataclass
class NamedBoxSplit(Split):
    """Its boxes were read with the list of pictures, and what is wrong with them is in `problems`."""

    boxes: dict[Sample, list[NamedBox]] = field(default_factory=dict)
    class_ids: dict[str, int] = field(default_factory=dict)

    def annotations(self, samples: Sequence[Sample], classes: int, report: Report) -> dict[Sample, Annotation]:
        return {sample: Annotation(*(self._labels(sample, kind) for kind in _KINDS)) for sample in samples}

    def classes(self, samples: Sequence[Sample], names: Sequence[str], report: Report) -> dict[Sample, int]:
        raise FormatError(f"{self.origin} holds boxes, but a classifier needs a folder for each class")

    def _labels(self, sample: Sample, kind: Kind) -> Labels:
        if not (own := [each for each in self.boxes[sample] if each.kind == kind]):
            return NO_LABELS
        class_ids = np.array([self.class_ids[each.name] for each in own], np.int64)
        return Labels(class_ids, np.array([each.box for each in own], np.float32))


def class_name(text: str) -> str:
    """Each file spells its classes again, so names that look the same are made the same."""
    return " ".join(normalize("NFC", text).split())


def number(value: object, what: str) -> float:
    """A finite number, which may be written as text."""
    if isinstance(value, float) and math.isfinite(value):
        return value
    if value is None:
        raise FormatError(f"{what} is missing")
    if NUMBER.fullmatch(text := str(value).strip()) and math.isfinite(float(text)):
        return float(text)
    raise FormatError(f"{what} must be a number, with a point for decimals, not {excerpt(text)}")


def picture_size(picture: Path, width: object, height: object) -> tuple[float, float]:
    """The stated size, which the boxes were drawn at. Some tools state none or 0, and then it is the picture's own."""
    size = number(width or 0, "the width"), number(height or 0, "the height")
    if min(size) >= 1:
        return size
    rows, columns = to_pixels(picture).shape[:2]
    return columns, rows


def around(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(corners: Corners, degrees: object) -> Corners:
    """CVAT exports a rotated box as it was before it was turned about its centre, with a `rotation` attribute."""
    if not NUMBER.fullmatch(str(degrees)) or not (angle := math.radians(number(degrees, "the rotation"))):
        return corners
    (left, top, right, bottom), cos, sin = corners, abs(math.cos(angle)), abs(math.sin(angle))
    x, y, w, h = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    across, down = w * cos + h * sin, w * sin + h * cos
    return x - across, y - down, x + across, y + down


def relative(corners: Corners, size: tuple[float, float]) -> tuple[float, float, float, float]:
    """The centre and size as fractions. A box may cross the picture's edge, as long as its centre is inside."""
    (left, top, right, bottom), (width, height) = corners, size
    box = x, y, w, h = (
        (left + right) / 2 / width,
        (top + bottom) / 2 / height,
        (right - left) / width,
        (bottom - top) / height,
    )
    if min(w, h) > 0 and 0 <= x <= 1 and 0 <= y <= 1 and max(w, h) < 2:
        return box
    title = f"the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g})"
    if min(w, h) == 0:
        raise EmptyBoxError(f"{title} is empty, and so is left out")
    fault = "has a negative size" if min(w, h) < 0 else f"is outside the picture, which is {width:g}x{height:g}"
    raise FormatError(f"{title} {fault}")
