"""Things worth keeping between runs. A fault here only ever means doing the work again."""

import hashlib
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_BYTES = hashlib.sha256().digest_size
_SECONDS_FOR_A_TURN = 120  # The process before may have been stopped.
_SECONDS_BETWEEN_TRIES = 0.05


def cache_folder() -> Path:
    return Path(os.environ.get("DARKCL_CACHE") or user_cache_path("darkcl", appauthor=False))


def digest(*parts: str) -> str:
    """A file name that stands for these."""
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
def taking_turns(*subject: str) -> Iterator[bool]:
    """This machine's processes come in one at a time, where that can be arranged. Gives whether this one waited."""
    waited = False
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                (folder := cache_folder() / "turns").mkdir(parents=True, exist_ok=True)
                file = held.enter_context((folder / digest(socket.gethostname(), *subject)).open("a"))
                for _ in range(round(_SECONDS_FOR_A_TURN / _SECONDS_BETWEEN_TRIES)):
                    with suppress(BlockingIOError):
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    waited = True
                    time.sleep(_SECONDS_BETWEEN_TRIES)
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
