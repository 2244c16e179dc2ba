"""A team of MPI's ranks."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import DarkclError, UsageError
from darkcl.ranks.launching import Launch
from darkcl.ranks.library import library
from darkcl.ranks.team import RankError, Team
from darkcl.ranks.watch import Watch
from darkcl.ranks.witness import start_limited_to

T = TypeVar("T")

_PATIENCE = "20"  # Seconds.
_MOST_PATIENCE = 86400
_STARTS_IN_PATIENCES = 6  # A cluster's hosts may take long to load Python.
_LONGEST_NAP = 0.002


def read_patience() -> int:
    """For how many seconds a rank may be silent."""
    patience = os.environ.get("DARKCL_PATIENCE") or _PATIENCE
    if not (patience.isdecimal() and 2 <= float(patience) <= _MOST_PATIENCE):
        raise UsageError(f"DARKCL_PATIENCE must be from 2 to {_MOST_PATIENCE} whole seconds, not {patience!r}")
    return int(patience)


class MpiTeam(Team):
    def __init__(self, launch: Launch, patience: int, complain: Callable[[str], None]) -> None:
        self._mpi = library()
        with start_limited_to(_STARTS_IN_PATIENCES * patience):
            allows_threads = self._mpi.Init_thread(self._mpi.THREAD_MULTIPLE) == self._mpi.THREAD_MULTIPLE
        self._comm, vendor = self._mpi.COMM_WORLD, self._mpi.get_vendor()[0]
        if self._comm.size != launch.size:
            raise DarkclError(
                f"{launch.variable} says that there are {launch.size} ranks, but {vendor} finds {self._comm.size}. "
                "Use that library's own mpiexec, or give srun the --mpi= that suits it. "
                f"For separate jobs, unset {launch.variable}."
            )
        if not allows_threads:
            raise DarkclError(f"this build of {vendor} lacks MPI_THREAD_MULTIPLE, which darkcl needs")
        self.rank, self.hosts = self._comm.rank, self._comm.allgather(socket.gethostname())
        self._watch = Watch(self, self._comm.Dup(), patience, complain)
        self._agreed: RankError | None = None  # The failure that all the ranks know of.

    def fail(self, failure: RankError) -> None:
        """Every rank raises it at their next meeting. If that is not soon, the job is aborted."""
        if not (self._agreed or self._watch.pending):
            self._watch.pending = failure

    def leave(self) -> RankError | None:
        """Wait for the others, and give the failure that has ended the job, if any."""
        with suppress(RankError):
            self._meet()
        self._watch.close()
        self._mpi.Finalize()
        return self._agreed

    def from_leader(self, make: Callable[[], T]) -> T:
        value = make() if self.leads else None
        self._meet()
        given: T = self._comm.bcast(value)
        return given

    def from_all(self, value: T) -> list[T]:
        self._meet()
        return list(self._comm.allgather(value))

    def to_leader(self, value: T) -> list[T]:
        self._meet()
        return list(self._comm.gather(value) or [])

    def add_up(self, values: NDArray[Any]) -> None:
        self._meet()
        self._comm.Allreduce(self._mpi.IN_PLACE, values)

    def require_no_failure(self) -> None:
        if failure := self._agreed or self._watch.fatal or self._watch.pending:
            raise failure

    def _meet(self) -> None:
        """Before each exchange, so that none begins that a failed rank would not finish."""
        if ended := self._agreed or self._watch.fatal:
            raise ended
        own = self._watch.pending
        failed = np.array([bool(own)], np.int32)
        meeting, started = self._comm.Iallreduce(self._mpi.IN_PLACE, failed), time.perf_counter()
        self._unfinished = meeting, failed  # MPI may write there for as long as this process lives.
        while not meeting.Test():  # MPI's own wait would spin on a core that a CPU device needs.
            if self._watch.fatal:
                raise self._watch.fatal
            time.sleep(min((time.perf_counter() - started) / 50, _LONGEST_NAP))
        if failed[0]:
            self._agreed = first = next(filter(None, self._comm.allgather(own)))
            self._watch.pending = None
            raise first
