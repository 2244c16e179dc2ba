"""Run each stage of a pipeline in a thread of its own."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Generic, TypeVar

T = TypeVar("T")

Items = Generator[T, None, None]

_DEPTH = 4
_POLL_SECONDS = 0.1


def threaded(
    items: Items[T], live: bool, stop: Callable[[], bool] = lambda: False, patience: float | None = None
) -> Items[T]:
    """`items`, made a few ahead by a thread. If they are `live`, the thread never waits, and only the newest is kept.

    It ends early once `stop` says so. It then waits for the item in hand, for at most `patience` seconds.
    """
    handover = _Handover[T](live)
    thread = threading.Thread(target=handover.fill, args=(items,), daemon=True)
    thread.start()
    try:
        yield from handover.drain(stop)
    finally:
        handover.end()
        thread.join(patience)


def batched(items: Items[T], size: int) -> Items[list[T]]:
    """What came before a failure is still given."""
    batch: list[T] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        yield from [batch] if batch else []
        raise
    yield from [batch] if batch else []


class _Handover(Generic[T]):
    def __init__(self, live: bool) -> None:
        self._waiting: deque[T] = deque(maxlen=1 if live else None)
        self._changed = threading.Condition()
        self._ended = False
        self._failure: BaseException | None = None

    def fill(self, items: Items[T]) -> None:
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        self._waiting.append(item)
                        self._changed.notify()
                        self._changed.wait_for(lambda: self._ended or len(self._waiting) < _DEPTH)
                        if self._ended:
                            break
        except BaseException as failure:
            self._failure = failure
        self.end()

    def drain(self, stop: Callable[[], bool]) -> Items[T]:
        while not stop():
            with self._changed:
                if not self._changed.wait_for(lambda: self._ended or self._waiting, _POLL_SECONDS):
                    continue
                if self._waiting:
                    item = self._waiting.popleft()
                    self._changed.notify()
                elif self._failure:
                    raise self._failure
                else:
                    return
            yield item

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify()
