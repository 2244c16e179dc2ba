"""The one path from pictures to results. Decoding, the device and the host's part overlap, and order is kept."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Generic, NamedTuple, TypeVar

from darkcl.device.discovery import usable_cores
from darkcl.device.target import Family
from darkcl.device.workarounds.memory_limits import memory_limit
from darkcl.errors import ImageError, UsageError
from darkcl.formats.text import StrPath
from darkcl.graph.core import Shape
from darkcl.inference.runner import Runner
from darkcl.ranks.group import ProcessGroup
from darkcl.threads import Items, map_ahead, prefetch, submit
from darkcl.vision import jpeg_processes
from darkcl.vision.geometry import Fit, Mode, Size, fit
from darkcl.vision.images import Picture, Pixels, has_jpeg_suffix, to_pixels

T = TypeVar("T")
K = TypeVar("K")

_GATHERED_AT_ONCE = 32  # Results that a rank sends together. With fewer, ranks wait for each other more often.

# For decoding in other processes, which take a moment to start.
_FEWEST_JPEGS = 2000
_FEWEST_CORES = 6
_MOST_PROCESSES = 16


@dataclass(frozen=True)
class Job(ABC, Generic[T]):
    """What to do with each picture: detect or classify, with the caller's options. `shape.n` is the batch size."""

    runner: Runner
    shape: Shape
    names: Sequence[str]
    mode: Mode
    exif: bool
    pinned: bool = field(default=False, kw_only=True)  # Whether most pictures arrive in `Device.staging` memory.

    @abstractmethod
    def prepare(self) -> None:
        """Compile, plan and upload the weights now, so that the first picture's time does not include them."""

    @abstractmethod
    def start(self, pictures: Sequence[Pixels], overlap: bool) -> Callable[[], list[T]]:
        """Returns a function that finishes this batch. With `overlap`, the device may begin before that is called."""

    @property
    def can_overlap(self) -> bool:
        """Not on small devices, which are short of memory, nor for a recurrent model, since a batch may run twice."""
        return self.runner.device.target.family in (Family.CPU, Family.GPU) and not self.runner.model.recurrent

    def read(self, picture: Picture) -> Pixels:
        return to_pixels(picture, self.shape.c, self.exif)

    def fits(self, pictures: Sequence[Pixels]) -> list[Fit]:
        return [self.fit((each.shape[1], each.shape[0])) for each in pictures]

    def fit(self, picture: Size) -> Fit:
        how = self.runner.model.preprocessing
        return fit(picture, (self.shape.w, self.shape.h), self.mode, how.pixels.sampling, how.centred, how.crop or 1.0)


class Done(NamedTuple, Generic[K, T]):
    item: K
    result: T | ImageError
    pixels: Pixels | None = None  # None if the picture was unreadable, or another rank ran it.
    seconds: float = 0.0  # This picture's share of the time that the host spent on its batch.
    more_ready: bool = False  # The next picture's result follows at once, so output need not be flushed yet.


def execute(job: Job[T], decoded: Iterable[tuple[K, Pixels | ImageError]], live: bool = False) -> Items[Done[K, T]]:
    """A result for each `(item, pixels)`, in order. After a failure, the pictures before it still get theirs.

    While the device runs one batch, the host finishes the one before and sends the one after. A `live` source may be
    slow to give its next picture, so each of its batches is finished at once.
    """
    overlap = job.can_overlap and not live
    unfinished: Iterable[Done[K, T]] = ()
    failures: list[Exception] = []
    pictures, prepared = _until_failure(decoded, failures), False
    while batch := list(islice(pictures, job.shape.n)):
        if not prepared and not all(isinstance(pixels, ImageError) for _, pixels in batch):
            job.prepare()
            prepared = True
        try:
            started = start_batch(job, batch, overlap)
        except Exception as error:
            failures.append(error)
            break
        yield from unfinished if overlap else started
        unfinished = started
    yield from unfinished
    if failures:
        raise failures[0]


def _until_failure(items: Iterable[T], failures: list[Exception]) -> Iterator[T]:
    try:
        for item in items:  # noqa: UP028 (`yield from` would close the caller's generator)
            yield item
    except Exception as error:
        failures.append(error)


