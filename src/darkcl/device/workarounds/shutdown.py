"""Let the drivers finish before Python exits. Without this, a process that exits with work in flight aborts.

There are two causes. Python ends a daemon thread when it next asks for the GIL, and inside a pyopencl call that
aborts. And a driver's own threads may still be compiling or running a kernel while its library is torn down.

The first can go with Python 3.14, which suspends such threads. The second is up to each driver.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import get_ident
from typing import Any

import pyopencl as cl

from darkcl.device.workarounds.forks import is_forked_child, require_same_process

_TIMEOUT_SECONDS = 60  # Work in a caller's queue may be waiting for an event that will never come.
_POLL_SECONDS = 0.002

_callers: list[int] = []  # The threads that are inside a driver, once for each nested call.
_exiting_thread: list[int] = []
_queues: weakref.WeakKeyDictionary[object, list[Any]] = weakref.WeakKeyDictionary()
_events: weakref.WeakKeyDictionary[object, Iterable[Any]] = weakref.WeakKeyDictionary()
_orphaned_events: list[Any] = []  # Their owners were dropped before they completed.
_cleanups: list[tuple[int, Callable[[], None]]] = []


class _DriverCall:
    """Surrounds each call that waits for a driver or gives it work. Once Python exits, other threads stop here."""

    def __enter__(self) -> None:
        require_same_process()
        _callers.append(thread := get_ident())
        if _exiting_thread and thread not in _exiting_thread:
            while thread in _callers:
                _callers.remove(thread)
            threading.Event().wait()

    def __exit__(self, *_: object) -> None:
        _callers.remove(get_ident())


driver_call = _DriverCall()


def finish_queue_at_exit(owner: object, queue: Any) -> None:
    """If `owner` is still alive then."""
    _queues.setdefault(owner, []).append(queue)


def finish_events_at_exit(owner: object, events: Iterable[Any]) -> None:
    """`owner` may go on changing `events`. Those that outlive it are waited for too."""
    _events[owner] = events
    weakref.finalize(owner, _keep_orphans, events).atexit = False


def _keep_orphans(events: Iterable[Any]) -> None:
    if not is_forked_child():
        _orphaned_events[:] = filter(is_running, [*_orphaned_events, *events])


def is_running(event: Any) -> bool:
    with suppress(cl.Error):
        return bool(event.command_execution_status > cl.command_execution_status.COMPLETE)
    return False


def clean_up_at_exit(cleanup: Callable[[], None]) -> None:
    """Call it once the drivers have finished, in this process only."""
    _cleanups.append((os.getpid(), cleanup))


def _wait_while(busy: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while busy() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _shut_down() -> None:
    if is_forked_child():
        return
    _exiting_thread.append(get_ident())
    _wait_while(lambda: bool(set(_callers) - set(_exiting_thread)))
    events = [*_orphaned_events, *(event for each in list(_events.values()) for event in list(each))]
    for queue in [queue for each in list(_queues.values()) for queue in each]:
        with suppress(cl.Error):
            events.append(cl.enqueue_marker(queue))
    for event in filter(is_running, events):
        with suppress(cl.Error):
            event.command_queue.flush()
    _wait_while(lambda: any(map(is_running, events)))
    for process, cleanup in _cleanups:
        if process == os.getpid():
            cleanup()


class _LastExitHandler:
    """atexit drops its handlers after it has run them all, so the user's own handlers may still use a device."""

    called = False  # multiprocessing drops a forked child's handlers without running them.

    def __call__(self) -> None:
        self.called = True

    def __del__(self) -> None:
        if self.called:
            _shut_down()


atexit.register(_LastExitHandler())
