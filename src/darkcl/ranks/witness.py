"""A rank that is killed, or that a driver crashes, cannot say so, and mpiexec does not name it. Its parent does."""

import os
import signal
import sys
import threading
from collections.abc import Callable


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
            hint = ", perhaps for lack of memory" * (status == -signal.SIGKILL)
            on_death(f"died of signal {-status} ({signal.strsignal(-status)}){hint}")
        os._exit(128 - status if status < 0 else status)
    os.close(held_by_parent)

    def follow_parent() -> None:
        os.read(lifeline, 1)
        on_death("was killed")
        os._exit(128 + signal.SIGKILL)

    threading.Thread(target=follow_parent, daemon=True).start()
