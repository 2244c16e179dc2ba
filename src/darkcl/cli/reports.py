"""Detections in the forms that other programs already parse from AlexeyAB's Darknet."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from darkcl.cli.terminal import printable
from darkcl.errors import FormatError
from darkcl.formats.labels import format_labels, label_path
from darkcl.formats.text import file_errors
from darkcl.vision.drawing import by_box
from darkcl.vision.results import Detections


def timing_line(name: str, seconds: float) -> str:
    return f"{printable(name)}: Predicted in {seconds * 1e3:f} milli-seconds."


def detection_lines(found: Detections, with_boxes: bool) -> Iterator[str]:
    """Boxes from left to right; for each, its best class and then the others by number."""
    corners = found.xyxy
    for best, *others in sorted(by_box(found), key=lambda entries: corners[entries[0], 0]):
        pixels = [*corners[best, :2], *found.relative[best, 2:] * np.array(found.image_size, np.float32)]
        rounded = [math.copysign(np.floor(abs(value) + 0.5), value) for value in pixels]  # As C's round does.
        box = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})".format(*rounded)
        for index in [best, *sorted(others, key=lambda index: found.class_id[index])]:
            yield f"{printable(found.names[index])}: {found.confidence[index] * 100:.0f}%{box * with_boxes}"


def frame_json(found: Detections, frame_id: int, filename: str | None) -> str:
    objects = []
    for index in sorted(index for entries in by_box(found) for index in entries):
        x, y, w, h = np.nan_to_num(found.relative[index])
        objects.append(
            f'  {{"class_id":{found.class_id[index]}, "name":{json.dumps(found.names[index])}, "relative_coordinates":'
            f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{w:f}, "height":{h:f}}}, '
            f'"confidence":{found.confidence[index]:f}}}'
        )
    named = "" if filename is None else f' "filename":{json.dumps(filename)}, \n'
    return f'{{\n "frame_id":{frame_id}, \n{named} "objects": [ \n' + ", \n".join(objects) + "\n ] \n}"


@contextmanager
def json_array(path: str) -> Iterator[Callable[[str], None]]:
    """Writes items as they come, and closes the array however the work ends."""
    with file_errors("write", path):
        file = Path(path).open("w", encoding="ascii")  # noqa: SIM115
    separator = ""

    def append(item: str) -> None:
        nonlocal separator
        with file_errors("write", path):
            file.write(separator + item)
            file.flush()
        separator = ", \n"

    file.write("[\n")
    try:
        yield append
    finally:
        with file_errors("write", path), file:
            file.write("\n]\n")


def save_labels(picture: str, found: Detections, overwrite: bool) -> None:
    """The best class of each box. A label file that says something else may be someone's ground truth."""
    best = {found.relative[index].tobytes(): index for index in reversed(range(len(found)))}
    text = format_labels((int(found.class_id[i]), found.relative[i].tolist()) for i in sorted(best.values())).encode()
    with file_errors("write the labels of", picture):
        path = label_path(Path(picture))
        if path.exists() and not overwrite and path.read_bytes() != text:
            raise FormatError(f"{path} already exists, and was left as it is. Add -overwrite_labels to replace it.")
        path.write_bytes(text)
