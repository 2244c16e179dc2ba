"""Run a job on a data set's pictures."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from darkcl.datasets.dataset import Report, Sample
from darkcl.errors import ImageError
from darkcl.formats.labels import Problem
from darkcl.inference.executor import Job, execute_shared
from darkcl.ranks.group import SINGLE_PROCESS, ProcessGroup

T = TypeVar("T")


def results(
    job: Job[T], samples: Sequence[Sample], report: Report, process_group: ProcessGroup = SINGLE_PROCESS
) -> Iterator[tuple[Sample, T]]:
    """Each sample with its result, on rank 0. A picture that cannot be read is reported, and the rest go on."""
    for done, sample in zip(
        execute_shared(job, [each.picture for each in samples], process_group), samples, strict=False
    ):
        if isinstance(done.result, ImageError):
            report(Problem(sample.where, str(done.result)))
        else:
            yield sample, done.result
