"""An object keeps its number while it moves, crosses others, fades, and is briefly lost."""

import numpy as np
import pytest

from darkcl import Detections
from darkcl.vision.tracking import ObjectCounter, Tracker


def frame(*objects):
    """Each object is centre x, centre y, confidence and class. Boxes are 40x80 in a picture of 1000x1000."""
    rows = np.array(objects, np.float32).reshape(-1, 4)
    relative, classes = np.hstack([rows[:, :2], np.tile([40, 80], (len(rows), 1))]) / 1000, rows[:, 3].astype(np.int64)
    return Detections(np.float32(relative), rows[:, 2], classes, [["car", "truck"][i] for i in classes], (1000, 1000))


def ids(frames, indices=None, tracker=None):
    tracker = tracker or Tracker()
    return [tracker.update(*each).track_id.tolist() for each in zip(frames, indices or range(len(frames)), strict=True)]


def test_objects_that_cross_keep_their_numbers():
    frames = [frame((100 + 8 * t, 500, 0.9, 0), (580 - 8 * t, 504, 0.8, 0)) for t in range(60)]
    assert ids(frames) == [[-1, -1]] + [[1, 2]] * 59


@pytest.mark.parametrize(("gap", "number"), [(20, 1), (30, 1), (31, 2)])
def test_a_track_outlives_a_short_gap(gap, number):
    frames = [frame() if 20 <= t < 20 + gap else frame((100 + 5 * t, 500, 0.9, 0)) for t in range(23 + gap)]
    assert ids(frames)[-1] == [number]


def test_motion_is_predicted_over_dropped_frames():
    indices = [*range(15), 25, 26, 40]
    assert ids([frame((100 + 10 * t, 500, 0.9, 0)) for t in indices], indices)[-3:] == [[1]] * 3


def test_doubtful_boxes_carry_a_track_but_start_none_and_are_not_returned():
    path = [(100 + 5 * min(t, 10), 500 + 3 * max(0, t - 10)) for t in range(70)]  # It turns while it is faint.
    frames = [frame((*at, 0.15 if 10 <= t < 69 else 0.9, 0), (800, 100, 0.15, 0)) for t, at in enumerate(path)]
    assert ids(frames) == [[-1]] + [[1]] * 9 + [[]] * 59 + [[1]]


def test_a_faint_object_over_the_threshold_is_confirmed_later():
    assert ids([frame((500, 500, 0.15, 0))] * 8, tracker=Tracker(0.1)) == [[-1]] * 6 + [[1]] * 2


def test_a_box_seen_once_gets_no_number():
    assert ids([frame((500, 500, 0.9, 0)), frame(), frame((500, 500, 0.9, 0))]) == [[-1], [], [-1]]


def test_an_object_whose_class_flickers_is_counted_once():
    frames = [frame((500, 500, 0.9, t % 3 == 0), (500, 500, 0.3, t % 3 != 0)) for t in range(9)]
    frames += [frame((500, 500, 0.9, 0))]
    tracker, counter = Tracker(), ObjectCounter()
    for each in frames:
        counter.add(found := tracker.update(each))
    assert (found.track_id.tolist(), counter.counts()) == ([1], {"car": 1})


def test_boxes_with_no_size_get_no_number():
    found = frame(*[(100 * i, 500, 0.9, 0) for i in range(4)])
    found.relative[:3, 3] = 0, np.nan, np.inf
    with np.errstate(all="ignore"):
        assert ids([found] * 3)[-1] == [-1, -1, -1, 1]
