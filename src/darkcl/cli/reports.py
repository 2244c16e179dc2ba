"""Results in the forms that other programs already parse from Darknet."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from darkcl.cli.terminal import printable
from darkcl.errors import FormatError
from darkcl.evaluation.precision import Score
from darkcl.evaluation.recall import Coverage
from darkcl.formats.labels import format_labels, label_path
from darkcl.formats.text import file_errors, replacing
from darkcl.frontends.darknet.builder import Dialect
from darkcl.frontends.darknet.trees import Tree
from darkcl.vision.drawing import by_box
from darkcl.vision.results import Classification, Detections

_BOX = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"


def timing_line(name: str, seconds: float, dialect: Dialect = "alexeyab") -> str:
    took = f"{seconds:f} seconds" if dialect == "pjreddie" else f"{seconds * 1e3:f} milli-seconds"
    return f"{printable(name)}: Predicted in {took}."


def class_lines(best: Classification, dialect: Dialect, tree: Tree | None, names: Sequence[str]) -> Iterator[str]:
    for class_id, (name, score) in zip(best.class_id, best, strict=True):
        if dialect == "pjreddie":
            yield f"{score * 100:5.2f}%: {printable(name)}"
        elif tree:
            parent = tree.parents[class_id]
            yield printable(f"{class_id}, {name}: {score:f}, parent: {names[parent] if parent >= 0 else 'Root'} ")
        else:
            yield f"{printable(name)}: {score:f}"


def detection_lines(found: Detections, with_boxes: bool, dialect: Dialect = "alexeyab") -> Iterator[str]:
    corners, boxes = found.xyxy[:, :2], _in_darknets_order(found, by_box(found))
    if dialect == "alexeyab":  # From left to right, each box's best class first.
        boxes = [[min(entries), *(index for index in entries if index != min(entries))] for entries in boxes]
        lefts = corners[:, 0].tolist()
        boxes.sort(key=lambda entries: lefts[entries[0]])
    pixels = np.hstack([corners, found.relative[:, 2:] * np.array(found.image_size, np.float32)])
    rounded = np.copysign(np.floor(abs(pixels) + 0.5), pixels).tolist()  # As C's round does.
    percents = (found.confidence * 100).tolist()
    for entries in boxes:
        box = _BOX.format(*rounded[entries[0]]) if with_boxes else ""
        for index in entries:
            yield f"{printable(found.names[index])}: {percents[index]:.0f}%{box}"


def _in_darknets_order(found: Detections, boxes: Iterable[list[int]]) -> list[list[int]]:
    """As its suppression leaves them, having sorted by each class in turn. Each box's entries come by class id."""
    class_ids, confidences = found.class_id.tolist(), found.confidence.tolist()
    by_class = [sorted(entries, key=class_ids.__getitem__) for entries in boxes]
    return sorted(by_class, key=lambda entries: (-class_ids[entries[-1]], -confidences[entries[-1]]))


def frame_json(found: Detections, frame_id: int, filename: str | None) -> str:
    objects, boxes = [], np.nan_to_num(found.relative).tolist()
    class_ids, confidences = found.class_id.tolist(), found.confidence.tolist()
    for index in chain.from_iterable(_in_darknets_order(found, by_box(found))):
        x, y, w, h = boxes[index]
        objects.append(
            f'  {{"class_id":{class_ids[index]}, "name":{json.dumps(found.names[index])}, "relative_coordinates":'
            f'{{"center_x":{x:f}, "center_y":{y:f}, "width":{w:f}, "height":{h:f}}}, '
            f'"confidence":{confidences[index]:f}}}'
        )
    named = "" if filename is None else f' "filename":{json.dumps(filename)}, \n'
    return f'{{\n "frame_id":{frame_id}, \n{named} "objects": [ \n' + ", \n".join(objects) + "\n ] \n}"


@contextmanager
def json_array(path: str, kept_bytes: int = 0) -> Iterator[Callable[[str], None]]:
    """Writes items as they come, and closes the array however the work ends. The kept bytes end with an item."""
    with file_errors("write", path):
        if kept_bytes:
            os.truncate(path, kept_bytes)
        file = Path(path).open("a" if kept_bytes else "w", encoding="ascii")  # noqa: SIM115
    separator = ", \n" if kept_bytes else ""

    def append(item: str) -> None:
        nonlocal separator
        with file_errors("write", path):
            file.write(separator + item)
            file.flush()
        separator = ", \n"

    file.write("" if kept_bytes else "[\n")
    try:
        yield append
    finally:
        with file_errors("write", path), file:
            file.write("\n]\n")


def save_labels(picture: str, found: Detections, overwrite: bool) -> None:
    """The best class of each box. A label file that says something else may be someone's ground truth."""
    best = map(min, _in_darknets_order(found, by_box(found, hide=False)))
    text = format_labels((int(found.class_id[index]), found.relative[index].tolist()) for index in best).encode()
    with file_errors("write the labels of", picture):
        path = label_path(Path(picture))
        if path.exists() and not overwrite and path.read_bytes() != text:
            raise FormatError(f"{path} already exists, and was left as it is. Add -overwrite_labels to replace it.")
    with replacing(path) as file:
        file.write(text)


def precision_lines(score: Score, names: Sequence[str], thresh: float, iou_thresh: float, points: int) -> Iterator[str]:
    total, mean = score.counts, score.mean_average_precision
    yield f"\n detections_count = {score.detections}, unique_truth_count = {total.truths}  "
    for class_id, (each, name) in enumerate(zip(score.classes, names, strict=True)):
        yield (
            f"class_id = {class_id}, name = {printable(name)}, ap = {each.average_precision:.2%}   "
            f"\t (TP = {each.counts.true_positives}, FP = {each.counts.false_positives}) "
        )
    at = f" for conf_thresh = {thresh:.2f}"
    yield f"\n{at}, precision = {total.precision:.2f}, recall = {total.recall:.2f}, F1-score = {total.f1:.2f} "
    yield (
        f"{at}, TP = {total.true_positives}, FP = {total.false_positives}, FN = {total.false_negatives}, "
        f"average IoU = {total.average_iou * 100:.2f} % "
    )
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    yield f"\n IoU threshold = {iou_thresh * 100:2.0f} %, used {method} "
    yield f" mean average precision (mAP@{iou_thresh:.2f}) = {mean:f}, or {mean * 100:.2f} % "


def recall_line(so_far: Coverage) -> str:
    return (
        f"{so_far.pictures - 1:5} {so_far.covered:5} {so_far.truths:5}\t"
        f"RPs/Img: {so_far.proposals / so_far.pictures:.2f}\tIOU: {so_far.average_iou:.2%}\tRecall:{so_far.recall:.2%}"
    )
