"""Score the weights of a run on its `valid=` list, as `detector map` and `classifier valid` would."""

from darkcl.device.device import Device
from darkcl.errors import FormatError
from darkcl.evaluation import batches, dataset, precision
from darkcl.formats.labels import NO_LABELS, Problem
from darkcl.formats.options import Options
from darkcl.inference.runner import Runner
from darkcl.layers.model import Model
from darkcl.network import Network
from darkcl.training.starting import Pictures


def _fail(problem: Problem) -> None:
    if not problem.is_warning:
        raise FormatError(str(problem))


class Scorer:
    def __init__(self, data: Options, pictures: Pictures, names: list[str], iou_thresh: float, exif: bool) -> None:
        self._pictures, self._names, self._iou_thresh, self._exif = pictures, names, iou_thresh, exif
        self._top = min(data.integer("top", 1), len(names))
        self._difficult = dataset.difficult(data, list(pictures.boxes), len(names), _fail) if pictures.boxes else {}
        self.name = f"mAP@{iou_thresh:.2f}" if pictures.boxes else f"top {self._top}"

    def score(self, model: Model, device: Device) -> float:
        runner = Runner(model, device)
        try:
            net = Network(runner, model.input_shape, self._names)
            return self._precision(net) if self._pictures.boxes else self._accuracy(net)
        finally:
            runner.release()

    def _precision(self, net: Network) -> float:
        boxes, tally = self._pictures.boxes, precision.Tally(len(self._names), self._iou_thresh)
        limits = precision.LOWEST_SCORE, precision.SUPPRESSION
        for sample, found in batches.results(net, boxes, lambda batch: net.detect(batch, *limits), _fail, self._exif):
            tally.add(found, boxes[sample], self._difficult.get(sample, NO_LABELS))
        return tally.score().mean_average_precision

    def _accuracy(self, net: Network) -> float:
        classes = self._pictures.classes
        ranked = batches.results(net, classes, lambda batch: net.classify(batch, self._top), _fail, self._exif)
        return sum(classes[sample] in best.class_id for sample, best in ranked) / len(classes)
