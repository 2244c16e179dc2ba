"""Score the weights of a run on its `valid=` list, as `detector map` and `classifier valid` would."""

from collections.abc import Iterator
from typing import TypeVar

from darkcl.device.device import OutOfMemoryError
from darkcl.errors import FormatError
from darkcl.evaluation import batches, dataset, precision
from darkcl.evaluation.dataset import Sample
from darkcl.formats.labels import NO_LABELS, Problem
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.inference.executor import Job
from darkcl.inference.predictor import Predictor
from darkcl.inference.runner import Runner
from darkcl.training.learner import Learner
from darkcl.training.starting import Pictures

T = TypeVar("T")


def _fail(problem: Problem) -> None:
    if not problem.is_warning:
        raise FormatError(str(problem))


class Scorer:
    def __init__(self, data: Options, pictures: Pictures, names: list[str], iou_thresh: float, exif: bool) -> None:
        self._pictures, self._names, self._iou_thresh, self._exif = pictures, names, iou_thresh, exif
        self._top = min(data.integer("top", 1), len(names))
        self._difficult = dataset.difficult(data, list(pictures.boxes), len(names), _fail) if pictures.boxes else {}
        self.name = f"mAP@{iou_thresh:.2f}" if pictures.boxes else f"top {self._top}"

    def score(self, model: DarknetModel, learner: Learner) -> float:
        """The learner's ranks share the pictures."""
        runner = Runner(model, learner.device)
        try:
            net = Predictor(runner, model.input_shape, self._names)
            score = self._precision(net, learner) if self._pictures.boxes else self._accuracy(net, learner)
        finally:
            runner.release()
        return learner.team.from_leader(lambda: score)

    def _precision(self, net: Predictor, learner: Learner) -> float:
        boxes, tally = self._pictures.boxes, precision.Tally(len(self._names), self._iou_thresh)
        limits = precision.LOWEST_SCORE, precision.SUPPRESSION
        job = net.detection(*limits, exif=self._exif, batch=learner.team.from_leader(net.batch_size))
        for sample, found in _results(job, list(boxes), learner):
            tally.add(found, boxes[sample], self._difficult.get(sample, NO_LABELS))
        return tally.score().mean_average_precision

    def _accuracy(self, net: Predictor, learner: Learner) -> float:
        classes = self._pictures.classes
        job = net.classification(self._top, exif=self._exif, batch=learner.team.from_leader(net.batch_size))
        ranked = _results(job, list(classes), learner)
        return sum(classes[sample] in best.class_id for sample, best in ranked) / len(classes)


def _results(job: Job[T], samples: list[Sample], learner: Learner) -> Iterator[tuple[Sample, T]]:
    try:
        job.prepare()
    except OutOfMemoryError:
        learner.release()
    return batches.results(job, samples, _fail, learner.team)
