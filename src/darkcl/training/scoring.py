"""Score the weights of a run on its `valid=` list, as `detector map` and `classifier valid` would."""

from dataclasses import dataclass

from darkcl.errors import FormatError
from darkcl.evaluation import batches, precision
from darkcl.evaluation.dataset import Sample
from darkcl.formats.labels import NO_LABELS, Labels, Problem
from darkcl.network import Network
from darkcl.training.starting import Pictures


def _fail(problem: Problem) -> None:
    raise FormatError(str(problem))


@dataclass(frozen=True)
class Scorer:
    pictures: Pictures
    difficult: dict[Sample, Labels]
    iou_thresh: float
    top: int
    exif: bool

    @property
    def name(self) -> str:
        return f"mAP@{self.iou_thresh:.2f}" if self.pictures.boxes else f"top {self.top}"

    def score(self, net: Network) -> float:
        boxes, classes = self.pictures.boxes, self.pictures.classes
        if classes:
            ranked = batches.results(net, classes, lambda batch: net.classify(batch, self.top), _fail, self.exif)
            return sum(classes[sample] in best.class_id for sample, best in ranked) / len(classes)
        tally, limits = (
            precision.Tally(len(net.names), self.iou_thresh),
            (precision.LOWEST_SCORE, precision.SUPPRESSION),
        )
        for sample, found in batches.results(net, boxes, lambda batch: net.detect(batch, *limits), _fail, self.exif):
            tally.add(found, boxes[sample], self.difficult.get(sample, NO_LABELS))
        return tally.score().mean_average_precision
