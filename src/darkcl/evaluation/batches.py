"""Run a network over a list of any length, holding only a few batches of pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from darkcl.device.target import Family
from darkcl.errors import ImageError
from darkcl.evaluation.dataset import Report, Sample
from darkcl.formats.labels import Problem
from darkcl.network import Network
from darkcl.vision.images import Pixels, ahead, to_pixels

T = TypeVar("T")


def results(
    net: Network, samples: Iterable[Sample], run: Callable[[list[Pixels]], Sequence[T]], report: Report, exif: bool
) -> Iterator[tuple[Sample, T]]:
    """Each picture with what `run` gives for it. One that cannot be read is reported, and the rest go on."""
    size = 16 if net._runner.device.target.family == Family.GPU else 1
    decoded = _decoded(samples, net._shape.c, exif, 2 * size + 2, report)
    while batch := list(islice(decoded, size)):
        yield from zip([sample for sample, _ in batch], run([pixels for _, pixels in batch]), strict=True)


def _decoded(
    samples: Iterable[Sample], channels: int, exif: bool, depth: int, report: Report
) -> Iterator[tuple[Sample, Pixels]]:
    for sample, pixels in ahead(lambda sample: to_pixels(sample.picture, channels, exif), samples, depth):
        try:
            yield sample, pixels.result()
        except ImageError as error:
            report(Problem(sample.where, str(error)))
