"""Ground truth: a file of `class cx cy w h` lines for each picture or, for a classifier, a label in its path."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError
from darkcl.formats.options import NUMBER
from darkcl.formats.text import excerpt, read_lines

_PICTURE_FOLDERS = ("images", "jpegimages", "raw")
_ROUNDING = 0.01  # A box may be this far outside the picture, since converters round.


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    class_id: NDArray[np.int64]
    boxes: NDArray[np.float32]
    """(N, 4): centre x, centre y, width and height, as fractions of the picture."""

    def __len__(self) -> int:
        return len(self.class_id)


NO_LABELS = Labels(np.zeros(0, np.int64), np.zeros((0, 4), np.float32))


@dataclass(frozen=True)
class Problem:
    """Something wrong in a data set. A warning leaves the data usable as it is."""

    where: str
    what: str
    is_warning: bool = False

    def __str__(self) -> str:
        return f"{self.where}: {self.what}"


def label_path(picture: Path) -> Path:
    """Where a picture's labels are or, if it has none, where they belong."""
    beside = picture.parent / f"{picture.stem}.txt"
    if os.path.exists(beside):  # noqa: PTH110 (this one never raises)
        return beside
    _, *usual, inside, above = label_places(picture)
    found = next(filter(os.path.exists, [*usual, inside, above]), None)
    return found or next((path for path in usual if os.path.isdir(path.parent)), beside)  # noqa: PTH112


def label_places(picture: Path) -> list[Path]:
    """Everywhere that a picture's label file may be, likeliest first."""
    beside = picture.parent / f"{picture.stem}.txt"
    usual = [swapped for path in (beside, beside.absolute()) for swapped in _under_labels(path)]
    inside, above = beside.parent / "labels" / beside.name, beside.absolute().parent.parent / "labels" / beside.name
    return [beside, *usual, inside, above]


def _under_labels(path: Path) -> Iterator[Path]:
    """The path with `labels` in place of one whole picture folder's name, nearest first."""
    for index in reversed(range(len(path.parts) - 1)):
        if path.parts[index].lower() in _PICTURE_FOLDERS:
            yield Path(*path.parts[:index], "labels", *path.parts[index + 1 :])


def read_labels(
    path: Path, classes: int, is_export: bool = False, keypoint_numbers: int = 0
) -> tuple[Labels, list[Problem]]:
    """The valid boxes of a label file, and what is wrong with its other lines.

    In a labelling tool's export, a line may be `class x y x y x y ...`, which gives the box around those points, and an
    empty box is only a warning. A box may be followed by `keypoint_numbers` numbers, which are skipped.
    """
    rows: list[tuple[float, ...]] = []
    first_lines: dict[tuple[float, ...], int] = {}
    problems = []
    for number, line in enumerate(read_lines(path, "label file", comment="#"), 1):
        if not (fields := line.split()):
            continue
        fields = fields[:5] if len(fields) == 5 + keypoint_numbers else fields
        is_polygon = is_export and not keypoint_numbers and len(fields) >= 7 and len(fields) % 2 == 1
        fault = _syntax_error(fields, is_polygon)
        if not fault and is_export and min(_row(fields)[3:]) == 0:
            problems.append(Problem(f"{path}, line {number}", "the box is empty, and so is left out", is_warning=True))
            continue
        if fault := fault or _range_error(row := _row(fields), classes):
            problems.append(Problem(f"{path}, line {number}", fault))
            continue
        rows.append(row)
        if (first := first_lines.setdefault(row, number)) != number:
            problems.append(Problem(f"{path}, line {number}", f"the box repeats line {first}", is_warning=True))
    table = np.array(rows).reshape(-1, 5)
    return Labels(table[:, 0].astype(np.int64), table[:, 1:].astype(np.float32)), problems


def _row(fields: list[str]) -> tuple[float, ...]:
    class_id, *numbers = map(float, fields)
    if len(numbers) == 4:
        return class_id, *numbers
    xs, ys = numbers[::2], numbers[1::2]
    return class_id, (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)


def _syntax_error(fields: list[str], is_polygon: bool) -> str | None:
    form = "a label is `class x y width height`"
    for field in fields:
        if "," in field or ";" in field:
            return f"{form}, with spaces between the numbers and a point for decimals, not {excerpt(' '.join(fields))}"
        if not NUMBER.fullmatch(field):
            return f"{form}, and {excerpt(field)} is not a number"
    if len(fields) != 5 and not is_polygon:
        guess = "; it may be a polygon" if len(fields) > 6 else "; the last may be a confidence" * (len(fields) == 6)
        return f"{form}, five numbers, but this line has {len(fields)}{guess}"
    return None


def _range_error(row: tuple[float, ...], classes: int) -> str | None:
    class_id, x, y, w, h = row
    box = f"{x:g} {y:g} {w:g} {h:g}"
    if not (0 <= class_id < classes and class_id.is_integer()):
        return f"the class id is {class_id:g}, but the {classes} classes are numbered 0 to {classes - 1}"
    if not all(each < 2 for each in (x, y, w, h)):
        return f"the box {box} looks like pixel coordinates; it must be in fractions of the picture, 0 to 1"
    if min(w, h) <= 0:
        return f"the box {box} is empty: its width and height must be above 0"
    if min(x, y) < -_ROUNDING or max(x, y, w, h) > 1 + _ROUNDING:
        return f"the box {box} is outside the picture: its centre and size must be from 0 to 1"
    return None


def format_labels(boxes: Iterable[tuple[int, Sequence[float]]]) -> str:
    return "".join(f"{class_id} {x:.4f} {y:.4f} {w:.4f} {h:.4f}\n" for class_id, (x, y, w, h) in boxes)


class PathClasses:
    """Finds the class whose label is in a picture's path.

    Darknet takes the first label that is anywhere in it, so /data/catalog/dog_1.png is a cat. Here the label nearest
    to the file wins, and a whole word or a longer label wins over a part of it.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._ids = {label: index for index, label in reversed(list(enumerate(labels)))}
        self._lengths = {len(label) for label in labels}

    def of(self, picture: Path) -> int:
        if picture.parent.name in self._ids:
            return self._ids[picture.parent.name]
        for text in (picture.stem, *reversed(picture.parent.parts), picture.as_posix()):
            match sorted(self._within(text)):
                case [only]:
                    return only
                case [first, second, *_]:
                    both = f"{excerpt(self._labels[first])} and {excerpt(self._labels[second])}"
                    raise FormatError(f"the path {picture} holds two labels, {both}")
        raise FormatError(f"the path {picture} holds no class's label")

    def _within(self, text: str) -> set[int]:
        spans = [
            (start, start + length)
            for length in self._lengths
            for start in range(len(text) - length + 1)
            if text[start : start + length] in self._ids
        ]
        longest = [(a, b) for a, b in spans if not any(c <= a and b <= d and d - c > b - a for c, d in spans)]
        words = [(a, b) for a, b in longest if not (text[:a][-1:].isalnum() or text[b : b + 1].isalnum())]
        return {self._ids[text[a:b]] for a, b in words or longest}
