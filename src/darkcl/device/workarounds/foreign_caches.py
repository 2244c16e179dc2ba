"""Keep PoCL's and pyopencl's caches from ending a run. Ours holds every binary under a checksum, so neither is needed.

PoCL lists no device when its cache is unwritable, and aborts the process when a file in it is damaged.
pyopencl raises sqlite's errors in both cases.
"""

import atexit
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import pyopencl as cl

from darkcl.device.cache import cache_folder

_PREFIX = "darkcl-pocl-"
_SECONDS_TO_TAKE_A_LOCK = 60


class _Invokers(dict[object, object]):
    store_if_not_present = dict.setdefault


@cache
def keep_invokers_in_memory() -> None:
    """pyopencl generates a little Python for every kernel, and would store it in a database."""
    switched_off, cl._PYOPENCL_NO_CACHE = cl._PYOPENCL_NO_CACHE, True
    try:
        invoker: Any = import_module("pyopencl.invoker")
        invoker.invoker_cache = _Invokers()
    finally:
        cl._PYOPENCL_NO_CACHE = switched_off


@contextmanager
def pocl_settings() -> Iterator[None]:
    """For while drivers start, which is when PoCL reads where its cache is."""
    # Else PoCL compiles each kernel again for each work-group size, after we have checked it, and gains no speed.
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
    # PoCL waits for each file to reach the disk, so memory comes first.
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
            if time.time() - left.stat().st_mtime > _SECONDS_TO_TAKE_A_LOCK:
                os.close(_lock(left))
                shutil.rmtree(left)
    folder, owner = tempfile.mkdtemp(prefix=_PREFIX, dir=place), os.getpid()
    _lock(Path(folder))
    atexit.register(_remove, folder, owner)
    return folder


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child runs its parent's exit handlers.
        shutil.rmtree(folder, ignore_errors=True)


def _lock(folder: Path) -> int:
    import fcntl  # Windows has none.

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(handle)
        raise
    return handle
