"""OpenCV's non-maximum suppression, on boxes of (left, top, width, height)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darkcl.errors import UsageError
from darkcl.graph.core import Array
from darkcl.vision.nms import suppress

Indices = NDArray[np.int32] | tuple[()]  # OpenCV gives an empty tuple for an empty array.


def NMSBoxes(
    bboxes: ArrayLike, scores: ArrayLike, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Indices:
    """Of the `top_k` best boxes over `score_threshold`, those that no better one overlaps by more than `nms_threshold`.

    While that limit is over 0.5, each box that is kept multiplies it by `eta`.
    """
    return NMSBoxesBatched(bboxes, scores, np.zeros(np.size(scores)), score_threshold, nms_threshold, eta, top_k)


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
    boxes, confidences, classes = _numbers(bboxes, np.float64), _numbers(scores, np.float32), _numbers(class_ids, int)
    if not len(boxes) == 4 * len(confidences) == 4 * len(classes):
        raise UsageError(f"there are {len(confidences)} scores, and each needs a box of four numbers and a class")
    if not (score_threshold >= 0 and nms_threshold >= 0 and eta > 0):
        raise UsageError("the thresholds cannot be negative, and eta must be positive")
    order = np.argsort(-confidences, kind="stable")
    order = order[confidences[order] > np.float32(score_threshold)][: top_k if top_k > 0 else None]
    corners, sizes = np.hsplit(boxes.reshape(-1, 4)[order], 2)
    kept = order[_survivors(corners, sizes, classes[order], np.float32(nms_threshold), np.float32(eta))]
    return kept.astype(np.int32) if len(kept) else ()


def _numbers(values: ArrayLike, dtype: Any) -> Array:
    try:
        return np.asarray(values, dtype).ravel()
    except (TypeError, ValueError):
        raise UsageError("boxes are rows of (left, top, width, height), and scores and classes are numbers") from None


def _survivors(corners: Array, sizes: Array, classes: Array, limit: np.float32, eta: np.float32) -> list[int]:
    """The boxes come best first."""
    ends, areas = corners + sizes, sizes.prod(axis=1)
    worst = np.zeros(len(areas), np.float32)  # Each box's largest overlap with one that is kept.
    left, kept = np.arange(len(areas)), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(int(best))
        shared = (np.minimum(ends[left], ends[best]) - np.maximum(corners[left], corners[best])).clip(0).prod(axis=1)
        both = areas[left] + areas[best]
        # Two empty boxes count as the same.
        distance = np.where(both > 0, 1 - shared / np.maximum(both - shared, 1e-300), 0)
        worst[left] = np.maximum(worst[left], (1 - distance.astype(np.float32)) * (classes[left] == classes[best]))
        limit = limit * eta if eta < 1 and limit > 0.5 else limit
        left = left[worst[left] <= limit]
    return kept


def suppress_rows(rows: Array, limit: float) -> None:
    """Zero the scores that a better box of their class overlaps, in rows of (x, y, w, h, objectness, scores...)."""
    scores = rows[:, 5:]
    box, class_id = np.nonzero(scores)
    dropped = np.ones(len(box), bool)
    dropped[suppress(rows[box, :4], scores[box, class_id], class_id, limit)] = False
    scores[box[dropped], class_id[dropped]] = 0
