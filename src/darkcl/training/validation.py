"""Score the weights of a run on its `valid=` list, as `detector map` and `classifier valid` would."""

from collections.abc import Iterator
from typing import TypeVar

from darkcl.datasets.darknet import difficult
from darkcl.datasets.dataset import Sample
from darkcl.device.device import OutOfMemoryError
from darkcl.errors import FormatError
from darkcl.evaluation import batches, precision
from darkcl.formats.labels import NO_LABELS, Problem
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.inference.executor import Job
from darkcl.inference.predictor import Predictor
from darkcl.inference.runner import Runner
from darkcl.training.dataset import Pictures
from darkcl.training.trainer import Trainer

T = TypeVar("T")


def _fail(problem: Problem) -> None:
    if not problem.is_warning:
        raise FormatError(str(problem))


class Validator:
    def __init__(
        self, data: Options, model: DarknetModel, pictures: Pictures, names: list[str], iou_thresh: float, exif: bool
    ) -> None:
        self._pictures, self._names, self._iou_thresh, self._exif = pictures, names, iou_thresh, exif
        self._leaves = data.path("leaves") if "leaves" in data and not pictures.boxes else None
        self._for_scoring(model)  # A fault in leaves= shows before training starts.
        self._top = min(data.integer("top", 1), len(names))
        self._difficult = difficult(data, list(pictures.boxes), len(names), _fail) if pictures.boxes else {}
        self.name = f"mAP@{iou_thresh:.2f}" if pictures.boxes else f"top {self._top}"

    def _for_scoring(self, model: DarknetModel) -> DarknetModel:
        """As in Darknet, a classifier with a class tree ranks only the leaves, or the nodes that `leaves=` names."""
        return model if self._pictures.boxes else model.with_ranked_leaves(self._leaves)

    def score(self, weights: bytes, trainer: Trainer) -> float:
        """The trainer's ranks share the pictures."""
        model = self._for_scoring(DarknetModel(trainer.model.sections, WeightsFile(weights)))
        runner = Runner(model, trainer.device)
        try:
            net = Predictor(runner, model.input_shape, self._names)
            score = self._precision(net, trainer) if self._pictures.boxes else self._accuracy(net, trainer)
        finally:
            runner.release()
        return trainer.process_group.broadcast(lambda: score)

    def _precision(self, net: Predictor, trainer: Trainer) -> float:
        boxes, tally = self._pictures.boxes, precision.Tally(len(self._names), self._iou_thresh)
        limits = precision.LOWEST_SCORE, precision.SUPPRESSION
        job = net.detection(*limits, exif=self._exif, batch=trainer.process_group.broadcast(net.batch_size))
        for sample, found in _results(job, list(boxes), trainer):
            tally.add(found, boxes[sample], self._difficult.get(sample, NO_LABELS))
        return tally.score().mean_average_precision

    def _accuracy(self, net: Predictor, trainer: Trainer) -> float:
        classes = self._pictures.classes
        job = net.classification(self._top, exif=self._exif, batch=trainer.process_group.broadcast(net.batch_size))
        ranked = _results(job, list(classes), trainer)
        return sum(classes[sample] in best.class_id for sample, best in ranked) / len(classes)


def _results(job: Job[T], samples: list[Sample], trainer: Trainer) -> Iterator[tuple[Sample, T]]:
    try:
        job.prepare()
    except OutOfMemoryError:
        trainer.release()
    return batches.results(job, samples, _fail, trainer.process_group)
