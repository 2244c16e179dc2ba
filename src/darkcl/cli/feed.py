"""The pictures that a command works through, from its arguments or from stdin, decoded ahead of the device."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from queue import Queue

from darkcl.cli.terminal import complain, progress
from darkcl.errors import DarkclError, FormatError, ImageError, UsageError
from darkcl.formats.text import MIB, decode_lines, same_file, unquoted
from darkcl.vision.images import Pixels, pictures_in, to_pixels

PROMPT = "Enter Image Path: "

_LONGEST_LIST = 512 * MIB


class Feed:
    """Iterates over (name, pixels). A picture that cannot be read is reported and counted, and the rest go on."""

    def __init__(self, arguments: Sequence[str], channels: int, exif: bool, own_output: str = "") -> None:
        """A folder's pictures do not include `own_output`, which an earlier run may have left there."""
        self.names = [name for argument in arguments for name in _expanded(argument, own_output)]
        if not self.names and sys.stdin is None:
            raise UsageError("name a picture or a folder, or give paths on stdin")
        self.failures = 0
        self._channels, self._exif = channels, exif
        self._workers = min(8, os.cpu_count() or 1)
        self._queue: Queue[tuple[str, Future[Pixels]] | Exception | None] = Queue(2 * self._workers)

    @property
    def is_waiting(self) -> bool:
        """Whether whoever writes to stdin has yet to name the next picture."""
        return not self.names and self._queue.empty()

    def fail(self, error: DarkclError | str) -> None:
        complain(error)
        self.failures += 1

    def __iter__(self) -> Iterator[tuple[str, Pixels]]:
        # A thread reads stdin, so that a program which waits for each answer gets it.
        threading.Thread(target=self._fill, daemon=True).start()
        many = len(self.names) > 1 or not (self.names or sys.stdin.isatty() or sys.stdout.isatty())
        with progress("Pictures", len(self.names) or None) if many else nullcontext() as show:
            for done, (name, pixels) in enumerate(iter(self._next, None), 1):
                try:
                    yield name, pixels.result()
                except ImageError as error:
                    self.fail(error)
                if show:
                    show(done)

    def _next(self) -> tuple[str, Future[Pixels]] | None:
        if not self.names:
            print(PROMPT, end="", flush=True)
        if isinstance(item := self._queue.get(), Exception):
            raise item
        return item

    def _fill(self) -> None:
        try:
            with ThreadPoolExecutor(self._workers) as threads:
                for name in self.names or _names_on_stdin():
                    self._queue.put((name, threads.submit(to_pixels, name, self._channels, self._exif)))
        except Exception as error:
            self._queue.put(error)
        else:
            self._queue.put(None)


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
