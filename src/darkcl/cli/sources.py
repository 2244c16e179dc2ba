"""The sources that a command works through, from its arguments or from stdin, and what it shows between them."""

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from darkcl.bulk.sources import Sources, find_sources
from darkcl.cli.terminal import complain, progress_callback
from darkcl.errors import DarkclError, FormatError, UsageError
from darkcl.formats.text import MIB, decode_lines, unquoted
from darkcl.ranks.group import ProcessGroup

_PROMPT = "Enter Image Path: "
_LONGEST_LIST = 512 * MIB


def sources_of(words: Sequence[str], process_group: ProcessGroup, skip: str | None = None) -> Sources:
    """With no words, pictures' paths are read from stdin. Only rank 0 looks for them."""
    if not process_group.is_root:
        return Sources()
    if words:
        return find_sources(words, skip)
    if sys.stdin is None:
        raise UsageError("name a picture or a folder, or give paths on stdin")
    sources = Sources(stream=_names_on_stdin(), lists=["/dev/stdin"])
    # The paths in a redirected file are all known at once, so they can be checked before anything is written.
    if process_group.size > 1 or stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
        sources.read_stream()
    return sources


@contextmanager
def showing_progress(on_stdin: bool) -> Iterator[Callable[[int, int | None], None]]:
    """A workflow's `on_progress`. It shows a bar for several sources, and Darknet's prompt before each on stdin."""
    with progress_callback("Pictures") as show:

        def on_progress(done: int, total: int | None) -> None:
            if not (sys.stdin.isatty() or sys.stdout.isatty()) if total is None else total > 1:
                show(done, total)
            if on_stdin:
                print(_PROMPT, end="", flush=True)

        yield on_progress


@contextmanager
def reporting_failures() -> Iterator[Callable[[DarkclError], None]]:
    """A workflow's `on_error`. Each error is printed at once, and the command exits with status 1 at the end."""
    failed = False

    def on_error(error: DarkclError) -> None:
        nonlocal failed
        failed = True
        complain(error)

    yield on_error
    if failed:
        sys.exit(1)


def _names_on_stdin() -> Iterator[str]:
    """Each line as soon as it is complete. A redirected file arrives in one block."""
    # os.read allocates all that it is asked for, and Windows commits that memory at once.
    pending, size = b"", min(max(os.fstat(sys.stdin.fileno()).st_size, MIB), _LONGEST_LIST)
    while True:
        # A thread that is blocked in sys.stdin.read would still hold its lock when Python exits.
        block = os.read(sys.stdin.fileno(), size)
        pending += block
        if len(pending) >= _LONGEST_LIST:
            raise FormatError(f"the list on stdin is larger than {_LONGEST_LIST // MIB} MiB")
        if not block or pending.endswith((b"\n", b"\n\0")):
            yield from (_existing_spelling(line) for line in decode_lines(pending, "the list on stdin") if line)
            pending = b""
        if not block:
            return


def _existing_spelling(line: str) -> str:
    """A list made on Windows may quote its paths, and use backslashes."""
    spellings = (line, unquoted(line), unquoted(line).replace("\\", "/"))
    return next(filter(os.path.exists, spellings), line)
