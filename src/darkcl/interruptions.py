"""The one place where Ctrl-C and SIGTERM are handled."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def on_interruption(handler: Callable[[int], object]) -> ExitStack:
    """From now on, Ctrl-C and SIGTERM call `handler` with the signal's number. Closing the result undoes that.

    Outside the main thread this does nothing, since Python allows no handlers to be set there.
    """
    undo = ExitStack()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda number, _: handler(number))
            undo.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
    return undo


@contextmanager
def deferred_interruptions(ignore_repeats: bool = False) -> Iterator[threading.Event]:
    """Put off Ctrl-C and SIGTERM until the work can stop without loss.

    The first only sets the event. A second raises KeyboardInterrupt, unless they are held `ignore_repeats`.
    """
    interrupted = threading.Event()

    def hold(_: int) -> None:
        if interrupted.is_set() and not ignore_repeats:
            raise KeyboardInterrupt
        interrupted.set()

    with on_interruption(hold):
        yield interrupted
