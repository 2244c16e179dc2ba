"""Non-maximum suppression within each class, as Darknet does it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

_FEW_PAIRS = 1500
_BLOCK = 128  # Rows compared at once. Memory stays linear in the number of boxes.
_LATER = ~np.tri(_BLOCK, dtype=bool)


@np.errstate(all="ignore")
def suppress(
    boxes: Floats, scores: Floats, classes: NDArray[np.int64], limit: float, distance_power: float | None = None
) -> NDArray[np.int64]:
    """The indices of the (x, y, w, h) boxes that no better box of their class overlaps by more than `limit`.

    They come best first, and ties keep their order. A limit of 0 keeps every box, as in Darknet.
    """
    order = (-scores).argsort(kind="stable")
    if not limit or len(order) < 2:
        return order
    by_class = order[classes[order].argsort(kind="stable")]
    edges, classes, kept = _edges(boxes[by_class]), classes[by_class], np.empty(len(order), bool)
    # A box competes with the later ones of its class.
    rivals = classes.searchsorted(classes, "right") - np.arange(1, len(order) + 1)
    if rivals.sum() <= _FEW_PAIRS:
        kept[by_class] = _by_pairs(edges, rivals, limit, distance_power)
    else:
        kept[by_class] = _in_blocks(edges, classes, limit, distance_power)
    return order[kept[order]]


def _by_pairs(edges: Floats, rivals: NDArray[np.int64], limit: float, distance_power: float | None) -> Flags:
    """Which boxes survive. For a photo's few candidates the cost is the number of NumPy calls, so this makes few."""
    better = np.arange(len(rivals)).repeat(rivals)
    worse = better + np.arange(1, len(better) + 1) - (rivals.cumsum() - rivals)[better]
    a, b = edges.take(better, axis=1), edges.take(worse, axis=1)
    closeness = _iou(a, b)
    if distance_power is not None and (closeness > limit).any():
        closeness -= _apartness(a, b) ** distance_power
    kept, close = [True] * len(rivals), closeness > limit
    for winner, loser in zip(better[close].tolist(), worse[close].tolist(), strict=True):
        if kept[winner]:
            kept[loser] = False
    return np.array(kept)


def _in_blocks(edges: Floats, classes: NDArray[np.int64], limit: float, distance_power: float | None) -> Flags:
    """Which boxes survive. They come class by class, best first."""
    kept = np.ones(len(classes), bool)
    for start in range(0, len(classes), _BLOCK):
        stop = min(start + _BLOCK, len(classes))
        # The block's survivors so far, and then those of the rest of its last class.
        rivals = start + np.flatnonzero(kept[start : classes.searchsorted(classes[stop - 1], "right")])
        rows, own = int(rivals.searchsorted(stop)), edges.take(rivals, axis=1)
        close = _iou(own[:, :rows, None], own[:, None]) > limit
        close[:, :rows] &= _LATER[:rows, :rows]
        if classes[start] != classes[stop - 1]:
            close &= classes[rivals[:rows], None] == classes[rivals]
        if distance_power is not None and len(pairs := np.flatnonzero(close)):
            better, worse = (own.take(index, axis=1) for index in np.divmod(pairs, len(rivals)))
            close.ravel()[pairs] = _iou(better, worse) - _apartness(better, worse) ** distance_power > limit
        kept[rivals] = _survivors(close)
    return kept


def _survivors(close: Flags) -> Flags:
    """Row i marks the boxes that box i suppresses, if it has itself survived. Each row is used as one integer."""
    bits, dropped = np.packbits(close, axis=1, bitorder="little"), 0
    data, size = bits.tobytes(), bits.shape[1]
    for row in range(len(close)):
        if not dropped >> row & 1:
            dropped |= int.from_bytes(data[row * size : (row + 1) * size], "little")
    packed = np.frombuffer(dropped.to_bytes(size, "little"), np.uint8)
    return np.asarray(np.unpackbits(packed, count=close.shape[1], bitorder="little") == 0)


def _edges(boxes: Floats) -> Floats:
    """Rows of left, top, right, bottom and area."""
    centres, sizes = boxes.T[:2], boxes.T[2:]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2, sizes[:1] * sizes[1:]])


def _iou(a: Floats, b: Floats) -> Floats:
    sides = np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0)
    both = sides[0] * sides[1]
    return np.asarray(both / (a[4] + b[4] - both + np.float32(1e-30)))


def _apartness(a: Floats, b: Floats) -> Floats:
    """The centres' squared distance, over the squared diagonal of the box that holds both."""
    apart = (a[:2] + a[2:4] - b[:2] - b[2:4]) / 2
    diagonal = np.maximum(a[2:4], b[2:4]) - np.minimum(a[:2], b[:2])
    return np.asarray((apart * apart).sum(0) / ((diagonal * diagonal).sum(0) + np.float32(1e-30)))


@np.errstate(all="ignore")
def overlap(boxes: Floats, box: Floats) -> Floats:
    """The IoU of each of the (x, y, w, h) boxes with one other."""
    return _iou(_edges(boxes), _edges(np.asarray(box)[None]))
