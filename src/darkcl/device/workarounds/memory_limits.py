"""Refuse work that would not fit under `ulimit -v` or `ulimit -d`, before a driver tries it.

PoCL and LLVM do not check all of their allocations. When one fails, they crash or hang: in starting their threads, in
compiling, in handing out a binary, and at a buffer's first use.

This can go when PoCL reports CL_OUT_OF_HOST_MEMORY in all four cases.
"""

import re
import sys
from contextlib import suppress
from pathlib import Path

from darkcl.device.target import MIB

# What each step takes on the PoCL wheel, with a margin.
TO_START_DRIVERS = 384 * MIB
FOR_A_DRIVER_THREAD = 96 * MIB  # A stack, a printf buffer and a malloc arena.
TO_COMPILE = 384 * MIB  # PoCL takes 256 MiB to write out a binary of any size.
TO_RUN = 48 * MIB


def _limits() -> dict[str, int]:
    """In bytes, by the field of /proc/self/status that counts against each."""
    if sys.platform != "linux":
        return {}
    import resource

    kinds = {"VmSize": resource.RLIMIT_AS, "VmData": resource.RLIMIT_DATA}
    return {field: limit for field, kind in kinds.items() if (limit := resource.getrlimit(kind)[0]) >= 0}


def memory_limit() -> int | None:
    return min(_limits().values(), default=None)


def memory_left() -> int | None:
    """None if there is no limit."""
    if limits := _limits():
        with suppress(OSError, KeyError):
            used = dict(re.findall(r"(Vm\w+):\s*(\d+) kB", Path("/proc/self/status").read_text(errors="replace")))
            return max(0, min(limit - 1024 * int(used[field]) for field, limit in limits.items()))
    return None


def memory_shortage(needed: int, purpose: str) -> str:
    """A message for the user, or nothing if there is room."""
    if (left := memory_left()) is None or left >= needed:
        return ""
    return (
        f"{needed // MIB} MiB of memory is needed to {purpose}, but this process's limit leaves {left // MIB} MiB. "
        "Raise the limit (`ulimit -v`, `ulimit -d`)."
    )
