"""Give PoCL a temporary cache folder for each process. Our own cache holds every binary under a checksum.

PoCL lists no device when its cache is unwritable, and aborts the process when a file in it is damaged.
This can go when it treats both as a cache miss.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from darkcl.device.cache import cache_folder
from darkcl.device.workarounds.shutdown import clean_up_at_exit

_PREFIX = "darkcl-pocl-"
_GRACE_SECONDS = 60  # A newer folder may be about to be locked.


@contextmanager
def pocl_settings() -> Iterator[None]:
    """Start the drivers inside this, since that is when PoCL reads its settings."""
    # By default PoCL compiles a kernel again for each work-group size, after we have checked it, for no gain in speed.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    before = os.environ.get("POCL_CACHE_DIR")
    os.environ.update(pocl_environment())
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("POCL_CACHE_DIR", None)
        else:
            os.environ["POCL_CACHE_DIR"] = before


@cache
def pocl_environment() -> dict[str, str]:
    """Gives PoCL a folder that lasts as long as this process, unless the user has named one that works."""
    if sys.platform == "win32" or _is_usable(os.environ.get("POCL_CACHE_DIR", "")):
        return {}
    # PoCL waits for each file to reach the disk, so a folder in memory is best.
    places = ["/dev/shm"] * Path("/dev/shm").is_dir() + [os.environ.get("TMPDIR", "/tmp"), str(cache_folder())]
    for place in filter(_is_usable, places):
        with suppress(OSError):
            return {"POCL_CACHE_DIR": _claim_folder(Path(place))}
    return {}


def _is_usable(folder: str) -> bool:
    """PoCL loads libraries from it, so it must allow execution."""
    if not folder:
        return False
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        disk = os.statvfs(folder)
    except OSError:
        return False
    roomy = disk.f_bavail * disk.f_frsize > 32 << 20
    return roomy and os.access(folder, os.W_OK) and not disk.f_flag & getattr(os, "ST_NOEXEC", 0)


def _claim_folder(place: Path) -> str:
    """A new folder, locked while this process lives. Those that killed processes left behind are removed."""
    for left in place.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - left.stat().st_mtime > _GRACE_SECONDS:
                os.close(_lock(left))
                shutil.rmtree(left)
    folder = tempfile.mkdtemp(prefix=_PREFIX, dir=place)
    _lock(Path(folder))
    clean_up_at_exit(lambda: shutil.rmtree(folder, ignore_errors=True))
    return folder


def _lock(folder: Path) -> int:
    # Not filelock: every start comes here, and importing it takes 30 ms. Windows, which has no fcntl, never does.
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle
