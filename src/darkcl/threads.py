"""Host work in the background: thread pools for decoding and copying, and a thread for each stage of a pipeline."""

import concurrent.futures
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future
from contextlib import closing
from functools import cache
from itertools import chain, repeat
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Items = Generator[T, None, None]

_MOST_THREADS = 32
_POLL_SECONDS = 0.1


@cache
def _pool(name: str) -> Executor:
    return concurrent.futures.ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1), name)


if hasattr(os, "register_at_fork"):  # A forked child has none of the pool's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def submit(work: Callable[[T], R], item: T, pool: str = "darkcl") -> Future[R]:
    """Start `work(item)` in a shared pool. The work must not wait for other work in that pool."""
    try:
        return _pool(pool).submit(work, item)
    except RuntimeError:  # Python closes all pools when the main thread ends, though other threads may go on.
        done: Future[R] = Future()
    try:
        done.set_result(work(item))
    except Exception as error:
        done.set_exception(error)
    return done


def share_out(work: Callable[[T], object], items: Sequence[T], threads: int) -> None:
    """Call `work` on every item, in this thread and some more, which never queue behind work that was started ahead."""
    waiting = deque(items)

    def take_items(_: None) -> None:
        while True:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            work(item)

    helpers = [submit(take_items, None, "darkcl-urgent") for _ in range(threads - 1)]
    try:
        take_items(None)
    finally:
        waiting.clear()
        if started := [each for each in helpers if not each.cancel()]:
            concurrent.futures.wait(started)
    for each in started:
        each.result()


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], depth: int, pool: str = "darkcl", known: Iterable[R | None] = ()
) -> Items[R]:
    """Like `map`, but the pool works up to `depth` items ahead of the reader.

    `known` may give each item's result, in order, with None for an item that still needs `work`.
    """
    pending: deque[Future[R] | R] = deque()

    def oldest() -> R:
        return each.result() if isinstance(each := pending.popleft(), Future) else each

    try:
        for item, result in zip(items, chain(known, repeat(None)), strict=False):
            pending.append(submit(work, item, pool) if result is None else result)
            if len(pending) > depth:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for each in pending:
            if isinstance(each, Future):
                each.cancel()


def prefetch(
    items: Items[T],
    *,
    depth: int = 4,
    newest_only: bool = False,
    stop: Callable[[], bool] = lambda: False,
    join_timeout: float | None = None,
) -> Items[T]:
    """The same items, produced by a thread of their own, up to `depth` ahead of the reader.

    With `newest_only`, the thread never waits for the reader, who gets only the latest item. The items end early once
    `stop()` is true. At the end, the thread gets `join_timeout` seconds to finish the item that it is producing.
    """
    channel = _Channel[T](depth, newest_only)
    thread = threading.Thread(target=channel.fill, args=(items,), daemon=True)
    thread.start()
    try:
        yield from channel.drain(stop)
    finally:
        channel.close()
        if not sys.is_finalizing():  # By then, daemon threads no longer run.
            thread.join(join_timeout)


class _Channel(Generic[T]):
    """A queue that either side can close, and that passes the producer's exception on to the reader."""

    def __init__(self, depth: int, newest_only: bool) -> None:
        self._waiting: deque[T] = deque(maxlen=1 if newest_only else None)
        self._depth = max(2, depth)
        self._changed = threading.Condition()
        self._closed = False
        self._failure: BaseException | None = None

    def fill(self, items: Items[T]) -> None:
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        self._waiting.append(item)
                        self._changed.notify()
                        self._changed.wait_for(lambda: self._closed or len(self._waiting) < self._depth)
                        if self._closed:
                            break
        except BaseException as failure:
            self._failure = failure
        self.close()

    def drain(self, stop: Callable[[], bool]) -> Items[T]:
        while not stop():
            with self._changed:
                if not self._changed.wait_for(lambda: self._closed or self._waiting, _POLL_SECONDS):
                    continue
                if self._waiting:
                    item = self._waiting.popleft()
                    self._changed.notify()
                elif self._failure:
                    raise self._failure
                else:
                    return
            yield item

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
