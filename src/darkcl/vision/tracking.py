"""Follow objects from frame to frame, by ByteTrack's method (Zhang and others, ECCV 2022).

A Kalman filter predicts each track's box. Confident detections are matched to the tracks first. Doubtful ones then
get the tracks that are left, which carries a track through a partial occlusion, but they never start one.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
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
# The least IoU for a match: of a confident box, of a doubtful one, with an unconfirmed track, and across classes.
_CONFIDENT_IOU, _DOUBTFUL_IOU, _UNCONFIRMED_IOU, _OTHER_CLASS_IOU = 0.2, 0.5, 0.3, 0.7

# The filter follows centre x, centre y, width / height, and height. Each standard deviation is the first row times the
# box's height, plus the second row.
_POSITION_NOISE = np.array([[1 / 20, 1 / 20, 0, 1 / 20], [0, 0, 1e-2, 0]])
_VELOCITY_NOISE = np.array([[1 / 160, 1 / 160, 0, 1 / 160], [0, 0, 1e-5, 0]])
_MEASUREMENT_NOISE = np.array([[1 / 20, 1 / 20, 0, 1 / 20], [0, 0, 1e-1, 0]])


def _variances(noise: Floats, heights: Floats, factor: float = 1) -> Floats:
    return np.square(factor * noise[0] * heights[:, None] + noise[1])


class _KalmanFilters:
    """Constant-velocity filters for all tracks. The four coordinates are independent, so no matrix is inverted."""

    def __init__(self) -> None:
        # Position, velocity, the position's variance, the covariance, the velocity's variance; by track and coordinate.
        self._state = np.zeros((5, 0, 4))

    def boxes(self) -> Floats:
        """Rows of left, top, right and bottom."""
        x, y, aspect, height = self._state[0].T
        half_width, half_height = aspect * height / 2, height / 2
        return np.stack([x - half_width, y - half_height, x + half_width, y + half_height])

    def predict(self, frames: int, lost: NDArray[np.bool_]) -> None:
        position, velocity, position_variance, covariance, velocity_variance = self._state
        velocity[lost, 3] = 0  # An unseen box must not shrink to nothing.
        heights = position[:, 3]
        position_variance += frames * (
            2 * covariance + frames * velocity_variance + _variances(_POSITION_NOISE, heights)
        )
        covariance += frames * velocity_variance
        velocity_variance += frames * _variances(_VELOCITY_NOISE, heights)
        position += frames * velocity

    def correct(self, tracks: Indices, measured: Floats) -> None:
        state = self._state[:, tracks]
        position, _, position_variance, covariance, _ = state
        gains = state[2:4] / (position_variance + _variances(_MEASUREMENT_NOISE, position[:, 3]))
        state[4] -= gains[1] * covariance
        state[:2] += gains * (measured - position)
        state[2:4] *= 1 - gains[0]
        self._state[:, tracks] = state

    def keep_and_add(self, kept: NDArray[np.bool_], measured: Floats) -> None:
        new = np.zeros((5, *measured.shape))
        new[0] = measured
        new[2], new[4] = _variances(_POSITION_NOISE, measured[:, 3], 2), _variances(_VELOCITY_NOISE, measured[:, 3], 10)
        self._state = np.concatenate([self._state[:, kept], new], axis=1)


class Tracker:
    """Give it each frame's detections in order. A track is confirmed, and numbered from 1, at its second sighting."""

    def __init__(self, threshold: float = _CONFIDENT) -> None:
        """Only detections over `threshold` start a track, or are returned."""
        require("lap", "tracking", "darkcl[video]")
        self._threshold, self._filters = threshold, _KalmanFilters()
        self._ids, self._classes, self._misses = np.zeros((3, 0), np.int64)  # By track. Unconfirmed ones have id -1.
        self._last_id, self._last_index = 0, -1

    def update(self, found: Detections, index: int | None = None) -> Detections:
        """`found` with its `track_id`. `index` is the frame's place in the video; a gap means dropped frames."""
        index = self._last_index + 1 if index is None else index
        self._filters.predict(max(1, index - self._last_index), self._misses > 0)
        self._last_index = index
        # Darknet lists a box once for each of its likely classes. It is one object, of the best of them.
        keys = np.ascontiguousarray(found.relative, np.float32).view("V16").ravel()
        _, firsts, box_of_entry = np.unique(keys, return_index=True, return_inverse=True)
        ids = self._follow(found.xyxy[firsts].astype(np.float64), found.confidence[firsts], found.class_id[firsts])
        tracked, shown = replace(found, track_id=ids[box_of_entry]), found.confidence > self._threshold
        return tracked if shown.all() else tracked[shown]

    @np.errstate(all="ignore")
    def _follow(
        self, corners: Floats, confidence: NDArray[np.float32], classes: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Each box's track id."""
        sizes = corners[:, 2:] - corners[:, :2]
        measured = np.column_stack([corners[:, :2] + sizes / 2, sizes[:, 0] / sizes[:, 1], sizes[:, 1]])
        usable = np.isfinite(measured).all(axis=1) & (sizes > 0).all(axis=1)
        confident = usable & (confidence > max(self._threshold, _CONFIDENT))
        tracks, boxes = self._associate(corners, confidence, classes, usable, confident)

        self._filters.correct(tracks, measured[boxes])
        self._misses += 1
        self._misses[tracks], self._classes[tracks] = 0, classes[boxes]
        confirmed_now = tracks[self._ids[tracks] < 0]
        self._ids[confirmed_now] = self._last_id + 1 + np.arange(len(confirmed_now))
        self._last_id += len(confirmed_now)
        ids = np.full(len(corners), -1)
        ids[boxes] = self._ids[tracks]

        kept = self._misses <= np.where(self._ids < 0, 0, _FRAMES_KEPT)
        new = np.flatnonzero(usable & (confidence > self._threshold) & (ids < 0))
        if len(new) or not kept.all():
            self._filters.keep_and_add(kept, measured[new])
            self._ids = np.concatenate([self._ids[kept], np.full(len(new), -1)])
            self._classes = np.concatenate([self._classes[kept], classes[new]])
            self._misses = np.concatenate([self._misses[kept], np.zeros(len(new), np.int64)])
        return ids

    def _associate(
        self,
        corners: Floats,
        confidence: NDArray[np.float32],
        classes: NDArray[np.int64],
        usable: NDArray[np.bool_],
        confident: NDArray[np.bool_],
    ) -> tuple[Indices, Indices]:
        """The tracks that were matched, and the box of each."""
        track, box, iou = _overlapping_pairs(self._filters.boxes(), corners.T)
        possible = usable[box] & ((self._classes[track] == classes[box]) | (iou >= _OTHER_CLASS_IOU))
        confirmed = self._ids[track] >= 0
        rounds = (
            (confirmed & confident[box], _CONFIDENT_IOU),
            (confirmed & ~confident[box] & (self._misses[track] == 0), _DOUBTFUL_IOU),
            (~confirmed & (confidence[box] > self._threshold), _UNCONFIRMED_IOU),
        )
        box_of_track, box_is_free = np.full(len(self._ids), -1), np.ones(len(corners), bool)
        for eligible, least in rounds:
            pairs = np.flatnonzero(possible & eligible & (iou > least) & (box_of_track[track] < 0) & box_is_free[box])
            if len(pairs):
                gains = (iou[pairs] - least) * confidence[box[pairs]]
                pairs = pairs[_best_assignment(track[pairs], box[pairs], gains)]
                box_of_track[track[pairs]], box_is_free[box[pairs]] = box[pairs], False
        matched = np.flatnonzero(box_of_track >= 0)
        return matched, box_of_track[matched]


def _overlapping_pairs(a: Floats, b: Floats) -> tuple[Indices, Indices, Floats]:
    """Each box of `a` and box of `b` that overlap, and their IoU. Both have rows of left, top, right and bottom."""
    touching = (a[0, :, None] < b[2]) & (b[0] < a[2, :, None]) & (a[1, :, None] < b[3]) & (b[1] < a[3, :, None])
    i, j = np.divmod(np.flatnonzero(touching), max(1, b.shape[1]))
    a, b = a[:, i], b[:, j]
    both = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).prod(axis=0)
    return i, j, both / ((a[2:] - a[:2]).prod(axis=0) + (b[2:] - b[:2]).prod(axis=0) - both)


def _best_assignment(rows: Indices, columns: Indices, gains: Floats) -> NDArray[np.bool_]:
    """Which pairs to take for the largest total gain, with no row or column used twice."""
    taken = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if not taken.all():  # Most pairs have no rival, and need no solver.
        import lap  # type: ignore[import-untyped]

        contested = ~taken
        row, column = (np.unique(each[contested], return_inverse=True)[1] for each in (rows, columns))
        costs = np.zeros((max(row.max(), column.max()) + 1,) * 2)
        costs[row, column] = -gains[contested]
        taken[contested] = lap.lapjv(costs)[1][row] == column
    return taken


class ObjectCounter:
    """Counts a video's objects by class. An object's class is the one that it was most often found as."""

    def __init__(self) -> None:
        self._sightings: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def add(self, found: Detections) -> None:
        ids: Sequence[int] = [] if found.track_id is None else found.track_id.tolist()
        for track_id, name in zip(ids, found.names, strict=False):
            if track_id >= 0:
                self._sightings[track_id][name] += 1

    def counts(self) -> dict[str, int]:
        """The commonest class comes first."""
        return dict(Counter(names.most_common(1)[0][0] for names in self._sightings.values()).most_common())
