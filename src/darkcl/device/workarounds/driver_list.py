"""Restore OCL_ICD_FILENAMES when the program that started this one has cut it short.

Some OpenCL loaders split that list where it lies in the environment, so their process's children inherit only its
first driver. Open MPI's mpiexec is such a process, since it asks OpenCL for the machine's layout. Its ranks would
silently lose their GPUs. The other names still follow the first in that process's memory.

This can go when loaders copy the list before they split it.
"""

import os
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

_VARIABLE = "OCL_ICD_FILENAMES"


@cache
def restore_driver_list(parent: int = 0) -> None:
    """A process that has detached gives the id of the one that started it."""
    if not (first := os.environ.get(_VARIABLE)) or os.pathsep in first:
        return
    ancestor = Path(f"/proc/{parent or os.getppid()}")
    with suppress(OSError, ValueError):  # Stop at an ancestor that we may not read, or that has another list.
        while True:
            entries = os.fsdecode((ancestor / "environ").read_bytes()).split("\0")
            after = entries[entries.index(f"{_VARIABLE}={first}") + 1 :]
            if rest := list(takewhile(lambda entry: entry and "=" not in entry, after)):
                os.environ[_VARIABLE] = os.pathsep.join([first, *rest])
                return
            ancestor = Path("/proc", (ancestor / "stat").read_bytes().rpartition(b")")[2].split()[1].decode())
