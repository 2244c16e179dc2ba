"""Compare darkcl's tracker with the ByteTrack of the `trackers` package, on the same detections.

    pip install trackers
    python benchmarks/tracking.py [SEQUENCE ...]

A SEQUENCE is a MOTChallenge folder, with det/det.txt and gt/gt.txt. Generated crowds of 100 objects are always run.
"""

import sys
import time
from pathlib import Path

import lap
import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

from darkcl import Detections
from darkcl.vision.tracking import Tracker

SIZE = (1920, 1080)
THRESHOLD = 0.1  # Both trackers are given, and may return, every box over this.


def read_sequence(folder):
    """For each frame: rows of left, top, right, bottom and confidence; and the same with an id, for the truth."""
    found, truth = (np.loadtxt(folder / name, delimiter=",") for name in ("det/det.txt", "gt/gt.txt"))
    truth = truth[truth[:, 6] > 0]
    for rows in (found, truth):
        rows[:, 4:6] += rows[:, 2:4]
    frames = range(1, int(truth[:, 0].max()) + 1)
    return [(found[found[:, 0] == t, 2:7], truth[truth[:, 0] == t][:, [2, 3, 4, 5, 1]]) for t in frames]


def crowd(seed, count=100, frames=300):
    """Objects that wander and pass behind one another, seen by a detector that is noisy, and doubts hidden ones."""
    rng = np.random.default_rng(seed)
    centres, velocities = rng.uniform(100, np.array(SIZE) - 100, (count, 2)), rng.normal(0, 3, (count, 2))
    sizes, sequence = rng.uniform(50, 130, (count, 1)) * [0.45, 1], []
    for _ in range(frames):
        velocities += rng.normal(0, 0.15, (count, 2)) + 0.3 * (centres < 100) - 0.3 * (centres > np.array(SIZE) - 100)
        centres += velocities
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        hidden = np.tril(sv.box_iou_batch(boxes, boxes), -1).max(axis=1)
        confidence = rng.uniform(0.7, 0.95, count) - 1.5 * hidden
        noisy = np.column_stack([boxes + rng.normal(0, 0.04, (count, 4)) * np.tile(sizes, 2), confidence])
        corners = rng.uniform(0, SIZE, (3, 2))
        false = np.column_stack([corners, corners + (40, 90), rng.uniform(0.1, 0.4, 3)])  # noqa: RUF005
        seen = (confidence > THRESHOLD) & (rng.random(count) > 0.03)
        sequence.append((np.vstack([noisy[seen], false]), np.column_stack([boxes, np.arange(count)])))
    return sequence


def ours():
    tracker = Tracker(THRESHOLD)

    def update(rows):
        relative = np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]]) / np.tile(SIZE, 2)
        classes = np.zeros(len(rows), np.int64)
        found = Detections(np.float32(relative), np.float32(rows[:, 4]), classes, ["person"] * len(rows), SIZE)
        start, tracked = time.perf_counter(), tracker.update(found)
        return time.perf_counter() - start, tracked.xyxy, tracked.track_id

    return update


def peer():
    tracker = ByteTrackTracker()

    def update(rows):
        found = sv.Detections(rows[:, :4].copy(), confidence=rows[:, 4].copy(), class_id=np.zeros(len(rows), int))
        start, tracked = time.perf_counter(), tracker.update(found)
        return time.perf_counter() - start, tracked.xyxy, tracked.tracker_id

    return update


def score(update, sequence):
    """IDF1 in percent (Ristani and others, 2016), and the median milliseconds for a frame."""
    matches, total, seconds = [], 0, []
    for rows, truth in sequence:
        spent, boxes, ids = update(rows[np.argsort(-rows[:, 4])])
        boxes, ids = boxes[ids >= 0], ids[ids >= 0]
        i, j = np.nonzero(sv.box_iou_batch(truth[:, :4], boxes) >= 0.5)
        matches += zip(truth[i, 4].astype(int), ids[j], strict=True)
        total += len(truth) + len(ids)
        seconds.append(spent)
    together = np.zeros((np.max(matches) + 1,) * 2)
    np.add.at(together, tuple(np.transpose(matches)), 1)
    return -200 * lap.lapjv(-together)[0] / total, 1e3 * np.median(seconds)


def main():
    sequences = {Path(each).name: read_sequence(Path(each)) for each in sys.argv[1:]}
    for name, sequence in (sequences | {f"crowd {seed}": crowd(seed) for seed in range(3)}).items():
        cells = [
            "{}: IDF1 {:.1f}, {:.2f} ms".format(title, *score(make(), sequence))
            for title, make in (("darkcl", ours), ("ByteTrack", peer))
        ]
        print(" | ".join([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
