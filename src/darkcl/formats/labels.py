"""Label files: one `class cx cy w h` line for each box, relative to the picture."""

from collections.abc import Iterable, Sequence
from pathlib import Path

_PICTURE_FOLDERS = ("images", "JPEGImages", "raw")


def label_path(picture: Path) -> Path:
    """Where a picture's labels are: beside it, else under `labels` in place of its picture folder, else beside it."""
    beside = picture.with_suffix(".txt")
    if beside.exists():
        return beside
    parts = beside.parts
    for index in reversed(range(len(parts) - 1)):
        swapped = Path(*parts[:index], "labels", *parts[index + 1 :])
        if parts[index] in _PICTURE_FOLDERS and swapped.parent.is_dir():
            return swapped
    return beside


def format_labels(boxes: Iterable[tuple[int, Sequence[float]]]) -> str:
    return "".join(f"{class_id} {x:.4f} {y:.4f} {w:.4f} {h:.4f}\n" for class_id, (x, y, w, h) in boxes)
