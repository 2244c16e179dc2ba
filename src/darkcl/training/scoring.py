"""Score the weights of a run on its `valid=` list, as `detector map` and `classifier valid` would."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from darkcl.device.device import OutOfMemoryError
from darkcl.errors import FormatError
from darkcl.evaluation import batches, dataset, precision
from darkcl.evaluation.dataset import Sample
from darkcl.formats.labels import NO_LABELS, Problem
from darkcl.formats.options import Options
from darkcl.inference.runner import Runner
from darkcl.layers.model import Model
from darkcl.network import Network
from darkcl.training.learner import Learner
from darkcl.training.starting import Pictures
from darkcl.vision.images import Pixels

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

    def score(self, model: Model, learner: Learner) -> float:
        """The learner's ranks share the pictures."""
        runner = Runner(model, learner.device)
        try:
            net = Network(runner, model.input_shape, self._names)
            score = self._precision(net, learner) if self._pictures.boxes else self._accuracy(net, learner)
        finally:
            runner.release()
        return learner.team.from_leader(lambda: score)

    def _precision(self, net: Network, learner: Learner) -> float:
        boxes, tally = self._pictures.boxes, precision.Tally(len(self._names), self._iou_thresh)
        limits = precision.LOWEST_SCORE, precision.SUPPRESSION
        for sample, found in self._each(net, list(boxes), lambda batch: net.detect(batch, *limits), learner):
            tally.add(found, boxes[sample], self._difficult.get(sample, NO_LABELS))
        return tally.score().mean_average_precision

    def _accuracy(self, net: Network, learner: Learner) -> float:
        classes = self._pictures.classes
        ranked = self._each(net, list(classes), lambda batch: net.classify(batch, self._top), learner)
        return sum(classes[sample] in best.class_id for sample, best in ranked) / len(classes)

    def _each(
        self, net: Network, samples: list[Sample], run: Callable[[list[Pixels]], list[T]], learner: Learner
    ) -> Iterator[tuple[Sample, T]]:
        def making_room(batch: list[Pixels]) -> list[T]:
            with suppress(OutOfMemoryError):
                return run(batch)
            learner.release()
            return run(batch)

        return batches.results(net, samples, making_room, _fail, self._exif, learner.team)
