"""Mean average precision, as AlexeyAB's Darknet computes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darkcl.evaluation.charts import Curve
from darkcl.evaluation.validation import Validation
from darkcl.formats.labels import NO_LABELS, Labels
from darkcl.vision.nms import overlap
from darkcl.vision.results import Detections

# What Darknet detects with when it measures mAP.
LOWEST_SCORE = 0.005
SUPPRESSION = 0.45

# What is kept of a detection. A true positive has its IoU with the labelled box, and a false one has 0.
_ENTRY = np.dtype([("score", "<f4"), ("class_id", "<i4"), ("iou", "<f4")])


@dataclass(frozen=True)
class Counts:
    """The detections that score above one threshold."""

    true_positives: int
    false_positives: int
    truths: int
    total_iou: float

    @property
    def false_negatives(self) -> int:
        return self.truths - self.true_positives

    @property
    def precision(self) -> float:
        return self.true_positives / max(1, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return self.true_positives / max(1, self.truths)

    @property
    def f1(self) -> float:
        return 2 * self.true_positives / max(1, self.true_positives + self.false_positives + self.truths)

    @property
    def average_iou(self) -> float:
        """A false positive counts as 0."""
        return self.total_iou / max(1, self.true_positives + self.false_positives)


@dataclass(frozen=True, eq=False)
class ClassScore:
    average_precision: float
    counts: Counts
    recall: NDArray[np.float64]
    """The curve: recall after each true positive, and the best precision at that recall or more."""
    precision: NDArray[np.float64]


@dataclass(frozen=True)
class Score:
    classes: list[ClassScore]
    counts: Counts
    detections: int

    @property
    def mean_average_precision(self) -> float:
        """A class with no ground truth counts as 0."""
        return sum(each.average_precision for each in self.classes) / len(self.classes)

    def curves(self, names: Sequence[str]) -> Iterator[Curve]:
        """Precision against recall, for each class that has a labelled box."""
        for each, name in zip(self.classes, names, strict=True):
            if each.counts.truths:
                recall = np.hstack([0, each.recall, each.recall.max(initial=0)])
                precision = np.hstack([each.precision.max(initial=0), each.precision, 0])
                yield Curve(name, each.counts.truths, each.average_precision, recall, precision)


def measure(run: Validation, iou_thresh: float = 0.5, thresh: float = 0.25, points: int = 0) -> Score:
    """What `detector map` prints. `thresh` and `points` are those of `Tally.score`."""
    classes = len(run.net.names)
    truth, tally = run.annotations(classes), Tally(classes, iou_thresh)
    for sample, found in run.detections(LOWEST_SCORE, SUPPRESSION):
        tally.add(found, truth[sample].boxes, truth[sample].difficult)
    return tally.score(thresh, points)


class Tally:
    """Takes one picture at a time, and keeps 12 bytes for each detection."""

    def __init__(self, classes: int, iou_thresh: float = 0.5) -> None:
        self._iou_thresh = iou_thresh
        self._truths = np.zeros(classes, np.int64)
        self._entries = bytearray()

    def add(self, found: Detections, truth: Labels, difficult: Labels = NO_LABELS) -> None:
        np.add.at(self._truths, truth.class_id, 1)
        nearest, iou = self._nearest(found, truth)
        entries = np.zeros(len(found), _ENTRY)
        entries["score"], entries["class_id"] = found.confidence, found.class_id
        # Detections come best first. A later one of the same box is false, even if another box is free.
        matched = np.flatnonzero(iou)
        firsts = matched[np.unique(nearest[matched], return_index=True)[1]]
        entries["iou"][firsts] = iou[firsts]
        excused = (iou == 0) & (self._nearest(found, difficult)[1] > 0)
        self._entries += entries[~excused].tobytes()

    def _nearest(self, found: Detections, truth: Labels) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """For each detection: the box of its class that it overlaps most, and that IoU, or 0 if it is too small."""
        nearest, best = np.zeros(len(found), np.int64), np.zeros(len(found), np.float32)
        for index, (class_id, box) in enumerate(zip(truth.class_id, truth.boxes, strict=True)):
            rivals = np.flatnonzero(found.class_id == class_id)
            iou = overlap(found.relative[rivals], box)
            better = (iou > self._iou_thresh) & (iou > best[rivals])
            nearest[rivals[better]], best[rivals[better]] = index, iou[better]
        return nearest, best

    def score(self, thresh: float = 0.25, points: int = 0) -> Score:
        """`thresh` affects only the counts. AP is the area under the curve, or its mean at `points` recalls."""
        entries = np.frombuffer(self._entries, _ENTRY)
        entries = entries[np.lexsort((-entries["score"], entries["class_id"]))]
        by_class = np.split(entries, np.searchsorted(entries["class_id"], np.arange(1, len(self._truths))))
        classes = [
            _class_score(own, truths, thresh, points)
            for own, truths in zip(by_class, self._truths.tolist(), strict=True)
        ]
        return Score(classes, _counts(entries, int(self._truths.sum()), thresh), len(entries))


def _counts(entries: NDArray[np.void], truths: int, thresh: float) -> Counts:
    iou = entries["iou"][entries["score"] > thresh]
    hits = int(np.count_nonzero(iou))
    return Counts(hits, len(iou) - hits, truths, float(iou.sum(dtype=np.float64)))


def _class_score(entries: NDArray[np.void], truths: int, thresh: float, points: int) -> ClassScore:
    ranks = 1 + np.flatnonzero(entries["iou"])
    hits = 1.0 + np.arange(len(ranks), dtype=np.float64)
    recall = hits / max(1, truths)
    precision = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    if points:
        reached = np.searchsorted(recall, np.arange(points) / (points - 1))
        average = np.append(precision, 0)[reached].mean()
    else:
        average = precision.sum() / max(1, truths)
    return ClassScore(float(average), _counts(entries, truths, thresh), recall, precision)
