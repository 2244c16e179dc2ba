"""OpenCV's non-maximum suppression, on boxes of (left, top, width, height)."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl.compat.opencv.arguments import int_vector, none_as_default
from darkcl.compat.opencv.constants import SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN, SOFT_NMSMETHOD_SOFTNMS_LINEAR
from darkcl.errors import UsageError
from darkcl.graph.core import Array
from darkcl.vision.nms import overlap, suppress

Indices = NDArray[np.int32] | tuple[()]


def NMSBoxes(
    bboxes: ArrayLike, scores: ArrayLike, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Indices:
    """Of the `top_k` best boxes over `score_threshold`, those that no better one overlaps by more than `nms_threshold`.

    While `nms_threshold` is over 0.5, each box that is kept multiplies it by `eta`.
    """
    classes = np.zeros(len(_numbers(scores, np.float32)))
    return NMSBoxesBatched(bboxes, scores, classes, score_threshold, nms_threshold, eta, top_k)


@none_as_default
def NMSBoxesBatched(
    bboxes: ArrayLike,
    scores: ArrayLike,
    class_ids: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> Indices:
    """As `NMSBoxes`, but a box suppresses only those of its own class."""
    (boxes, confidences), classes = _centred_boxes_and_scores(bboxes, scores), _numbers(class_ids, np.int64)
    if len(classes) != len(confidences):
        raise UsageError(f"there are {len(confidences)} scores, but {len(classes)} class ids")
    if not (score_threshold >= 0 and nms_threshold >= 0 and eta > 0):
        raise UsageError("the thresholds cannot be negative, and eta must be positive")
    order = np.argsort(-confidences, kind="stable")
    waiting = order[confidences[order] > np.float32(score_threshold)][: top_k if top_k > 0 else None]
    kept, limit, decay = [], np.float32(nms_threshold), np.float32(eta)
    largest = np.zeros(len(boxes))  # Each box's largest overlap with one that is kept.
    while decay < 1 and limit > 0.5 and len(waiting):  # One box at a time, until the limit stops changing.
        best, waiting, limit = waiting[0], waiting[1:], limit * decay
        kept.append(best)
        rivals = waiting[classes[waiting] == classes[best]]
        largest[rivals] = np.maximum(largest[rivals], overlap(boxes[rivals], boxes[best]))
        waiting = waiting[largest[waiting] <= _exact_limit(limit)]
    kept += waiting[suppress(boxes[waiting], confidences[waiting], classes[waiting], _exact_limit(limit))].tolist()
    return int_vector(kept)


@none_as_default
def softNMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    top_k: int = 0,
    sigma: float = 0.5,
    method: int = SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN,
) -> tuple[Array | tuple[()], Indices]:
    """Soft-NMS: each box that is kept lowers the scores of those it overlaps. Returns their scores and indices."""
    boxes, confidences = _centred_boxes_and_scores(bboxes, scores)
    if not (score_threshold >= 0 and nms_threshold >= 0 and sigma >= 0):
        raise UsageError("the thresholds and sigma cannot be negative")
    if method not in (SOFT_NMSMETHOD_SOFTNMS_LINEAR, SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN):
        raise UsageError(f"method must be SOFT_NMSMETHOD_SOFTNMS_LINEAR or _GAUSSIAN, not {method!r}")
    floor = np.float32(score_threshold)
    waiting = np.where(confidences >= floor, confidences, np.float32(-1))
    left, top, right, bottom = np.vstack([(boxes[:, :2] + side * boxes[:, 2:]).T for side in (-0.5, 0.5)])
    # With the boxes sorted by left edge, those that can touch a given box lie in one slice.
    by_left = left.argsort()
    lefts, reach, tops, bottoms = left[by_left], np.maximum.accumulate(right[by_left]), top[by_left], bottom[by_left]
    kept: list[np.intp] = []
    final_scores = []
    while len(kept) < min(top_k or len(boxes), len(boxes)) and waiting[best := waiting.argmax()] >= floor:
        kept.append(best)
        final_scores.append(waiting[best])
        waiting[best] = -1
        column = slice(reach.searchsorted(left[best]), lefts.searchsorted(right[best]))
        near = by_left[column][(tops[column] < bottom[best]) & (bottoms[column] > top[best])]
        near = near[waiting[near] >= floor]
        iou = 1 - (1 - overlap(boxes[near], boxes[best])).astype(np.float32)
        if method == SOFT_NMSMETHOD_SOFTNMS_LINEAR:
            waiting[near] *= 1 - iou * (iou > np.float32(nms_threshold))
        else:
            waiting[near] *= np.exp(-iou * iou / np.float32(max(sigma, 1e-30)))
    return np.array(final_scores, np.float32) if kept else (), int_vector(kept)


def _centred_boxes_and_scores(bboxes: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    """Boxes as `vision.nms` takes them, in float64."""
    numbers, confidences = _numbers(bboxes, np.float64), _numbers(scores, np.float32)
    if len(numbers) != 4 * len(confidences):
        raise UsageError(f"there are {len(confidences)} scores, and each needs a box of four numbers")
    boxes = numbers.reshape(-1, 4)
    # In OpenCV, empty boxes overlap each other fully and nothing else. So do copies of one box outside all the rest.
    outside = boxes[np.isfinite(boxes)].min(initial=0) - 2
    boxes[~(boxes[:, 2:].prod(axis=1) > 0)] = outside, outside, 1, 1
    boxes[:, :2] += boxes[:, 2:] / 2
    return boxes, confidences


def _numbers(values: ArrayLike | None, dtype: Any) -> Array:
    try:
        return np.array(() if values is None else values, dtype).ravel()
    except (TypeError, ValueError):
        raise UsageError("boxes are rows of (left, top, width, height), and scores and classes are numbers") from None


@lru_cache(maxsize=64)
def _exact_limit(limit: np.float32) -> float:
    """The largest float64 IoU that OpenCV keeps. It rounds 1 - IoU to float32 first, which decides ties."""
    low, high = 0.0, 2.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.float32(1) - np.float32(1 - middle) <= limit else (low, middle)
    return low


def suppress_rows(rows: Array, limit: float) -> None:
    """Zero the scores that a better box of their class overlaps, in rows of (x, y, w, h, objectness, scores...)."""
    scores = rows[:, 5:]
    box, class_id = np.nonzero(scores)
    dropped = np.ones(len(box), bool)
    dropped[suppress(rows[box, :4], scores[box, class_id], class_id, limit)] = False
    scores[box[dropped], class_id[dropped]] = 0
