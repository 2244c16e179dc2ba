"""A rank that is killed, or that a driver crashes, cannot say so, and mpiexec does not name it. Its parent does."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def continue_in_child(on_death: Callable[[str], None]) -> None:
    """Returns in a child process, which the parent only waits for. Whichever of the two dies, the other tells how."""
    if sys.platform != "linux":  # Elsewhere, drivers may not start in a forked process.
        return
    lifeline, held_by_parent = os.pipe()
    if child := os.fork():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: os.kill(child, number))
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) < 0:
            on_death(_cause(-status))
        os._exit(128 - status if status < 0 else status)
    os.close(held_by_parent)

    def follow_parent() -> None:
        os.read(lifeline, 1)
        on_death("was killed")
        os._exit(128 + signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()


@contextmanager
def start_limited_to(seconds: int) -> Iterator[None]:
    """MPI waits for ever for a rank that never starts, and no Python can run meanwhile."""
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
