"""A parent process for each rank, which reports how the rank died, since mpiexec does not say which one it was."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darkcl.interruptions import on_interruption


def continue_in_child(on_death: Callable[[str], None]) -> None:
    """Fork, and return only in the child. If either process is killed, the other calls `on_death` and exits."""
    if sys.platform != "linux":  # Elsewhere, drivers may not start in a forked process.
        return
    read_end, write_end = os.pipe()
    if child := os.fork():
        on_interruption(lambda number: os.kill(child, number))
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        on_interruption(lambda _: None)  # The child's process id is about to be freed.
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 0:
            on_death(_cause(-status))
        os._exit(128 - status if status < 0 else status)
    os.close(write_end)

    def follow_parent() -> None:
        os.read(read_end, 1)  # This returns when the parent dies, which closes the pipe.
        on_death("was killed")
        os._exit(128 + signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()


@contextmanager
def startup_timeout(seconds: int) -> Iterator[None]:
    """MPI_Init waits for ever for a rank that never starts, and runs no Python meanwhile, so an alarm kills it."""
    set_alarm = signal.alarm if sys.platform == "linux" else lambda _: 0
    set_alarm(seconds)
    try:
        yield
    finally:
        set_alarm(0)


def _cause(number: int) -> str:
    if number == signal.SIGALRM:
        return "gave up waiting for the other ranks to start"
    hint = ", perhaps for lack of memory" * (number == signal.SIGKILL)
    return f"died of signal {number} ({signal.strsignal(number)}){hint}"
