"""darknet.py's `DETECTION` arrays: suppressing, listing, printing and drawing them."""

import random
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, Structure, c_float, c_int, string_at
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkcl.graph.core import Array
from darkcl.vision.nms import suppress

Box = tuple[float, float, float, float]  # Centre x, centre y, width and height.
Colour = tuple[int, int, int]
Found = tuple[str, str, Box]  # The label, the confidence in percent, and the box.
Pointer = Any  # A ctypes array, or a pointer to one.


class BOX(Structure):
    _fields_ = tuple((name, c_float) for name in "xywh")


class DETECTION(Structure):
    _fields_ = (
        *(("bbox", BOX), ("classes", c_int), ("best_class_idx", c_int)),
        *(("prob", POINTER(c_float)), ("mask", POINTER(c_float)), ("objectness", c_float), ("sort_class", c_int)),
        *(("uc", POINTER(c_float)), ("points", c_int), ("embeddings", POINTER(c_float)), ("embedding_size", c_int)),
        *(("sim", c_float), ("track_id", c_int), ("sort_score", c_float)),
    )


class DETNUMPAIR(Structure):
    _fields_ = ("num", c_int), ("dets", POINTER(DETECTION))


def as_detections(rows: Array) -> Pointer:
    """Rows of (x, y, w, h, objectness, scores...) as a C array, which owns its memory."""
    detections, classes = (DETECTION * len(rows))(), rows.shape[1] - 5
    for detection, row in zip(detections, rows, strict=True):
        detection.bbox, detection.objectness, detection.classes = BOX(*row[:4]), row[4], classes
        detection.prob = (c_float * classes).from_buffer_copy(row[5:])
        detection.best_class_idx = row[5:].argmax() if row[5:].any() else -1
    return detections


def do_nms_sort(detections: Pointer, num: int, classes: int, thresh: float) -> None:
    """Zero each score whose box a better one of that class overlaps by more than `thresh`."""
    scores = _scores(detections, num, classes)
    box, class_id = np.nonzero(scores)
    for entry in _suppressed(_boxes(detections, num)[box], scores[box, class_id], class_id, thresh):
        detections[box[entry]].prob[class_id[entry]] = 0


def do_nms_obj(detections: Pointer, num: int, classes: int, thresh: float) -> None:
    """Zero each detection that one of greater objectness overlaps by more than `thresh`, whatever their classes."""
    objectness = np.array([detections[index].objectness for index in range(num)], np.float32)
    for index in _suppressed(_boxes(detections, num), objectness, np.zeros(num, np.int64), thresh):
        detections[index].objectness = 0
        np.ctypeslib.as_array(detections[index].prob, (detections[index].classes,))[:] = 0


def _suppressed(boxes: Array, scores: Array, classes: Array, thresh: float) -> list[int]:
    kept = suppress(boxes, scores, classes, max(thresh, 1e-30))  # Here a threshold of 0 allows no overlap at all.
    return list(np.delete(np.arange(len(scores)), kept).tolist())


def non_max_suppression_fast(detections: Sequence[Any], overlap_thresh: float) -> list[Any]:
    """Drop each detection of which more than that fraction is covered by one lower in the picture.

    A detection is a tuple that ends in its box. Scores are not used.
    """
    boxes = np.array([each[-1] for each in detections], float).reshape(-1, 4)
    starts, ends = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2 + 1  # Both edges count as inside.
    areas, waiting, kept = (ends - starts).prod(axis=1), ends[:, 1].argsort(kind="stable"), []
    while len(waiting):
        lowest, waiting = waiting[-1], waiting[:-1]
        kept.append(detections[lowest])
        sides = np.minimum(ends[waiting], ends[lowest]) - np.maximum(starts[waiting], starts[lowest])
        waiting = waiting[sides.clip(0).prod(axis=1) / areas[waiting] <= overlap_thresh]
    return kept


def _boxes(detections: Pointer, num: int) -> Array:
    return np.frombuffer(b"".join(bytes(detections[index].bbox) for index in range(num)), np.float32).reshape(-1, 4)


def _scores(detections: Pointer, num: int, classes: int) -> Array:
    count = min([classes, *(detections[index].classes for index in range(num))])
    rows = b"".join(string_at(detections[index].prob, 4 * count) for index in range(num))
    return np.frombuffer(rows, np.float32).reshape(num, count)


def remove_negatives(detections: Pointer, class_names: Sequence[str], num: int) -> list[tuple[str, float, Box]]:
    """The label, score and box of each score that is not zero."""
    scores, boxes = _scores(detections, num, len(class_names)), _boxes(detections, num).tolist()
    return [(class_names[k], float(scores[box, k]), tuple(boxes[box])) for box, k in np.argwhere(scores > 0).tolist()]


def remove_negatives_faster(detections: Pointer, class_names: Sequence[Any], num: int) -> list[tuple[Any, float, Box]]:
    """As `remove_negatives`, for each box's best class alone, even if suppression has zeroed its score."""
    boxes, bests = _boxes(detections, num).tolist(), [detections[index].best_class_idx for index in range(num)]
    return [(class_names[k], detections[box].prob[k], tuple(boxes[box])) for box, k in enumerate(bests) if k >= 0]


def decode_detection(detections: Iterable[tuple[str, float, Box]]) -> list[Found]:
    """Each score as text, in percent."""
    return [(str(label), str(round(score * 100, 2)), box) for label, score, box in detections]


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    x, y, w, h = bbox
    return round(x - w / 2), round(y - h / 2), round(x + w / 2), round(y + h / 2)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    """A random colour for each name. Call `random.seed` first to get the same ones each time."""
    return {name: (random.randint(0, 255), random.randint(0, 255), random.randint(0, 255)) for name in names}


def print_detections(detections: Iterable[Found], coordinates: bool = False) -> None:
    print("\nObjects:")
    for label, confidence, box in detections:
        place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})".format(*box)
        print(f"{label}: {confidence}%{place if coordinates else ''}")


def draw_boxes(detections: Iterable[Found], image: Array, colors: Mapping[str, Colour]) -> Array:
    """Draws on the uint8 array itself, and returns it."""
    picture = Image.fromarray(image)
    canvas, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    for label, confidence, box in detections:
        left, top, right, bottom = np.clip(bbox2points(box), -1, max(picture.size)).tolist()
        colour = tuple(colors[label]) if image.ndim == 3 else colors[label][0]
        canvas.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour)
        canvas.text((left, top - 5), f"{label} [{float(confidence):.2f}]", colour, font, "ls")
    image[:] = np.asarray(picture)
    return image
