"""The pictures that a command works through, from its arguments or from stdin, decoded ahead of the device."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from queue import Queue
from typing import Generic, NamedTuple, TypeVar

from darkcl.cli.terminal import complain, progress
from darkcl.errors import DarkclError, FormatError, ImageError, UsageError
from darkcl.evaluation import batches
from darkcl.formats.data import read_list
from darkcl.formats.text import MIB, decode_lines, same_file, unquoted
from darkcl.network import Network
from darkcl.ranks.team import Team
from darkcl.vision.images import Pixels, pictures_in, to_pixels

T = TypeVar("T")

Run = Callable[[Network, list[Pixels]], list[T]]
Timed = tuple[T, float, Pixels | None]

PROMPT = "Enter Image Path: "

_LONGEST_LIST = 512 * MIB
_WORTH_BATCHES = 64  # Pictures. A GPU may need more kernels for a batch.


class Done(NamedTuple, Generic[T]):
    name: str
    result: T
    seconds: float
    pixels: Pixels | None  # Ranks do not send them.


class Feed:
    """A picture that cannot be read is reported and counted, and the rest go on."""

    def __init__(self, arguments: Sequence[str], net: Network, exif: bool, team: Team, own_output: str = "") -> None:
        """A folder's pictures do not include `own_output`, which an earlier run may have left there."""
        self._net, self._exif, self._team, self._on_stdin = net, exif, team, not arguments
        self.names = _named(arguments, own_output) if team.leads else []
        if team.leads and self._on_stdin and sys.stdin is None:
            raise UsageError("name a picture or a folder, or give paths on stdin")
        self.failures = 0
        self._is_streaming, self._listed = self._on_stdin, len(self.names)
        self._workers = min(8, os.cpu_count() or 1)
        self._queue: Queue[tuple[str, Future[Pixels | ImageError]] | Exception | None] = Queue(2 * self._workers)
        if team.size > 1:
            self.read_all()

    @property
    def is_waiting(self) -> bool:
        """Whether whoever writes to stdin has yet to name the next picture."""
        return self._is_streaming and self._queue.empty()

    def read_all(self) -> None:
        """Have every name in `names`, even if they come from stdin."""
        if self._is_streaming and self._team.leads:
            self.names = list(_names_on_stdin())
        self._is_streaming = False

    def fail(self, error: DarkclError | str) -> None:
        complain(error)
        self.failures += 1

    def pixels_of(self, done: Done[T]) -> Pixels:
        return to_pixels(done.name, self._net._shape.c, self._exif) if done.pixels is None else done.pixels

    def each(self, run: Run[T]) -> Iterator[Done[T]]:
        """In order, and only on rank 0."""
        # Paths on stdin run one by one in one process, and so on ranks too.
        size = self._team.from_leader(lambda: self._net._batch_size() if self._listed >= _WORTH_BATCHES else 1)
        timed = self._timed(self._net._in_batches_of(size), run)
        if self._is_streaming:
            outcomes = self._streamed(timed)
        else:
            names = self._team.from_leader(lambda: self.names)
            results = batches.outcomes(self._net, names, size, timed, self._exif, self._team)
            outcomes = ((name, outcome) for outcome, name in zip(results, names, strict=False))
        many = len(self.names) > 1 or (self._is_streaming and not (sys.stdin.isatty() or sys.stdout.isatty()))
        with progress("Pictures", len(self.names) or None) if many else nullcontext() as show:
            self._prompt()
            for count, (name, outcome) in enumerate(outcomes, 1):
                if isinstance(outcome, ImageError):
                    self.fail(outcome)
                else:
                    yield Done(name, *outcome)
                if show:
                    show(count)
                self._prompt()

    def _prompt(self) -> None:
        if self._on_stdin:
            print(PROMPT, end="", flush=True)

    def _timed(self, net: Network, run: Run[T]) -> Callable[[list[Pixels]], list[Timed[T]]]:
        prepare = cache(net._prepare)  # Compiling and planning are no part of a picture's time.

        def timed(batch: list[Pixels]) -> list[Timed[T]]:
            prepare()
            start, results = time.perf_counter(), run(net, batch)
            seconds, is_alone = (time.perf_counter() - start) / len(batch), self._team.size == 1
            return [(each, seconds, pixels if is_alone else None) for each, pixels in zip(results, batch, strict=True)]

        return timed

    def _streamed(self, run: Callable[[list[Pixels]], list[T]]) -> Iterator[tuple[str, T | ImageError]]:
        # A thread reads stdin, so that a program which waits for each answer gets it.
        threading.Thread(target=self._fill, daemon=True).start()
        while item := self._queue.get():
            if isinstance(item, Exception):
                raise item
            name, pixels = item[0], item[1].result()
            yield name, pixels if isinstance(pixels, ImageError) else run([pixels])[0]

    def _fill(self) -> None:
        try:
            with ThreadPoolExecutor(self._workers) as threads:
                for name in _names_on_stdin():
                    self._queue.put((name, threads.submit(batches.decoded, name, self._net._shape.c, self._exif)))
        except Exception as error:
            self._queue.put(error)
        else:
            self._queue.put(None)


def _named(arguments: Sequence[str], own_output: str) -> list[str]:
    """Only a .txt file by itself is a list. Among pictures, it is more likely a label file that a wildcard caught."""
    if len(arguments) != 1 or not arguments[0].lower().endswith(".txt") or os.path.isdir(arguments[0]):  # noqa: PTH112
        return [name for each in arguments for name in _expanded(each, own_output)]
    if listed := [str(path) for _, path in read_list(arguments[0])]:
        return listed
    raise FormatError(f"{arguments[0]} lists no pictures")


def _expanded(argument: str, own_output: str) -> list[str]:
    if not os.path.isdir(argument):  # noqa: PTH112 (this one never raises)
        return [argument]
    if found := [str(path) for path in pictures_in(Path(argument)) if not same_file(path, own_output)]:
        return found
    raise FormatError(f"there are no pictures in the folder {argument}")


def _names_on_stdin() -> Iterator[str]:
    """Each line as soon as it is whole. A redirected file arrives in one block."""
    pending = b""
    while True:
        # Not sys.stdin, whose lock a blocked thread would still hold when Python exits.
        block = os.read(sys.stdin.fileno(), _LONGEST_LIST if sys.stdin.seekable() else MIB)
        pending += block
        if len(pending) >= _LONGEST_LIST:
            raise FormatError(f"the list on stdin is larger than {_LONGEST_LIST // MIB} MiB")
        if not block or pending.endswith((b"\n", b"\n\0")):
            yield from (_as_meant(line) for line in decode_lines(pending, "the list on stdin") if line)
            pending = b""
        if not block:
            return


def _as_meant(line: str) -> str:
    """A list made on Windows may quote its paths, and use backslashes."""
    spellings = (line, unquoted(line), unquoted(line).replace("\\", "/"))
    return next(filter(os.path.exists, spellings), line)
