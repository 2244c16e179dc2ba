"""Everything that the command shows a person. Results go to stdout; progress, warnings and errors to stderr."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from io import TextIOWrapper
from typing import TYPE_CHECKING, TextIO

from darkcl.runtime.engine import compile_progress

if TYPE_CHECKING:  # Importing rich is a tenth of a warm start, so it waits until something is drawn.
    from rich.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """A user's text on one line, with no character that a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def tell(message: object, to: TextIO | None = None) -> None:
    """Print to stderr in one write, so that the output of several ranks is not interleaved."""
    lines = "".join(f"{printable(line)}\n" for line in str(message).split("\n"))
    print(lines, end="", file=to or sys.stderr, flush=True)


def complain(error: object, to: TextIO | None = None) -> None:
    tell(f"darkcl: error: {error}", to)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """A column whose heading ends in > is aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        grid.add_column(column.rstrip(">"), justify="right" if column.endswith(">") else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 240).print(grid)


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())


@contextmanager
def progress(description: str, total: float | None, start: int = 0) -> Iterator[Callable[..., None]]:
    """A bar, if stderr is a terminal. It yields a function that takes the amount done, and perhaps a description."""
    if not sys.stderr.isatty():
        yield lambda done, words=None: None
        return
    bars = _bars()
    task = bars.add_task(description, total=total, completed=start)
    bars.start()
    try:
        yield lambda done, words=None: bars.update(task, completed=done, description=words)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@contextmanager
def progress_callback(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """A workflow's `on_progress`. The bar appears at its first call, and goes once the total is reached."""
    with ExitStack() as bar:
        show: Callable[[float], None] | None = None

        def on_progress(done: float, total: float | None) -> None:
            nonlocal show
            if total is not None and done >= total:
                bar.close()
                show = None
            else:
                show = show or bar.enter_context(progress(description, total))
                show(done)

        yield on_progress


class _LogHandler(logging.Handler):
    def __init__(self, start: str, to: TextIO | None) -> None:
        super().__init__(logging.WARNING)
        self._start, self._to = start, to

    def emit(self, record: logging.LogRecord) -> None:
        tell(f"darkcl: warning: {self._start}{record.getMessage()}", self._to)


@contextmanager
def driver_warnings(start: str = "", to: TextIO | None = None) -> Iterator[None]:
    logging.getLogger("darkcl").addHandler(handler := _LogHandler(start, to))
    try:
        yield
    finally:
        logging.getLogger("darkcl").removeHandler(handler)


@contextmanager
def reporting() -> Iterator[None]:
    """Show warnings as plain lines, and show that kernels are being compiled."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            # Windows gives a pipe or a file a legacy code page, which cannot hold every name.
            legacy = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
            stream.reconfigure(encoding="utf-8" if legacy else None, errors="backslashreplace")
    with ExitStack() as undo, ExitStack() as bar:
        updates: list[Callable[[float], None]] = []
        told: list[int] = []

        def compiling(done: int, total: int) -> None:
            if done == 0:
                if not sys.stderr.isatty() and total > max(told, default=0):  # Later, smaller rounds get no line.
                    told.append(total)
                    tell(f"Compiling and checking {counted(total, 'kernel')}; later runs reuse them...")
                updates.append(bar.enter_context(progress("Compiling kernels (first run only)", total)))
            updates[-1](done)
            if done == total:
                bar.close()

        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"PIL\.")  # They are about metadata, and name no file.
        warnings.showwarning = lambda message, *_, **__: tell(f"darkcl: warning: {message}")
        undo.enter_context(driver_warnings())
        undo.callback(compile_progress.reset, compile_progress.set(compiling))
        yield
