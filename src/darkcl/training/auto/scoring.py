"""Score a run's weights on its validation pictures, as `evaluate` would."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from darkcl.datasets.dataset import Sample
from darkcl.device.device import Device
from darkcl.errors import DarkclWarning
from darkcl.evaluation.mistakes import Review, review
from darkcl.evaluation.scores import DetectionScores
from darkcl.evaluation.validation import Validation
from darkcl.formats.labels import Problem
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.inference.predictor import Predictor
from darkcl.inference.runner import Runner
from darkcl.ranks.group import ProcessGroup
from darkcl.training.auto.examples import Examples


class Scored(NamedTuple):
    weights: bytes
    model: DarknetModel
    review: Review  # Only rank 0's is whole.

    @property
    def seen(self) -> int:
        assert self.model.weights
        return self.model.weights.header.seen

    @property
    def fitness(self) -> float:
        """What the best model is chosen by."""
        scores = self.review.scores
        return scores.map50 + scores.map50_95 if isinstance(scores, DetectionScores) else scores.top1


@dataclass(frozen=True)
class Scorer:
    sections: list[Options]
    examples: Examples
    device: Device
    exif: bool
    process_group: ProcessGroup

    def score(self, weights: bytes, samples: Sequence[Sample]) -> Scored:
        """The ranks share the pictures."""
        model, examples = DarknetModel(self.sections, WeightsFile(weights)), self.examples
        runner = Runner(model, self.device)
        try:
            net = Predictor(runner, model.input_shape, examples.dataset.names or examples.names)
            report = examples.dataset.reporting(_warn)
            run = Validation(net, examples.valid_split, report, exif=self.exif, process_group=self.process_group)
            run.samples = list(samples)
            return Scored(weights, model, review(run, examples.dataset, examples.max_detections))
        finally:
            runner.release()


def _warn(problem: Problem) -> None:
    """The data set was checked, so an error means that a file has changed since. It is no reason to lose the run."""
    if not problem.is_warning:
        warnings.warn(f"{problem}; the model is scored without it", DarkclWarning, stacklevel=2)
