"""Run the command on several ranks, under a real mpiexec."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections import defaultdict
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from commands import Done

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
DARKCL = sys.executable, "-m", "darkcl"
HUNG = 120  # Seconds. Only a job that hangs takes so long.
_OPEN_MPI = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py") and sys.platform == "linux"), reason="this needs mpi4py and mpiexec, on Linux"
)


def on_ranks(count, *arguments):
    return [MPIEXEC, "-n", count, *DARKCL, *arguments]


@contextmanager
def started(command, cwd, stdin=subprocess.DEVNULL, **env):
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        list(map(str, command)), cwd=cwd, env=os.environ | _OPEN_MPI | env, text=True, **pipes
    ) as job:
        try:
            yield job
        finally:
            for pid in _descendants(job.pid) if job.poll() is None else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def ended(job):
    out, err = job.communicate(timeout=HUNG)
    return Done(job.returncode, out, err)


def finished(command, cwd, **options):
    with started(command, cwd, **options) as job:
        done = ended(job)
    assert "Traceback" not in done.err, done.err
    return done


def succeeded(command, cwd, **options):
    done = finished(command, cwd, **options)
    assert done.code == 0, done.err
    return done


def read_until(job, words):
    assert any(words in line for line in job.stdout), job.stderr.read()


def processes_of(job, rank):
    """The one that the launcher started, and the one that does the work."""
    marks = {f"PMI_RANK={rank}".encode(), f"OMPI_COMM_WORLD_RANK={rank}".encode()}
    return [
        pid
        for pid in _descendants(job.pid)
        if marks.intersection(Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
    ][:2]


def _descendants(pid):
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children[int(stat.read_text().rpartition(")")[2].split()[1])].append(int(stat.parent.name))
    family = [pid]
    for member in family:
        family += children[member]
    return family
