"""Non-maximum suppression within each class, as Darknet does it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_BLOCK = 128  # Rows compared at once. Memory stays linear in the number of boxes.
_LATER = ~np.tri(_BLOCK, dtype=bool)


def suppress(
    boxes: Floats, scores: Floats, classes: NDArray[np.int64], limit: float, distance_power: float | None = None
) -> NDArray[np.int64]:
    """The indices of the (x, y, w, h) boxes that no better box of their class overlaps by more than `limit`.

    They come best first, and ties keep their order. A limit of 0 keeps every box, as in Darknet.
    """
    order = np.lexsort((-scores, classes))
    kept = np.ones(len(order), bool)
    if limit and len(order) > 1:
        edges, classes = _edges(boxes[order]), classes[order]
        for start in range(0, len(order), _BLOCK):
            stop = min(start + _BLOCK, len(order))
            # The block's survivors so far, and then those of the rest of its last class.
            rivals = start + np.flatnonzero(kept[start : classes.searchsorted(classes[stop - 1], "right")])
            rows, own = rivals.searchsorted(stop), edges.take(rivals, axis=1)
            close = _iou(own[:, :rows, None], own) > limit
            close &= _LATER[:rows, :rows] if rows == len(rivals) else np.arange(rows)[:, None] < np.arange(len(rivals))
            if classes[start] != classes[stop - 1]:
                close &= classes[rivals[:rows], None] == classes[rivals]
            if distance_power is not None:
                pairs = np.flatnonzero(close)
                better, worse = (own.take(index, axis=1) for index in np.divmod(pairs, len(rivals)))
                close.ravel()[pairs] = _iou(better, worse) - _apartness(better, worse) ** distance_power > limit
            kept[rivals] = _survivors(close)
    survivors = np.sort(order[kept])
    return survivors[np.argsort(-scores[survivors], kind="stable")]


def _survivors(close: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Row i marks the boxes that box i suppresses, if it has itself survived. Each row is used as one integer."""
    bits, dropped = np.packbits(close, axis=1, bitorder="little"), 0
    data, size = bits.tobytes(), bits.shape[1]
    for row in range(len(close)):
        if not dropped >> row & 1:
            dropped |= int.from_bytes(data[row * size : (row + 1) * size], "little")
    packed = np.frombuffer(dropped.to_bytes(size, "little"), np.uint8)
    return np.asarray(np.unpackbits(packed, count=close.shape[1], bitorder="little") == 0)


@np.errstate(all="ignore")
def _edges(boxes: Floats) -> Floats:
    """Rows of left, top, right, bottom and area."""
    centres, sizes = boxes.T[:2], boxes.T[2:]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2, sizes[:1] * sizes[1:]])


@np.errstate(all="ignore")
def _iou(a: Floats, b: Floats) -> Floats:
    wide = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    high = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    both = np.maximum(wide, 0) * np.maximum(high, 0)
    return np.asarray(both / (a[4] + b[4] - both + np.float32(1e-30)))


@np.errstate(all="ignore")
def _apartness(a: Floats, b: Floats) -> Floats:
    """The centres' squared distance, over the squared diagonal of the box that holds both."""
    apart = (a[:2] + a[2:4] - b[:2] - b[2:4]) / 2
    diagonal = np.maximum(a[2:4], b[2:4]) - np.minimum(a[:2], b[:2])
    return np.asarray((apart * apart).sum(0) / ((diagonal * diagonal).sum(0) + np.float32(1e-30)))


def overlap(boxes: Floats, box: Floats) -> Floats:
    """The IoU of each of the (x, y, w, h) boxes with one other."""
    return _iou(_edges(boxes), _edges(np.asarray(box)[None]))
