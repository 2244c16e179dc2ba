"""Cut a large picture into overlapping tiles, and merge the boxes that are found in them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import UsageError
from darkcl.vision.geometry import Size

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

MOST_TILES = 16384
OVERLAP = 0.2  # Neighbouring tiles share at least this much of a side.

_NEAR_EDGE = 0.01  # Of a tile's side. A box that ends this close to a seam may have been cut by it.
_SAME_OBJECT_IOU = 0.5
_MOSTLY_SEEN = 0.8
_SMALL = 0.5  # Of a tile's side.
_PAIRS_AT_ONCE = 1 << 18


def views_of(picture: Size, tile: Size) -> NDArray[np.int64]:
    """A row of left, top, right and bottom for the whole picture, then one for each tile if it needs several."""
    sides = np.minimum(tile, picture)
    counts = np.ceil((np.array(picture) - sides) / np.maximum(1, np.floor(sides * (1 - OVERLAP)))).astype(int) + 1
    if counts.prod() > MOST_TILES:
        raise UsageError(
            f"a {picture[0]}x{picture[1]} picture needs {counts.prod()} tiles of {tile[0]}x{tile[1]}, "
            f"and the limit is {MOST_TILES}; use larger tiles"
        )
    lefts, tops = (np.linspace(0, picture[axis] - sides[axis], counts[axis]).round().astype(int) for axis in (0, 1))
    corners = np.stack(np.meshgrid(lefts, tops), axis=2).reshape(-1, 2)
    tiles = np.hstack([corners, corners + sides])
    return tiles if len(tiles) == 1 else np.vstack([[0, 0, *picture], tiles])


@np.errstate(all="ignore")
def merge(
    boxes: Floats, scores: Floats, groups: NDArray[np.int64], view_of_box: Indices, views: NDArray[np.int64]
) -> tuple[Indices, Floats]:
    """The indices of the boxes to keep, best first, and their corners. Only boxes of one group are merged.

    Boxes are left, top, right and bottom in the picture, and have been suppressed within their own view. Of the boxes
    of one object, an uncut one is kept, from a tile if it is small. If seams cut them all, their union is kept.
    """
    seen = views[view_of_box].astype(np.float32)
    is_cut, is_redundant = _cut_by_seams(boxes, seen, views)
    candidates = np.flatnonzero(~is_redundant & np.isfinite(boxes).all(axis=1))
    pairs = [np.zeros((2, 0), np.intp)]
    for pair in _neighbours(boxes[candidates], groups[candidates]):
        pair = candidates[pair]
        pair = pair[:, view_of_box[pair[0]] != view_of_box[pair[1]]]
        # Two views can agree only about the region that both see.
        shared = _intersection(*seen[pair])
        clipped = _intersection(boxes[pair], shared)
        both, areas = _area(_intersection(*clipped)), _area(clipped)
        same = both > _SAME_OBJECT_IOU * (areas.sum(axis=0) - both)
        # If much of one box lies outside the other's view, the other is a part, even if it stops short of the seam.
        outside = areas < _MOSTLY_SEEN * _area(_intersection(boxes[pair], views[0].astype(np.float32)))
        is_cut[pair[::-1][outside & same]] = True
        pairs.append(pair[:, same])
    # A tile places a small object more exactly. The whole picture shows a large one as well, so the score decides.
    is_small = (boxes[:, 2:] - boxes[:, :2] < _SMALL * (views[-1, 2:] - views[-1, :2])).all(axis=1)
    rank = np.lexsort((-scores, (view_of_box == 0) & is_small, is_cut)).argsort()
    leaders = _leaders(np.hstack(pairs), rank, is_cut)
    merged, joined = boxes.copy(), is_cut[leaders]
    np.minimum.at(merged[:, :2], leaders[joined], boxes[joined, :2])
    np.maximum.at(merged[:, 2:], leaders[joined], boxes[joined, 2:])
    kept = candidates[leaders[candidates] == candidates]
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    return kept, merged[kept]


def _cut_by_seams(boxes: Floats, seen: Floats, views: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which boxes touch a seam, and which of those lie wholly in the overlap, where the next tile sees more."""
    sides, is_seam = np.tile(seen[:, 2:] - seen[:, :2], 2), seen != views[0]
    inward = np.array([1, 1, -1, -1], np.float32)
    near_side, far_side = (boxes - seen) * inward, (boxes[:, [2, 3, 0, 1]] - seen) * inward
    touches = is_seam & (near_side < _NEAR_EDGE * sides)
    return touches.any(axis=1), (touches & (far_side < (OVERLAP - 2 * _NEAR_EDGE) * sides)).any(axis=1)


def _neighbours(boxes: Floats, groups: NDArray[np.int64]) -> Iterator[Indices]:
    """Arrays of (2, pairs) that together hold each pair of overlapping boxes of one group once."""
    # Sorted by group and left side, a box can overlap only the run of later ones that start before it ends.
    lefts, rights = (boxes[:, side].clip(-(1 << 28), 1 << 28) + groups * float(1 << 30) for side in (0, 2))
    order = lefts.argsort()
    counts = (lefts[order].searchsorted(rights[order]) - np.arange(1, len(order) + 1)).clip(0)
    for run in np.array_split(np.arange(len(order)), 1 + counts.sum() // _PAIRS_AT_ONCE):
        first = run.repeat(counts[run])
        second = first + np.arange(1, len(first) + 1) - (counts[run].cumsum() - counts[run]).repeat(counts[run])
        pair = order[np.stack([first, second])]
        yield pair[:, boxes[pair, 1].max(axis=0) < boxes[pair, 3].min(axis=0)]


def _leaders(pairs: Indices, rank: Indices, is_cut: NDArray[np.bool_]) -> Indices:
    """For each box, the one that stands for its object. `pairs` show one object, and a lower rank is better."""
    leaders = list(range(len(rank)))

    def leader(box: int) -> int:
        while leaders[box] != box:
            box = leaders[box]
        return box

    better, worse = np.where(rank[pairs[0]] < rank[pairs[1]], pairs, pairs[::-1])
    order = np.lexsort((rank[better], rank[worse]))
    for a, b in zip(better[order].tolist(), worse[order].tolist(), strict=True):
        if is_cut[b]:  # Pieces chain together, but never join two uncut boxes.
            a, b = sorted((leader(a), leader(b)), key=rank.item)
            leaders[b] = a if is_cut[b] else b
        elif leaders[a] == a and leaders[b] == b:  # As in NMS, a dropped box drops no other.
            leaders[b] = a
    return np.array([leader(box) for box in range(len(rank))], np.intp)


def _intersection(a: Floats, b: Floats) -> Floats:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], axis=-1)


def _area(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))
