"""Run a network over a list of any length, holding only a few batches of pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

from darkcl.device.target import Family
from darkcl.errors import ImageError, UsageError
from darkcl.evaluation.dataset import Report, Sample
from darkcl.formats.labels import Problem
from darkcl.formats.text import StrPath
from darkcl.network import Network
from darkcl.ranks.team import ALONE, Team
from darkcl.vision.images import Pixels, ahead, to_pixels

T = TypeVar("T")

PICTURES_AT_ONCE = 32  # That a rank hands in. Fewer would have the ranks wait for each other more.

_GPU_BATCH = 16


def results(
    net: Network,
    samples: Sequence[Sample],
    run: Callable[[list[Pixels]], Sequence[T]],
    report: Report,
    exif: bool,
    team: Team = ALONE,
) -> Iterator[tuple[Sample, T]]:
    """Each picture with what `run` gives for it, on rank 0. One that cannot be read is reported, and the rest go on."""
    require_separable(net, team)
    team.require_same("the number of pictures", len(samples))
    # A batch's size can change its last bits, so ranks take the very batches that one process would.
    size = team.from_leader(lambda: _GPU_BATCH if net._runner.device.target.family == Family.GPU else 1)
    batches = [samples[first : first + size] for first in range(0, len(samples), size)]

    def work(own: Sequence[Sequence[Sample]]) -> Iterator[list[T | ImageError]]:
        pictures = decoded((sample.picture for batch in own for sample in batch), net._shape.c, exif, 2 * size + 2)
        for batch in own:
            taken = list(islice(pictures, len(batch)))
            readable = [each for each in taken if not isinstance(each, ImageError)]
            found = iter(run(readable) if readable else ())
            yield [each if isinstance(each, ImageError) else next(found) for each in taken]

    outcomes = chain.from_iterable(team.spread(batches, work, max(1, PICTURES_AT_ONCE // size)))
    for outcome, sample in zip(outcomes, samples, strict=False):
        if isinstance(outcome, ImageError):
            report(Problem(sample.where, str(outcome)))
        else:
            yield sample, outcome


def require_separable(net: Network, team: Team) -> None:
    if team.size > 1 and net._runner.model.native.states:
        raise UsageError(f"{net._runner.model.origin} remembers earlier pictures, so ranks cannot share a list of them")


def decoded(paths: Iterable[StrPath], channels: int, exif: bool, depth: int) -> Iterator[Pixels | ImageError]:
    for _, pixels in ahead(lambda path: to_pixels(path, channels, exif), paths, depth):
        try:
            yield pixels.result()
        except ImageError as error:
            yield error
