"""One model on one data set. Every kind of score is computed from this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from darkcl.datasets.dataset import Annotation, Report, Sample, Split
from darkcl.errors import FormatError
from darkcl.evaluation import batches
from darkcl.inference.executor import Job
from darkcl.inference.predictor import Predictor
from darkcl.ranks.group import SINGLE_PROCESS, ProcessGroup
from darkcl.vision.results import Detections

T = TypeVar("T")


@dataclass
class Validation:
    """A bad picture or label goes to `report`, and is left out. With several ranks, only rank 0 gets results."""

    net: Predictor
    dataset: Split
    report: Report
    on_progress: Callable[[int, int], object] = lambda done, total: None
    letterbox: bool | None = None
    exif: bool = True
    process_group: ProcessGroup = SINGLE_PROCESS

    @cached_property
    def samples(self) -> list[Sample]:
        """Those whose picture exists."""
        return self.dataset.usable(self.report)

    def annotations(self, classes: int) -> dict[Sample, Annotation]:
        truth = self.dataset.annotations(self.samples, classes, self.report)
        if not any(each.boxes for each in truth.values()):
            raise FormatError(f"the pictures of {self.dataset.origin} have no labelled box to score against")
        return truth

    def results(self, make_job: Callable[..., Job[T]], samples: Sequence[Sample]) -> Iterator[tuple[Sample, T]]:
        job = make_job(exif=self.exif, batch=self.process_group.broadcast(self.net.batch_size))
        done = 0
        for done, result in enumerate(batches.results(job, samples, self.report, self.process_group), 1):
            yield result
            self.on_progress(done, len(samples))
        if self.process_group.is_root and not done:
            raise FormatError(f"no picture of {self.dataset.origin} could be used")
        if 0 < done < len(samples):
            self.on_progress(len(samples), len(samples))

    def detections(self, thresh: float, nms: float, **options: Any) -> Iterator[tuple[Sample, Detections]]:
        return self.results(
            partial(self.net.detection, thresh, nms, letterbox=self.letterbox, masks=False, **options), self.samples
        )
