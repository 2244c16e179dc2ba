"""A team of MPI's ranks."""

import os
import socket
import time
from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

from darkcl.errors import DarkclError, UsageError
from darkcl.ranks.launching import Launch
from darkcl.ranks.library import library
from darkcl.ranks.team import Team
from darkcl.ranks.watch import Watch

T = TypeVar("T")

_PATIENCE = "20"  # Seconds.
_LONGEST_NAP = 0.002


class MpiTeam(Team):
    def __init__(self, launch: Launch, complain: Callable[[str], None]) -> None:
        patience = os.environ.get("DARKCL_PATIENCE") or _PATIENCE
        if not patience.isdecimal() or int(patience) < 2:
            raise UsageError(f"DARKCL_PATIENCE must be a whole number of seconds from 2, not {patience!r}")
        self._mpi = library()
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
        self.watch = Watch(self, self._comm.Dup(), int(patience), complain)

    def leave(self) -> None:
        self._meet()
        self.watch.close()
        self._mpi.Finalize()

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

    def _meet(self) -> None:
        """MPI's own wait would spin on a core that a CPU device needs, and be deaf to Ctrl-C and to failures."""
        meeting, started = self._comm.Ibarrier(), time.perf_counter()
        while not meeting.Test():
            if self.watch.failure:
                raise self.watch.failure
            time.sleep(min((time.perf_counter() - started) / 50, _LONGEST_NAP))
