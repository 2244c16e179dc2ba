"""Abort the job when a rank falls silent, or has failed and the others do not come to hear of it."""

import faulthandler
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from darkcl.ranks.team import RankError, Team

_TICK = 0.1  # Seconds. Time is counted in ticks, so that a job that is suspended as a whole can go on.
_TICKS_IN_A_BEAT = 5
_SECONDS_TO_MEET = 3  # For the ranks to end in good order.
_SECONDS_TO_TIDY = 3  # Then for rank 0 to close its files.
_SECONDS_FOR_OUTPUT = 0.3  # A launcher drops what it has not yet passed on when a job is aborted.
_SECONDS_TO_ABORT = 3
_BEAT, _FAILURE = 1, 2


class Watch:
    """A thread on each rank listens to the rank before it. Failures go to rank 0, so that each is reported once."""

    def __init__(self, team: Team, comm: Any, patience: float, complain: Callable[[str], None]) -> None:
        self._team, self._comm, self._patience, self._complain = team, comm, patience, complain
        self._before, self._after = (team.rank - 1) % team.size, (team.rank + 1) % team.size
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
            self.fatal = RankError(f"{self._team.title(self._team.rank)} lost touch with the others: {error}")
        if not self.fatal:
            return
        if self._team.leads:
            time.sleep(_SECONDS_TO_TIDY)
        else:
            self._tell_leader(self.fatal)
        # MPI_Abort waits for the launcher, which may be out of reach. This timer needs no Python to fire.
        faulthandler.dump_traceback_later(_SECONDS_TO_ABORT, exit=True, file=os.open(os.devnull, os.O_WRONLY))
        with suppress(OSError):
            self._complain(str(self.fatal))
        time.sleep(_SECONDS_FOR_OUTPUT)
        self._comm.Abort(self.fatal.status)

    def _tell_leader(self, failure: RankError) -> None:
        """It returns only if rank 0 has not ended the job in good time."""
        with suppress(RuntimeError):
            sending = self._comm.isend(failure, 0, _FAILURE)
            for _ in range(round((_SECONDS_TO_TIDY + 1) / _TICK)):
                sending.Test()
                time.sleep(_TICK)

    def _listen(self) -> RankError | None:
        """The last beat says that it is the last, so that no message is left unread."""
        comm, sending = self._comm, None
        ticks = silent = failing = 0
        said_last = heard_last = False
        while not (said_last and heard_last and not sending):
            if sending and sending.Test():
                sending = None
            if not (sending or said_last) and (ticks % _TICKS_IN_A_BEAT == 0 or self._closing.is_set()):
                said_last = self._closing.is_set()
                sending = comm.isend(said_last, self._after, _BEAT)
            while beat := comm.improbe(self._before, _BEAT):
                heard_last, silent = beat.recv(), 0
            if report := comm.improbe(tag=_FAILURE):
                failure: RankError = report.recv()
                return failure
            if (pending := self.pending) and failing * _TICK > _SECONDS_TO_MEET:
                return pending
            if silent * _TICK > self._patience:
                return RankError(
                    f"{self._team.title(self._before)} has not been heard from for {self._patience:g} seconds: "
                    "it has died, or is stopped or cut off"
                )
            ticks, silent, failing = ticks + 1, silent + (not heard_last), failing + bool(pending)
            time.sleep(_TICK)
        return None
