"""Run a network over a list of any length, holding only a few batches of pictures."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

from darkcl.errors import ImageError, UsageError
from darkcl.evaluation.dataset import Report, Sample
from darkcl.formats.labels import Problem
from darkcl.formats.text import StrPath
from darkcl.network import Network
from darkcl.ranks.team import ALONE, Team
from darkcl.vision.images import Pixels, ahead, to_pixels

T = TypeVar("T")

_PICTURES_AT_ONCE = 32  # That a rank hands in. Fewer would have the ranks wait for each other more.


def results(
    net: Network,
    samples: Sequence[Sample],
    run: Callable[[list[Pixels]], Sequence[T]],
    report: Report,
    exif: bool,
    team: Team = ALONE,
) -> Iterator[tuple[Sample, T]]:
    """Each picture with what `run` gives for it, on rank 0. One that cannot be read is reported, and the rest go on."""
    team.require_same("the number of pictures", len(samples))
    paths, size = [sample.picture for sample in samples], team.from_leader(net._batch_size)
    for outcome, sample in zip(outcomes(net, paths, size, run, exif, team), samples, strict=False):
        if isinstance(outcome, ImageError):
            report(Problem(sample.where, str(outcome)))
        else:
            yield sample, outcome


def outcomes(
    net: Network,
    paths: Sequence[StrPath],
    size: int,
    run: Callable[[list[Pixels]], Sequence[T]],
    exif: bool,
    team: Team,
) -> Iterator[T | ImageError]:
    """A batch's size can change its last bits, so ranks take the very batches that one process would."""
    if team.size > 1:
        model = net._runner.model
        if model.native.states:
            raise UsageError(f"{model.origin} remembers earlier pictures, so ranks cannot share a list of them")
        team.require_same(f"the checksum of {model.origin} and its weights", model.checksum())

    def work(own: Sequence[Sequence[StrPath]]) -> Iterator[list[T | ImageError]]:
        decoding = ahead(lambda path: decoded(path, net._shape.c, exif), chain.from_iterable(own), 2 * size + 2)
        for batch in own:
            taken = [each.result() for _, each in islice(decoding, len(batch))]
            readable = [each for each in taken if not isinstance(each, ImageError)]
            found = iter(run(readable) if readable else ())
            yield [each if isinstance(each, ImageError) else next(found) for each in taken]

    batches = [paths[first : first + size] for first in range(0, len(paths), size)]
    return chain.from_iterable(team.spread(batches, work, max(2, _PICTURES_AT_ONCE // size)))


def decoded(path: StrPath, channels: int, exif: bool) -> Pixels | ImageError:
    try:
        return to_pixels(path, channels, exif)
    except ImageError as error:
        return error
