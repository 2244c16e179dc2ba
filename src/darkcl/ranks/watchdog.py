"""Abort the job when a rank's heartbeat stops, or when a rank has failed and the others do not reach a barrier."""

import faulthandler
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from darkcl.ranks.group import ProcessGroup, RankError

_TICK = 0.1  # Seconds. Time is counted in ticks, so that a job that is suspended as a whole can go on.
_TICKS_PER_HEARTBEAT = 5
_SECONDS_TO_MEET = 3  # For the ranks to reach a barrier, where they all learn of a failure.
_SECONDS_TO_CLOSE = 3  # Then for rank 0 to close its files.
_SECONDS_FOR_OUTPUT = 0.3  # A launcher drops what it has not yet passed on when a job is aborted.
_SECONDS_TO_ABORT = 3
_HEARTBEAT, _FAILURE = 1, 2


class Watchdog:
    """Each rank's thread listens for the previous rank's heartbeat. Failures go to rank 0, so each is reported once."""

    def __init__(self, process_group: ProcessGroup, comm: Any, timeout: float, complain: Callable[[str], None]) -> None:
        self._process_group, self._comm, self._timeout, self._complain = process_group, comm, timeout, complain
        self._before, self._after = (
            (process_group.rank - 1) % process_group.size,
            (process_group.rank + 1) % process_group.size,
        )
        self.pending: RankError | None = None  # This rank's own failure, until the others know of it.
        self.fatal: RankError | None = None  # The one that the job is being aborted for.
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """It does not return if the job is being aborted."""
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            self.fatal = self._listen()
        except RuntimeError as error:  # As MPI's errors are.
            self.fatal = RankError(
                f"{self._process_group.title(self._process_group.rank)} lost touch with the others: {error}"
            )
        if not self.fatal:
            return
        grace = _SECONDS_TO_CLOSE + self._process_group.seconds_to_save
        if self._process_group.is_root:
            self._closing.wait(grace)
        else:
            self._tell_leader(self.fatal, grace + 1)
        # MPI_Abort waits for the launcher, which may be out of reach. This timer needs no Python to fire.
        faulthandler.dump_traceback_later(_SECONDS_TO_ABORT, exit=True, file=os.open(os.devnull, os.O_WRONLY))
        with suppress(OSError):
            self._complain(str(self.fatal))
        time.sleep(_SECONDS_FOR_OUTPUT)
        self._comm.Abort(self.fatal.status)

    def _tell_leader(self, failure: RankError, seconds: float) -> None:
        """This returns only if rank 0 has not ended the job within `seconds`."""
        with suppress(RuntimeError):
            sending = self._comm.isend(failure, 0, _FAILURE)
            for _ in range(round(seconds / _TICK)):
                sending.Test()
                time.sleep(_TICK)

    def _listen(self) -> RankError | None:
        """Returns a failure, or None once closed. A rank marks its last heartbeat, so that none is left unread."""
        comm, sending = self._comm, None
        ticks = silent = failing = 0
        said_last = heard_last = False
        while not (said_last and heard_last and not sending):
            if sending and sending.Test():
                sending = None
            if not (sending or said_last) and (ticks % _TICKS_PER_HEARTBEAT == 0 or self._closing.is_set()):
                said_last = self._closing.is_set()
                sending = comm.isend(said_last, self._after, _HEARTBEAT)
            while beat := comm.improbe(self._before, _HEARTBEAT):
                heard_last, silent = beat.recv(), 0
            if report := comm.improbe(tag=_FAILURE):
                failure: RankError = report.recv()
                return failure
            if (pending := self.pending) and failing * _TICK > _SECONDS_TO_MEET:
                return pending
            if silent * _TICK > self._timeout:
                return RankError(
                    f"{self._process_group.title(self._before)} has not been heard from for {self._timeout:g} seconds: "
                    "it has died, or is stopped or cut off"
                )
            ticks, silent, failing = ticks + 1, silent + (not heard_last), failing + bool(pending)
            time.sleep(_TICK)
        return None
