"""Put off Ctrl-C until work can stop without loss."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def held_interruptions(for_good: bool = False) -> Iterator[threading.Event]:
    """The first Ctrl-C, or request to terminate, only sets the event. A second is obeyed, unless it is `for_good`."""
    interrupted = threading.Event()

    def hold(*_: object) -> None:
        if interrupted.is_set() and not for_good:
            raise KeyboardInterrupt
        interrupted.set()

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, hold)
                undo.callback(signal.signal, number, signal.SIG_DFL if before is None else before)
        yield interrupted
