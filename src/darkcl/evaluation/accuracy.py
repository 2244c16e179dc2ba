"""A classifier's top-1 and top-k accuracy. A picture's class is the label in its path."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from darkcl.datasets.dataset import Sample
from darkcl.evaluation.scores import ClassificationScores, ClassScores, by_name, rates
from darkcl.evaluation.validation import Validation
from darkcl.inference.classification import ClassificationJob
from darkcl.vision.images import Picture, Pixels, centre_square
from darkcl.vision.results import Classification


class Ranked(NamedTuple):
    sample: Sample
    class_id: int  # The labelled one.
    best: Classification


class Guess(NamedTuple):
    """A picture's labelled class, and the one that the model finds likeliest."""

    labelled: int
    predicted: int
    confidence: float


class _CropFirst(ClassificationJob):
    def read(self, picture: Picture) -> Pixels:
        return centre_square(super().read(picture))


def rank_classes(run: Validation, labels: Sequence[str], top: int, crop_first: bool = False) -> Iterator[Ranked]:
    """Each picture's `top` likeliest classes. `crop_first` crops before resizing, as pjreddie's fork does."""
    return rank_labelled(run, run.dataset.classes(run.samples, labels, run.report), top, crop_first)


def rank_labelled(run: Validation, truth: dict[Sample, int], top: int, crop_first: bool = False) -> Iterator[Ranked]:

    def make_job(**options: Any) -> ClassificationJob:
        job = run.net.classification(top, letterbox=run.letterbox, **options)
        return _CropFirst(**vars(job)) if crop_first and not run.letterbox else job

    return (Ranked(sample, truth[sample], best) for sample, best in run.results(make_job, list(truth)))


class AccuracyTally:
    def __init__(self, names: Sequence[str], k: int) -> None:
        self._names, self.k = names, k
        self._pairs: list[tuple[int, int]] = []
        self._first = self._among_k = 0

    def add(self, labelled: int, ranking: Sequence[int]) -> None:
        self._pairs.append((labelled, ranking[0]))
        self._first += labelled == ranking[0]
        self._among_k += labelled in ranking[: self.k]

    @property
    def top1(self) -> float:
        return self._first / max(1, len(self._pairs))

    @property
    def topk(self) -> float:
        return self._among_k / max(1, len(self._pairs))

    def scores(self) -> ClassificationScores:
        count, (labelled, predicted) = len(self._names), np.array(self._pairs, np.int64).reshape(-1, 2).T
        confusion = np.zeros((count, count), np.int64)
        np.add.at(confusion, (labelled, predicted), 1)
        pictures = np.bincount(labelled, minlength=count)
        figures = np.transpose(rates(confusion.diagonal(), np.bincount(predicted, minlength=count), pictures)).tolist()
        classes = [ClassScores(i, own, *figures[i]) for i, own in enumerate(pictures.tolist()) if own]
        per_class, names = by_name(classes, self._names), list(self._names)
        return ClassificationScores(self.top1, self.topk, self.k, per_class, confusion, names, len(self._pairs))
