"""Follow objects from frame to frame, by ByteTrack's method (Zhang and others, ECCV 2022).

A Kalman filter predicts each track's box. Confident detections are matched to the tracks first. Doubtful ones then
get the tracks that are left, which carries a track through a partial occlusion, but they never start one.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darkcl.extras import require
from darkcl.vision.results import Detections

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

LOWEST_CONFIDENCE = 0.1  # Detect down to this, so that the tracker gets the doubtful boxes too.

_CONFIDENT = 0.25
_FRAMES_KEPT = 30  # A track ends when this many frames that were looked at did not have it.
_EVIDENCE = 1.0  # A track is confirmed once its confidences, in consecutive frames, add up to more than this.
_OTHER_CLASS_IOU = 0.7  # A box of another class must overlap a track this much to match it.
# The stages of matching: confident boxes, doubtful boxes, and unconfirmed tracks. Each stage's gains are so much
# smaller than those before it that one assignment solves the three in turn.
_LEAST_IOU, _STAGE_WEIGHT = np.array([0.25, 0.5, 0.3]), np.array([1, 1e-4, 1e-8])

# The Kalman filter's variances, in units of the box's size. All sides of a box then share one 2x2 covariance.
_POSITION_NOISE, _VELOCITY_NOISE, _MEASUREMENT_NOISE = (1 / 20) ** 2, (1 / 160) ** 2, (1 / 20) ** 2

# All tracks are one array with a column for each, since the time goes on the number of NumPy calls. Its rows are the
# box (left, top, right, bottom), the sides' velocities, the covariance (position, cross term, velocity), the id, the
# class, the frames missed in a row, and the sum of the confidences.
_BOX, _VELOCITY, _COVARIANCE = slice(0, 4), slice(4, 8), slice(8, 11)
_ID, _CLASS, _MISSES, _SUM = range(11, 15)
_NEW_TRACK = np.array([*[0] * 8, 4 * _POSITION_NOISE, 0, 100 * _VELOCITY_NOISE, -1, 0, 0, 0])[:, None]
_TO_SIDES = np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])


class Tracker:
    """Give it each frame's detections in order. Tracks are numbered from 1 as they are confirmed."""

    def __init__(self, threshold: float = _CONFIDENT) -> None:
        """Only detections over `threshold` start a track, or are returned."""
        require("lap", "tracking", "darkcl[video]")
        self._threshold, self._tracks = threshold, _NEW_TRACK[:, :0].copy()
        self._last_id, self._last_index = 0, -1

    def update(self, found: Detections, index: int | None = None) -> Detections:
        """`found` with its `track_id`. `index` is the frame's place in the video; a gap means dropped frames."""
        index = self._last_index + 1 if index is None else index
        _predict(self._tracks, max(1, index - self._last_index))
        self._last_index = index
        if len(set(found.relative[:, 0].tolist())) == len(found):
            ids = self._follow(found.relative, found.confidence, found.class_id)
        else:  # Darknet lists a box once for each of its likely classes. It is one object, of the best of them.
            keys = np.ascontiguousarray(found.relative, np.float32).view("V16").ravel()
            _, firsts, box_of_entry = np.unique(keys, return_index=True, return_inverse=True)
            ids = self._follow(found.relative[firsts], found.confidence[firsts], found.class_id[firsts])[box_of_entry]
        tracked, shown = replace(found, track_id=ids), found.confidence > self._threshold
        return tracked if shown.all() else tracked[shown]

    @np.errstate(all="ignore")
    def _follow(
        self, relative: NDArray[np.float32], confidence: NDArray[np.float32], classes: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Each box's track id, or -1."""
        boxes, tracks = _TO_SIDES @ relative.T, self._tracks
        track, box = self._associate(boxes, confidence, classes)
        matched = tracks.take(track, axis=1)
        _correct(matched, boxes.take(box, axis=1))
        matched[_CLASS], matched[_MISSES] = classes[box], 0
        matched[_SUM] += confidence[box]
        (confirmed_now,) = ((matched[_ID] < 0) & (matched[_SUM] > _EVIDENCE)).nonzero()
        if len(confirmed_now):
            matched[_ID, confirmed_now] = self._last_id + 1 + np.arange(len(confirmed_now))
            self._last_id += len(confirmed_now)
        ids = np.full(len(classes), -1)
        ids[box] = matched[_ID]

        tracks[_MISSES] += 1
        is_lost, is_new = (tracks[_ID] >= 0) & (tracks[_MISSES] <= _FRAMES_KEPT), confidence > self._threshold
        is_lost[track], is_new[box] = False, False
        lost, new = tracks.compress(is_lost, axis=1), _NEW_TRACK.repeat(np.count_nonzero(is_new), axis=1)
        lost[4:6] = lost[6:8] = (lost[4:6] + lost[6:8]) / 2  # An unseen box keeps its size.
        new[_BOX], new[_CLASS], new[_SUM] = boxes.compress(is_new, axis=1), classes[is_new], confidence[is_new]
        self._tracks = np.concatenate([matched, lost, new], axis=1)
        return ids

    def _associate(
        self, boxes: Floats, confidence: NDArray[np.float32], classes: NDArray[np.int64]
    ) -> tuple[Indices, Indices]:
        """The tracks that were matched, and the box of each."""
        track, box, iou = _overlapping_pairs(self._tracks[_BOX], boxes)
        (ids, track_classes, misses), confidence = self._tracks[_ID:_SUM].take(track, axis=1), confidence[box]
        stage = np.where(ids < 0, 2, confidence <= max(self._threshold, _CONFIDENT))
        gains = (iou - _LEAST_IOU[stage]) * _STAGE_WEIGHT[stage] * confidence
        possible = (gains > 0) & ((track_classes == classes[box]) | (iou >= _OTHER_CLASS_IOU))
        possible &= (stage != 1) | (misses == 0)  # A doubtful box cannot bring a lost track back.
        track, box = track[possible], box[possible]
        taken = _best_assignment(track, box, gains[possible])
        return track[taken], box[taken]


def _predict(tracks: Floats, frames: int) -> None:
    pp, pv, vv = tracks[_COVARIANCE]
    step = frames * vv
    pp += frames * (2 * pv + step + _POSITION_NOISE)
    pv += step
    vv += frames * _VELOCITY_NOISE
    tracks[_BOX] += frames * tracks[_VELOCITY]


def _correct(tracks: Floats, measured: Floats) -> None:
    covariance, error = tracks[_COVARIANCE], measured - tracks[_BOX]
    position_gain, velocity_gain = covariance[:2] / (covariance[0] + _MEASUREMENT_NOISE)
    tracks[_BOX] += position_gain * error
    tracks[_VELOCITY] += velocity_gain * error
    covariance[2] -= velocity_gain * covariance[1]
    covariance[:2] *= 1 - position_gain


def _overlapping_pairs(a: Floats, b: Floats) -> tuple[Indices, Indices, Floats]:
    """Pairs of a box of `a` and a box of `b`, among them all that overlap, and the IoU of each pair."""
    order = b[0].argsort()
    lefts, reach = b[0][order], np.fmax.accumulate(b[2][order])
    first = reach.searchsorted(a[0])  # Every box before this one ends to the left of the box of `a`.
    counts = np.maximum(lefts.searchsorted(a[2]) - first, 0)
    i = np.arange(len(counts)).repeat(counts)
    j = order[np.arange(len(i)) + (first + counts - counts.cumsum())[i]]
    near = (a[1][i] < b[3][j]) & (b[1][j] < a[3][i])
    i, j = i[near], j[near]
    a, b = a.take(i, axis=1), b.take(j, axis=1)
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    both, a, b = shared[0] * shared[1], a[2:] - a[:2], b[2:] - b[:2]
    return i, j, both / (a[0] * a[1] + b[0] * b[1] - both)


def _best_assignment(rows: Indices, columns: Indices, gains: Floats) -> NDArray[np.bool_]:
    """Which pairs to take for the largest total gain, with no row or column used twice."""
    taken: NDArray[np.bool_] = np.bincount(rows)[rows] + np.bincount(columns)[columns] == 2
    (contested,) = (~taken).nonzero()
    if len(contested):  # Most pairs have no rival, and need no solver.
        import lap  # type: ignore[import-untyped]

        row, column = _renumbered(rows[contested]), _renumbered(columns[contested])
        costs = np.zeros((1 + max(row + column),) * 2)
        costs[row, column] = -gains[contested]
        taken[contested] = lap.lapjv(costs, return_cost=False)[0][row] == column
    return taken


def _renumbered(values: Indices) -> list[int]:
    """From 0, with no gaps."""
    numbers: dict[int, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values.tolist()]


class ObjectCounter:
    """Counts a video's objects by class. An object's class is the one that it was most often found as."""

    def __init__(self) -> None:
        self._sightings: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def add(self, found: Detections) -> None:
        ids: list[int] = [] if found.track_id is None else found.track_id.tolist()
        for track_id, name in zip(ids, found.names, strict=False):
            if track_id >= 0:
                self._sightings[track_id][name] += 1

    def counts(self) -> dict[str, int]:
        """The commonest class comes first."""
        return dict(Counter(names.most_common(1)[0][0] for names in self._sightings.values()).most_common())
