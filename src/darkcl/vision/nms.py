"""Non-maximum suppression within each class, as Darknet does it."""

import numpy as np
from numpy.typing import NDArray

from darkcl.vision.box_tree import BoxTree

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

_FEW_PAIRS = 1500  # Up to this many, every pair is listed and compared in one go.
_BLOCK = 128  # Rows compared at once. Memory stays linear in the number of boxes.
_MANY_BOXES = 4096  # A class with more boxes than this is searched through a BoxTree.
_SEARCH_STEP = 256  # Boxes of such a class that are settled at once.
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
    elif rivals.max() < _MANY_BOXES or limit < 0:
        kept[by_class] = _in_blocks(edges, classes, limit, distance_power)
    else:
        _, starts, counts = np.unique(classes, return_index=True, return_counts=True)
        few = (counts <= _MANY_BOXES).repeat(counts)
        kept[by_class[few]] = _in_blocks(edges[:, few], classes[few], limit, distance_power)
        for start, stop in zip(starts[counts > _MANY_BOXES], (starts + counts)[counts > _MANY_BOXES], strict=True):
            kept[by_class[start:stop]] = _by_search(edges[:, start:stop], limit, distance_power)
    return order[kept[order]]


def _by_pairs(edges: Floats, rivals: NDArray[np.int64], limit: float, distance_power: float | None) -> Flags:
    """Which boxes survive. For a photo's few candidates the cost is the number of NumPy calls, so this makes few."""
    better = np.arange(len(rivals)).repeat(rivals)
    worse = better + np.arange(1, len(better) + 1) - (rivals.cumsum() - rivals)[better]
    a, b = edges.take(better, axis=1), edges.take(worse, axis=1)
    closeness = _iou(a, b)
    if distance_power is not None and (closeness > limit).any():
        closeness -= _centre_distance(a, b) ** distance_power
    kept, close = [True] * len(rivals), closeness > limit
    for winner, loser in zip(better[close].tolist(), worse[close].tolist(), strict=True):
        if kept[winner]:
            kept[loser] = False
    return np.array(kept)


def _in_blocks(edges: Floats, classes: NDArray[np.int64], limit: float, distance_power: float | None) -> Flags:
    """Which boxes survive. They must be sorted by class, and then best first."""
    kept = np.ones(len(classes), bool)
    for start in range(0, len(classes), _BLOCK):
        stop = min(start + _BLOCK, len(classes))
        # The boxes still alive in this block, followed by those after it that share its last box's class.
        rivals = start + np.flatnonzero(kept[start : classes.searchsorted(classes[stop - 1], "right")])
        rows, own = int(rivals.searchsorted(stop)), edges.take(rivals, axis=1)
        close = _iou(own[:, :rows, None], own[:, None]) > limit
        close[:, :rows] &= _LATER[:rows, :rows]
        if classes[start] != classes[stop - 1]:
            close &= classes[rivals[:rows], None] == classes[rivals]
        if distance_power is not None and len(pairs := np.flatnonzero(close)):
            better, worse = (own.take(index, axis=1) for index in np.divmod(pairs, len(rivals)))
            close.ravel()[pairs] = _diou(better, worse, distance_power) > limit
        kept[rivals] = _survivors(close)
    return kept


def _by_search(edges: Floats, limit: float, distance_power: float | None) -> Flags:
    """Which boxes of one class survive. Each survivor is compared only with the boxes that are near it."""
    kept = np.ones(edges.shape[1], bool)
    # A box that is empty, infinite or NaN overlaps nothing.
    waiting = np.flatnonzero((edges[2:4] > edges[:2]).all(axis=0) & np.isfinite(edges[4]))
    tree, in_tree = BoxTree(edges[:, waiting]), waiting
    while len(waiting):
        best, waiting = waiting[:_SEARCH_STEP], waiting[_SEARCH_STEP:]
        kept[best] = _in_blocks(edges[:, best], np.zeros_like(best), limit, distance_power)
        winners = edges[:, best[kept[best]]]
        for winner, found in tree.overlapping(winners, limit):
            later = np.flatnonzero(in_tree[found] > best[-1])
            losers = in_tree[found[later]]
            a, b = winners.take(winner[later], axis=1), edges[:, losers]
            closeness = _iou(a, b) if distance_power is None else _diou(a, b, distance_power)
            kept[losers[closeness > limit]] = False
        waiting = waiting[kept[waiting]]
    return kept


def _survivors(close: Flags) -> Flags:
    """Row i marks the boxes that box i suppresses, if it has itself survived. Rows are packed into ints for speed."""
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


def _diou(a: Floats, b: Floats, distance_power: float) -> Floats:
    return np.asarray(_iou(a, b) - _centre_distance(a, b) ** distance_power)


def _centre_distance(a: Floats, b: Floats) -> Floats:
    """The centres' squared distance, over the squared diagonal of the box that holds both."""
    apart = (a[:2] + a[2:4] - b[:2] - b[2:4]) / 2
    diagonal = np.maximum(a[2:4], b[2:4]) - np.minimum(a[:2], b[:2])
    return np.asarray((apart * apart).sum(0) / ((diagonal * diagonal).sum(0) + np.float32(1e-30)))


@np.errstate(all="ignore")
def overlap(boxes: Floats, box: Floats) -> Floats:
    """The IoU of each of the (x, y, w, h) boxes with one other."""
    return _iou(_edges(boxes), _edges(np.asarray(box)[None]))
