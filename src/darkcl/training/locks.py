"""Keep two runs from writing the same files."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from darkcl.errors import DarkclWarning


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Hold a lock file during the block. Yields False if another run holds it."""
    lock, is_ours = FileLock(path, timeout=0), True
    try:
        lock.acquire()
    except Timeout:
        is_ours = False
    except (OSError, NotImplementedError) as error:  # Some network file systems have no locks.
        warnings.warn(f"cannot lock {path.parent} ({error}), so start no other run in it", DarkclWarning, 2)
    try:
        yield is_ours
    finally:
        if is_ours:
            with suppress(OSError):  # Windows refuses, and there filelock deletes the file itself.
                path.unlink()
            lock.release()
