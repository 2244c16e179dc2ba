"""How many objects a detector's boxes cover, whatever class it gives them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkcl.evaluation.validation import Validation
from darkcl.formats.labels import Labels
from darkcl.vision.nms import overlap
from darkcl.vision.results import Detections

# What Darknet detects with when it measures recall.
LOWEST_OBJECTNESS = 0.001
SUPPRESSION = 0.4


@dataclass
class Coverage:
    pictures: int = 0
    proposals: int = 0
    truths: int = 0
    covered: int = 0
    total_iou: float = 0

    def add(self, proposed: Detections, truth: Labels) -> None:
        best = [float(np.nan_to_num(overlap(proposed.relative, box)).max(initial=0)) for box in truth.boxes]
        self.pictures += 1
        self.proposals += len(proposed)
        self.truths += len(truth)
        self.covered += sum(iou > 0.5 for iou in best)
        self.total_iou += sum(best)

    @property
    def recall(self) -> float:
        return self.covered / max(1, self.truths)

    @property
    def average_iou(self) -> float:
        return self.total_iou / max(1, self.truths)


def measure(run: Validation, classes: int) -> Iterator[Coverage]:
    """The totals so far, after each picture. The model scores only objectness, while the labels have `classes`."""
    truth, coverage = run.annotations(classes), Coverage()
    for sample, proposed in run.detections(LOWEST_OBJECTNESS, SUPPRESSION):
        coverage.add(proposed, truth[sample].boxes)
        yield coverage
