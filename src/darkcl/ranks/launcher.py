"""Start ranks on this machine, and tell whether this process is one."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from darkcl.errors import DarkclError
from darkcl.interruptions import on_interruption
from darkcl.ranks.mpi_library import INSTALL_MPI, load_mpi

# What MPICH's and Intel's, Open MPI's and Slurm's launchers set. A Slurm script that is no job step has none.
_VARIABLES = [
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_SAVED_STDIN, _RELAUNCHED = "_DARKCL_SAVED_STDIN", "_DARKCL_LAUNCHER"
# Open MPI would hold each rank to one core, and refuse more ranks than cores.
_OPEN_MPI_FLAGS = ("--bind-to", "none", "--oversubscribe")


class Launch(NamedTuple):
    rank: int
    size: int
    variable: str  # The one that gives the size.


def launched() -> Launch | None:
    """None unless a launcher has started this process as one of several."""
    for rank, size in _VARIABLES:
        if os.environ.get(rank, "").isdecimal() and os.environ.get(size, "").isdecimal():
            launch = Launch(int(os.environ[rank]), int(os.environ[size]), size)
            return launch if launch.size > 1 else None
    return None


def become_launcher(count: int, arguments: Sequence[str], reads_stdin: bool) -> NoReturn:
    """Run this command again on `count` ranks, under mpiexec, and exit with its status."""
    if _RELAUNCHED in os.environ:  # Each rank would start as many again, without end.
        raise DarkclError(f"darkcl cannot tell which rank {os.environ[_RELAUNCHED]} has started. {INSTALL_MPI}")
    flags = _OPEN_MPI_FLAGS if load_mpi().get_vendor()[0] == "Open MPI" else ()
    # mpi4py prefers this environment's library to the system's, so the launcher must too.
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    if not (launcher := shutil.which("mpiexec", path=os.pathsep.join(folders))):
        raise DarkclError(f"-gpus needs an MPI library's `mpiexec`, and none is on the PATH. {INSTALL_MPI}")
    if reads_stdin and sys.stdin:  # MPICH's launcher gives up on more than 64 KiB of it.
        with tempfile.NamedTemporaryFile(prefix="darkcl-", delete=False) as saved:
            shutil.copyfileobj(sys.stdin.buffer, saved)
        os.environ[_SAVED_STDIN] = saved.name
    os.environ[_RELAUNCHED] = launcher
    _read_stdin_from(os.devnull)
    sys.stdout.flush()
    command = "-n", str(count), sys.executable, "-P", "-m", "darkcl", *arguments
    if sys.platform == "win32":
        _run_in_child([launcher, *command])
    os.execv(launcher, [launcher, *flags, "-host", f"localhost:{count}", *command])


def _run_in_child(command: list[str]) -> NoReturn:
    """For Windows, whose `execv` returns to the shell at once, loses the exit status and splits arguments at spaces."""
    try:
        with on_interruption(lambda _: None):  # The console sends Ctrl-C to the child too.
            sys.exit(subprocess.call(command))
    finally:
        if saved := os.environ.pop(_SAVED_STDIN, None):
            Path(saved).unlink(missing_ok=True)


def take_saved_stdin() -> None:
    if saved := os.environ.pop(_SAVED_STDIN, None):
        _read_stdin_from(saved)
        with suppress(PermissionError):  # Windows cannot delete an open file, so `_run_in_child` does it later.
            Path(saved).unlink()


def _read_stdin_from(path: str) -> None:
    if (descriptor := os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))) != 0:
        os.dup2(descriptor, 0)
        os.close(descriptor)
    os.set_inheritable(0, True)
