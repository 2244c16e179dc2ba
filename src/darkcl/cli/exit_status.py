"""How each kind of failure ends the command."""

from typing import NamedTuple

import click

from darkcl.errors import DarkclError

INTERRUPTED = 130


class Ending(NamedTuple):
    status: int
    message: str = ""


def ending_for(error: BaseException) -> Ending | None:
    """None for a bug in darkcl, whose traceback should be shown."""
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "darkcl"
        return Ending(2, f"{error.format_message()}\nSee `{command} --help`.")
    if isinstance(error, DarkclError | OSError):
        return Ending(1, str(error))
    if isinstance(error, MemoryError):
        return Ending(1, "this computer ran out of memory")
    if isinstance(error, RuntimeError) and str(error) == "can't start new thread":
        return Ending(1, "cannot start a thread: this process is out of memory, or at its limit of threads")
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return Ending(INTERRUPTED)
    return None