def start_batch(job: Job[T], batch: Sequence[tuple[K, Pixels | ImageError]], overlap: bool) -> Iterator[Done[K, T]]:
    """Starts the batch now. It is finished when the results are first read."""
    readable, before = [pixels for _, pixels in batch if not isinstance(pixels, ImageError)], time.perf_counter()
    finish: Callable[[], list[T]] = job.start(readable, overlap) if readable else list
    starting = time.perf_counter() - before

    def results() -> Iterator[Done[K, T]]:
        before, found = time.perf_counter(), iter(finish())
        share = (starting + time.perf_counter() - before) / max(1, len(readable))
        more_ready = [not isinstance(pixels, ImageError) for _, pixels in batch[1:]] + [False]
        for (item, pixels), more in zip(batch, more_ready, strict=True):
            yield Done(item, pixels) if isinstance(pixels, ImageError) else Done(item, next(found), pixels, share, more)

    return results()


def _decode(job: Job[T], picture: Picture) -> tuple[Picture, Pixels | ImageError]:
    try:
        return picture, job.read(picture)
    except ImageError as error:
        return picture, error


def execute_list(job: Job[T], pictures: Sequence[Picture]) -> Items[Done[Picture, T]]:
    """Pictures of any kind, with only a few batches of them decoded at a time."""
    # Arrays need no decoding, and two threads cannot load one PIL image that is listed twice.
    if len(pictures) == 1 or not all(isinstance(each, str | os.PathLike | bytes) for each in pictures):
        yield from execute(job, (_decode(job, each) for each in pictures), live=len(pictures) <= job.shape.n)
        return
    depth = max(2 * job.shape.n + 2, os.cpu_count() or 1)
    with ExitStack() as stack:
        known: Iterable[tuple[Picture, Pixels | ImageError] | None] = ()
        if count := _processes_worth_starting(job, pictures):
            processes = stack.enter_context(closing(jpeg_processes.JpegProcesses(count, job.runner.device.staging)))
            job = replace(job, pinned=True)
            job.prepare()  # The processes start meanwhile.
            jpegs = stack.enter_context(closing(processes.decode(pictures, job.exif)))
            # A job may do more than decode as it reads, such as crop.
            known = (
                None if pixels is None else (each, job.read(pixels))
                for each, pixels in zip(pictures, jpegs, strict=True)
            )
        decoded = map_ahead(lambda each: _decode(job, each), pictures, depth, known=known)
        yield from execute(job, stack.enter_context(closing(decoded)))


def _processes_worth_starting(job: Job[T], pictures: Sequence[Picture]) -> int:
    """0 if threads will do. They fall behind only a GPU that runs batches, and processes need many cores to gain."""
    cores = len(usable_cores())
    if (
        job.shape.n == 1
        or job.shape.c != 3
        or cores < _FEWEST_CORES
        or not jpeg_processes.can_start()
        or memory_limit()
    ):
        return 0
    jpegs = list(islice(filter(has_jpeg_suffix, pictures), _FEWEST_JPEGS))
    if len(jpegs) < _FEWEST_JPEGS or any(isinstance(each, bytes) for each in pictures):
        return 0
    return min(cores - 1, _MOST_PROCESSES)


def execute_stream(job: Job[T], paths: Iterable[StrPath]) -> Items[Done[Picture, T]]:
    """Paths that arrive over time, as on stdin. With a batch size of 1, none waits for the next."""
    decoding = (submit(lambda each: _decode(job, each), path) for path in paths)
    with closing(prefetch(decoding, depth=2 * min(8, os.cpu_count() or 1), join_timeout=0)) as futures:
        yield from execute(job, (future.result() for future in futures), live=True)


def execute_shared(job: Job[T], paths: Sequence[StrPath], process_group: ProcessGroup) -> Iterator[Done[Picture, T]]:
    """A list that all ranks hold. Rank 0 gets every result, and the others get none."""
    if process_group.size == 1:
        return execute_list(job, paths)
    model = job.runner.model
    if model.recurrent:
        raise UsageError(f"{model.origin} remembers earlier pictures, so ranks cannot share a list of them")
    process_group.require_same("the number of pictures", len(paths))
    process_group.require_same(f"the checksum of {model.origin} and its weights", model.checksum())
    process_group.require_same("the batch size", job.shape.n)

    def work(batches: Sequence[Sequence[StrPath]]) -> Iterator[list[Done[Picture, T]]]:
        with closing(execute_list(job, list(chain.from_iterable(batches)))) as results:
            for batch in batches:
                yield [done._replace(pixels=None) for done in islice(results, len(batch))]

    # The batch size can change a result's last bits, so ranks take the same batches as one process would.
    batches = [paths[first : first + job.shape.n] for first in range(0, len(paths), job.shape.n)]
    return chain.from_iterable(process_group.scatter_map(batches, work, max(2, _GATHERED_AT_ONCE // job.shape.n)))
