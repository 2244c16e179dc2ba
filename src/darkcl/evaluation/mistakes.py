"""Score a model, and find the pictures on which it did worst."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from darkcl.datasets.dataset import Dataset, Sample
from darkcl.evaluation.accuracy import Guess
from darkcl.evaluation.coco_metrics import MOST_DETECTIONS, Matches
from darkcl.evaluation.interface import Scores, score_classifier, score_detector
from darkcl.evaluation.scores import DetectionScores
from darkcl.evaluation.validation import Validation

MOST_PICTURES = 9  # Of each kind of mistake.


class Box(NamedTuple):
    kind: Literal["found", "missed", "false"]
    name: str
    score: float  # A missed box has that of the detection which fell short of the threshold, or -1.
    relative: Sequence[float]  # Centre x, centre y, width and height, as fractions of the picture.


class Mistake(NamedTuple):
    picture: Path
    boxes: Sequence[Box] = ()  # A detector's.
    guess: Guess | None = None  # A classifier's.


@dataclass(frozen=True, eq=False)
class Review:
    """A model's scores, and its worst pictures, worst first."""

    scores: Scores
    misses: Sequence[Mistake] = ()
    false_alarms: Sequence[Mistake] = ()
    wrong_guesses: Sequence[Mistake] = ()
    exif: bool = True
    thumbnails: dict[Path, str | None] = field(default_factory=dict, repr=False)  # Filled by the first report.

    @property
    def figures(self) -> dict[str, float]:
        """The headline scores, by name. The first is the best known."""
        scores = self.scores
        if isinstance(scores, DetectionScores):
            return {"mAP@0.5": scores.map50, "mAP@0.5:0.95": scores.map50_95}
        is_telling = 1 < scores.k < len(scores.names)
        return {"Top 1": scores.top1} | ({f"Top {scores.k}": scores.topk} if is_telling else {})


def review(run: Validation, dataset: Dataset, max_detections: int = MOST_DETECTIONS) -> Review:
    """One pass over a split of `dataset`, with the defaults of `evaluate`."""
    if run.net.model.task == "classify":
        guesses: dict[Sample, Guess] = {}
        accuracy = score_classifier(run, dataset, on_picture=guesses.__setitem__)
        return Review(accuracy, wrong_guesses=surest_wrong_guesses(guesses), exif=run.exif)
    matches: dict[Sample, Matches] = {}
    scores = score_detector(run, dataset, max_detections=max_detections, on_picture=matches.__setitem__)
    return Review(scores, *worst_detections(matches, scores), exif=run.exif)


def surest_wrong_guesses(guesses: Mapping[Sample, Guess]) -> list[Mistake]:
    wrong = (sample for sample, guess in guesses.items() if guess.predicted != guess.labelled)
    worst = heapq.nlargest(2 * MOST_PICTURES, wrong, key=lambda sample: guesses[sample].confidence)
    return [Mistake(sample.picture, guess=guesses[sample]) for sample in worst]


def worst_detections(matches: Mapping[Sample, Matches], scores: DetectionScores) -> tuple[list[Mistake], list[Mistake]]:
    """The pictures with the most missed boxes, and those with the surest false alarm, at the scores' threshold."""
    thresh, misses, alarms = np.float32(scores.thresh), {}, {}
    for sample, each in matches.items():
        if len(missed := each.truth_scores[each.truth_scores <= thresh]):
            misses[sample] = len(missed), -float(missed.min())
        if (surest := each.false_scores.max(initial=0)) > thresh:
            alarms[sample] = float(surest)

    def drawn(samples: Sequence[Sample]) -> list[Mistake]:
        return [Mistake(each.picture, list(_boxes(matches[each], scores.names, thresh))) for each in samples]

    return (
        drawn(heapq.nlargest(MOST_PICTURES, misses, key=misses.__getitem__)),
        drawn(heapq.nlargest(MOST_PICTURES, alarms, key=alarms.__getitem__)),
    )


def _boxes(matches: Matches, names: Sequence[str], thresh: np.float32) -> Iterator[Box]:
    truth, false = matches.truth, matches.false
    for class_id, box, score in zip(truth.class_id, truth.boxes, matches.truth_scores, strict=True):
        yield Box("found" if score > thresh else "missed", names[class_id], float(score), box.tolist())
    for class_id, box, score in zip(false.class_id, false.boxes, matches.false_scores, strict=True):
        if score > thresh:
            yield Box("false", names[class_id], float(score), box.tolist())
