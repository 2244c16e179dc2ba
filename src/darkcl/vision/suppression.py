"""Non-maximum suppression within each class, as Darknet does it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_BLOCK = 128  # Rows compared at once. Memory stays linear in the number of boxes.


def suppress(
    boxes: Floats, scores: Floats, classes: NDArray[np.int64], limit: float, distance_power: float | None = None
) -> NDArray[np.int64]:
    """The indices of the (x, y, w, h) boxes that no better box of their class overlaps by more than `limit`.

    They come best first, and ties keep their order. A limit of 0 keeps every box, as in Darknet.
    """
    order = np.lexsort((-scores, classes))
    kept = np.ones(len(order), bool)
    if limit:
        boxes, classes = boxes[order], classes[order]
        edges = _edges(boxes)
        for start in range(0, len(order), _BLOCK):
            stop = min(start + _BLOCK, len(order))
            rivals = start + np.flatnonzero(kept[start : np.searchsorted(classes, classes[stop - 1], "right")])
            rows = rivals[rivals < stop]
            near = _may_overlap(edges.take(rows, axis=1), edges.take(rivals, axis=1), limit)
            better, worse = np.divmod(np.flatnonzero(near), len(rivals))
            better, worse = rows[better], rivals[worse]
            competing = (better < worse) & (classes[better] == classes[worse])
            better, worse = better[competing], worse[competing]
            close = overlap(boxes[better], boxes[worse], distance_power) > limit
            _drop(kept, better[close], worse[close])
    survivors = np.sort(order[kept])
    return survivors[np.argsort(-scores[survivors], kind="stable")]


@np.errstate(all="ignore")
def _edges(boxes: Floats) -> Floats:
    """Rows of left, top, right, bottom and area."""
    x, y, w, h = boxes.T
    return np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2, w * h])


@np.errstate(all="ignore")
def _may_overlap(a: Floats, b: Floats, limit: float) -> NDArray[np.bool_]:
    """A cheap and slightly generous test of IoU > limit for every pair. It leaves few for the exact one."""
    wide = np.minimum(a[2, :, None], b[2]) - np.maximum(a[0, :, None], b[0])
    high = np.minimum(a[3, :, None], b[3]) - np.maximum(a[1, :, None], b[1])
    share = np.float32(0.99 * limit / (1 + limit))
    return np.asarray((wide > 0) & (wide * high > share * a[4, :, None] + share * b[4]))


def _drop(kept: NDArray[np.bool_], better: NDArray[np.int64], worse: NDArray[np.int64]) -> None:
    """Pairs come in order of their better box, which suppresses only if it has itself survived."""
    dropped: set[int] = set()
    for winner, loser in zip(better.tolist(), worse.tolist(), strict=True):
        if winner not in dropped:
            dropped.add(loser)
    kept[list(dropped)] = False


def overlap(a: Floats, b: Floats, distance_power: float | None = None) -> Floats:
    """The IoU of each pair of (x, y, w, h) boxes, less their centres' relative squared distance to `distance_power`."""
    with np.errstate(all="ignore"):
        apart, mean_size = abs(a[..., :2] - b[..., :2]), (a[..., 2:] + b[..., 2:]) * 0.5
        shared = np.minimum(np.maximum(mean_size - apart, 0), np.minimum(a[..., 2:], b[..., 2:]))
        both = shared[..., 0] * shared[..., 1]
        result: Floats = both / np.maximum(a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - both, 1e-30)
        if distance_power is not None:
            enclosing = np.maximum(mean_size + apart, np.maximum(a[..., 2:], b[..., 2:]))
            result -= ((apart * apart).sum(-1) / np.maximum((enclosing * enclosing).sum(-1), 1e-30)) ** distance_power
    return result
