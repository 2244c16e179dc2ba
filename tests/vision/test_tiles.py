"""Tiles cover the picture, and each object that they show comes out once."""

import numpy as np
import pytest

import darkcl
from darkcl.vision.tiles import OVERLAP, merge, views_of


@pytest.mark.parametrize("picture", [(101, 100), (1000, 100), (7680, 4320), (181, 179), (30, 500)])
def test_tiles_cover_the_picture_and_overlap(picture):
    whole, *tiles = views = views_of(picture, (100, 100))
    assert whole.tolist() == [0, 0, *picture]
    assert {tuple(each[2:] - each[:2]) for each in tiles} == {tuple(np.minimum(picture, 100))}
    for axis in (0, 1):
        starts = np.unique(views[1:, axis])
        assert (starts[0], views[1:, axis + 2].max()) == (0, picture[axis])
        assert np.diff(starts).max(initial=0) <= 100 * (1 - OVERLAP)


def test_a_small_picture_is_one_view_and_too_many_tiles_are_refused():
    assert views_of((80, 100), (100, 100)).tolist() == [[0, 0, 80, 100]]
    with pytest.raises(darkcl.UsageError, match="use larger tiles"):
        views_of((8000, 8000), (1, 1))


def scene(rng, side):
    """Objects that do not touch, from a tenth of a tile to several tiles."""
    objects = []
    for size in np.sort(np.exp(rng.uniform(np.log(20), np.log(500), 150)))[::-1]:
        sides = size * rng.uniform(0.6, 1, 2)
        box = np.r_[(corner := rng.uniform(0, side - sides)), corner + sides]
        if not any((np.maximum(box[:2], each[:2]) < np.minimum(box[2:], each[2:]) + 3).all() for each in objects):
            objects.append(box)
    return np.array(objects)


@pytest.mark.parametrize("seen_in_whole", [0, 120, np.inf], ids=["all", "large ones", "none"])
@pytest.mark.parametrize("seed", range(8))
def test_each_object_comes_out_once(seed, seen_in_whole):
    rng = np.random.default_rng(seed)
    objects, views, boxes, view_of_box = scene(rng, 1200), views_of((1200, 1200), (200, 200)), [], []
    for index, view in enumerate(views):
        parts = np.hstack([np.maximum(objects[:, :2], view[:2]), np.minimum(objects[:, 2:], view[2:])])
        visible = (parts[:, 2:] - parts[:, :2]).min(axis=1) > (3 if index else seen_in_whole)
        boxes += list(parts[visible] + rng.uniform(-1, 1, (visible.sum(), 4)))
        view_of_box += [index] * visible.sum()
    scores, groups = rng.uniform(0.3, 1, len(boxes)).astype(np.float32), np.zeros(len(boxes), np.int64)
    kept, merged = merge(np.array(boxes, np.float32), scores, groups, np.array(view_of_box), views)
    assert len(boxes) > 1.5 * len(objects)
    assert len(kept) == len(objects)
    assert abs(merged[:, None] - objects).max(axis=2).min(axis=0).max() < 5
    assert (np.diff(scores[kept]) <= 0).all()


@pytest.mark.parametrize(
    ("boxes", "groups", "view_of_box", "expected"),
    [
        ([[10, 10, 190, 90], [20, 20, 40, 40]], [0, 0], [0, 1], [0, 1]),  # A small object in front of a large one.
        ([[20, 20, 40, 40], [20, 20, 40, 40]], [0, 1], [0, 1], [0, 1]),  # Another class.
        ([[21, 20, 42, 40], [20, 20, 40, 40]], [0, 0], [0, 1], [1]),  # The tile's box is the more exact.
        ([[10, 10, 190, 90], [10, 10, 90, 90]], [0, 0], [0, 1], [0]),  # A part that stops short of the seam.
        ([[2, 10, 112, 90], [2, 10, 85, 90]], [0, 0], [0, 1], [0]),  # A large object keeps its surer box.
        ([], [], [], []),
    ],
)
def test_which_boxes_are_one_object(boxes, groups, view_of_box, expected):
    boxes, scores = np.array(boxes, np.float32).reshape(-1, 4), np.float32([0.9, 0.8][: len(boxes)])
    kept, _ = merge(boxes, scores, np.int64(groups), np.intp(view_of_box), views_of((200, 100), (100, 100)))
    assert kept.tolist() == expected
