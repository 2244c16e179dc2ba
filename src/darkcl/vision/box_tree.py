"""A k-d tree of boxes, which finds the overlapping pairs among very many without comparing them all."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

_FAN_OUT = 4  # Children of a node. A power of two.
_PAIRS_AT_ONCE = 2048  # Bounds the memory of a search, and keeps it in the processor's cache.


class BoxTree:
    """Boxes are given as five rows: left, top, right, bottom and area. None may be empty or NaN."""

    def __init__(self, edges: Floats) -> None:
        size = _FAN_OUT
        while size < edges.shape[1]:
            size *= _FAN_OUT
        padded = np.pad(edges, [(0, 0), (0, size - edges.shape[1])], constant_values=np.nan)
        self._order = _kd_order(padded, edges.shape[1])
        boxes = padded[:, self._order]
        sides = boxes[2:4] - boxes[:2]
        # A node holds its boxes' least left, top and area, and their greatest right, bottom, width, height and slack.
        # The slack is how far rounding has made the area between a box's edges exceed its stated area.
        least = boxes[[0, 1, 4]]
        most = np.concatenate([boxes[2:4], sides, np.maximum(sides[:1] * sides[1:] - boxes[4:], 0)])
        self._levels: list[Floats] = []  # From the root's children down to single boxes, as (parent, 8, child).
        while least.shape[1] > 1:
            least, most = least.reshape(3, -1, _FAN_OUT), most.reshape(5, -1, _FAN_OUT)
            self._levels.insert(0, np.ascontiguousarray(np.concatenate([least, most]).swapaxes(0, 1)))
            least, most = np.fmin.reduce(least, axis=2), np.fmax.reduce(most, axis=2)

    def overlapping(self, queries: Floats, limit: float) -> Iterator[tuple[Indices, Indices]]:
        """Batches of (query, box) indices, which include every pair whose IoU is over the positive `limit`."""
        stack = [(0, np.arange(queries.shape[1]), np.zeros(queries.shape[1], np.intp))]
        while stack:
            depth, query, node = stack.pop()
            if depth == len(self._levels):
                yield query, self._order[node]
                continue
            # Taking whole rows and then transposing is faster than taking columns.
            children = np.ascontiguousarray(self._levels[depth].take(node, axis=0).transpose(1, 2, 0))
            passed = _may_overlap(queries.take(query, axis=1)[:, None], children, limit)
            child, pair = np.divmod(np.flatnonzero(passed), len(node))
            query, node = query[pair], node[pair] * _FAN_OUT + child
            for start in range(0, len(pair), _PAIRS_AT_ONCE):
                stack.append((depth + 1, query[start:][:_PAIRS_AT_ONCE], node[start:][:_PAIRS_AT_ONCE]))


def _kd_order(padded: Floats, count: int) -> Indices:
    """Halve the boxes again and again, by position or by size, whichever varies most in each group.

    After the first `count` boxes comes NaN padding, which sorts last.
    """
    order, size = np.arange(padded.shape[1]), padded.shape[1]
    features = np.concatenate([padded[:2] + padded[2:4], np.log(padded[2:4] - padded[:2])])
    while size > _FAN_OUT:
        groups = order[: -(-count // size) * size].reshape(-1, size)
        values = features.take(groups, axis=1)
        largest = np.fmax.reduce(values, axis=2)
        spread = largest - np.fmin.reduce(values, axis=2)
        spread[:2] /= 4 * np.exp(largest[2:])  # Distance counts relative to the largest box.
        keys = values[spread.argmax(axis=0), np.arange(len(groups))]
        groups[:] = np.take_along_axis(groups, keys.argsort(axis=1), axis=1)
        size //= 2
    return order


def _may_overlap(query: Floats, node: Floats, limit: float) -> NDArray[np.bool_]:
    """NMS's own IoU formula, on the node's most favourable values. Rounding is monotonic, so no pair is missed."""
    sides = np.minimum(np.minimum(query[2:4], node[3:5]) - np.maximum(query[:2], node[:2]), node[5:7])
    np.maximum(sides, 0, out=sides)
    both = sides[0] * sides[1]
    union = query[4] + node[2] - both + np.float32(1e-30)
    # The union is also no smaller than the query, whatever the node's least area. This test allows for rounding.
    covers_enough = both >= limit * (0.999 * query[4] - 2 * node[7])
    return np.asarray(((both / union > limit) | (union <= 0)) & covers_enough)
