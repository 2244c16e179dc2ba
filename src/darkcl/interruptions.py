"""The one place where Ctrl-C, SIGTERM and a closed terminal are handled."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_HANGUP = getattr(signal, "SIGHUP", None)  # Sent when the terminal closes. Windows has none.


def on_interruption(handler: Callable[[int], object]) -> ExitStack:
    """From now on, these signals call `handler` with the signal's number. Closing the result undoes that.

    Outside the main thread this does nothing, since Python allows no handlers to be set there.
    """
    undo = ExitStack()
    if threading.current_thread() is threading.main_thread():
        hangup = [_HANGUP] if _HANGUP and signal.getsignal(_HANGUP) != signal.SIG_IGN else []  # `nohup` ignores it.
        for number in (signal.SIGINT, signal.SIGTERM, *hangup):
            before = signal.signal(number, lambda number, _: handler(number))
            undo.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
    return undo


@contextmanager
def deferred_interruptions(ignore_repeats: bool = False) -> Iterator[threading.Event]:
    """Put off these signals until the work can stop without loss.

    The first only sets the event. A second raises KeyboardInterrupt, unless `ignore_repeats` is set.
    """
    interrupted = threading.Event()

    def hold(number: int) -> None:
        # A hangup may come twice, from the terminal and from its shell.
        if interrupted.is_set() and not ignore_repeats and number != _HANGUP:
            raise KeyboardInterrupt
        interrupted.set()

    with on_interruption(hold):
        yield interrupted
