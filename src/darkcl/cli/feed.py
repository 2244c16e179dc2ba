"""The pictures that a command works through, from its arguments or from stdin, decoded ahead of the device."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from darkcl.cli.terminal import complain, progress
from darkcl.errors import DarkclError, FormatError, ImageError, UsageError
from darkcl.formats.data import read_list
from darkcl.formats.text import MIB, decode_lines, same_file, unquoted
from darkcl.inference import executor
from darkcl.inference.executor import Job
from darkcl.inference.predictor import Predictor
from darkcl.ranks.team import Team
from darkcl.vision.images import Picture, Pixels, pictures_in, to_pixels

T = TypeVar("T")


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

    def __init__(self, arguments: Sequence[str], net: Predictor, exif: bool, team: Team, own_output: str = "") -> None:
        """A folder's pictures do not include `own_output`, which an earlier run may have left there."""
        self._net, self._exif, self._team, self._on_stdin = net, exif, team, not arguments
        self.names = _named(arguments, own_output) if team.leads else []
        if team.leads and self._on_stdin and sys.stdin is None:
            raise UsageError("name a picture or a folder, or give paths on stdin")
        self.failures = 0
        self._is_streaming, self._listed = self._on_stdin, len(self.names)
        self._unanswered: deque[str] = deque()
        if team.size > 1:
            self.read_all()

    @property
    def is_waiting(self) -> bool:
        """Whether whoever writes to stdin has yet to name the next picture."""
        return self._is_streaming and not self._unanswered

    def read_all(self) -> None:
        """Have every name in `names`, even if they come from stdin."""
        if self._is_streaming and self._team.leads:
            self.names = list(_names_on_stdin())
        self._is_streaming = False

    def fail(self, error: DarkclError | str) -> None:
        complain(error)
        self.failures += 1

    def pixels_of(self, done: Done[T]) -> Pixels:
        return to_pixels(done.name, self._net.shape.c, self._exif) if done.pixels is None else done.pixels

    def each(self, make_job: Callable[..., Job[T]]) -> Iterator[Done[T]]:
        """In order, and only on rank 0."""
        # Paths on stdin run one by one in one process, and so on ranks too.
        size = self._team.from_leader(lambda: self._net.batch_size() if self._listed >= _WORTH_BATCHES else 1)
        job = make_job(exif=self._exif, batch=size)
        outcomes: Iterator[executor.Done[Picture, T]]
        if self._is_streaming:
            outcomes = executor.execute_stream(job, self._read_stdin())
        else:
            outcomes = executor.execute_shared(job, self._team.from_leader(lambda: self.names), self._team)
        many = len(self.names) > 1 or (self._is_streaming and not (sys.stdin.isatty() or sys.stdout.isatty()))
        with progress("Pictures", len(self.names) or None) if many else nullcontext() as show:
            self._prompt()
            for count, (name, outcome, pixels, seconds) in enumerate(outcomes, 1):
                if self._is_streaming:
                    self._unanswered.popleft()
                if isinstance(outcome, ImageError):
                    self.fail(outcome)
                else:
                    yield Done(str(name), outcome, seconds, pixels)
                if show:
                    show(count)
                self._prompt()

    def _prompt(self) -> None:
        if self._on_stdin:
            print(PROMPT, end="", flush=True)

    def _read_stdin(self) -> Iterator[str]:
        for name in _names_on_stdin():
            self._unanswered.append(name)
            yield name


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
