"""The cache folder, and its checksummed files. A missing or damaged file only means that some work is done again."""

import hashlib
import os
import socket
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_BYTES = hashlib.sha256().digest_size
_LOCK_TIMEOUT_SECONDS = 120  # The process that holds the lock may have been suspended.


def cache_folder() -> Path:
    if chosen := os.environ.get("DARKCL_CACHE"):
        return Path(chosen)
    # A container or service may have no home, or one that cannot be written.
    with suppress(OSError, RuntimeError, KeyError):
        if (folder := user_cache_path("darkcl", appauthor=False)).is_absolute():
            folder.mkdir(parents=True, exist_ok=True)
            return folder
    return _temporary_cache()


@cache
def _temporary_cache() -> Path:
    """Cached binaries are run, so a folder that another user could write to is never used."""
    try:
        if sys.platform == "win32":  # Each user has their own temporary folder.
            return Path(tempfile.gettempdir(), "darkcl")
        folder = Path(tempfile.gettempdir(), f"darkcl-{os.geteuid()}")
        with suppress(FileExistsError):
            folder.mkdir(0o700)
        found = folder.lstat()
        private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o022
        return folder if private else Path(tempfile.mkdtemp(prefix="darkcl-"))
    except OSError:
        return Path(os.devnull, "darkcl")  # Every read and write fails, as in any unusable cache.


def digest(*parts: str) -> str:
    """A file name made from a hash of `parts`."""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:40]


def recall(name: str) -> bytes | None:
    try:
        data = (cache_folder() / name).read_bytes()
    except OSError:
        return None
    payload = data[_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == data[:_DIGEST_BYTES] else None


def remember(name: str, payload: bytes) -> None:
    with suppress(OSError):
        write_atomically(cache_folder() / name, hashlib.sha256(payload).digest() + payload)


def forget(name: str) -> None:
    with suppress(OSError):
        (cache_folder() / name).unlink()


@contextmanager
def locked(*subject: str) -> Iterator[bool]:
    """Hold a lock on `subject` among this machine's processes. Yields whether another process had it first.

    If the lock cannot be made, or is not free within the time-out, the block runs without it.
    """
    from filelock import FileLock, Timeout  # Slow to import, and a warm start takes no lock.

    waited = False
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # Timeout is an OSError.
            (folder := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / digest(socket.gethostname(), *subject))
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                waited = True
                held.enter_context(lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS))
        yield waited


def write_atomically(path: Path, data: bytes) -> None:
    """Parallel runs see the old file or the new one, never half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
