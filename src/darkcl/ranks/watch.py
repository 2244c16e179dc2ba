"""End the job when any rank fails or falls silent, whatever the others are waiting for."""

import faulthandler
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from darkcl.ranks.team import RankError, Team

_TICK = 0.1  # Seconds. Time is counted in ticks, so that a job that is suspended as a whole can go on.
_TICKS_IN_A_BEAT = 5
_SECONDS_TO_TIDY = 3  # For rank 0 to close its files and report, before the job is ended without that.
_SECONDS_FOR_OUTPUT = 0.3  # A launcher drops what it has not yet passed on when a job is aborted.
_SECONDS_TO_ABORT = 3
_BEAT, _FAILURE = 1, 2


class Watch:
    """A thread on each rank listens to the rank before it. Failures go to rank 0, so that each is reported once."""

    def __init__(self, team: Team, comm: Any, patience: float, complain: Callable[[str], None]) -> None:
        self._team, self._comm, self._patience, self._complain = team, comm, patience, complain
        self._before, self._after = (team.rank - 1) % team.size, (team.rank + 1) % team.size
        self.failure: RankError | None = None  # On rank 0, the first that it has heard of.
        self._closing, self._ending = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Once every rank has finished."""
        self._closing.set()
        self._thread.join()

    def fail(self, failure: RankError) -> NoReturn:
        if not self._team.leads:
            try:
                sending = self._comm.isend((str(failure), failure.status), 0, _FAILURE)
                for _ in range(round((_SECONDS_TO_TIDY + 2) / _TICK)):  # Rank 0 ends the job, if it lives.
                    sending.Test()
                    time.sleep(_TICK)
            except RuntimeError:  # As MPI's errors are.
                pass
        self._abort(failure)

    def _abort(self, failure: RankError) -> NoReturn:
        with self._ending:
            # MPI_Abort waits for the launcher, which may be out of reach. This timer needs no Python to fire.
            faulthandler.dump_traceback_later(_SECONDS_TO_ABORT, exit=True, file=os.open(os.devnull, os.O_WRONLY))
            try:
                if str(failure):
                    self._complain(str(failure))
                time.sleep(_SECONDS_FOR_OUTPUT)
            finally:
                self._comm.Abort(failure.status)
        raise SystemExit(failure.status)

    def _run(self) -> None:
        try:
            failure = self._listen()
        except RuntimeError as error:
            failure = RankError(f"{self._team.title(self._team.rank)} lost touch with the others: {error}")
        if failure:
            if self._team.leads:
                self.failure = failure
                time.sleep(_SECONDS_TO_TIDY)
            self.fail(failure)

    def _listen(self) -> RankError | None:
        """The last beat says that it is the last, so that no message is left unread."""
        comm, sending = self._comm, None
        ticks = silent = 0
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
                return RankError(*report.recv())
            if silent * _TICK > self._patience:
                return RankError(
                    f"{self._team.title(self._before)} has not been heard from for {self._patience:g} seconds: "
                    "it has died, or is stopped or cut off"
                )
            ticks, silent = ticks + 1, silent + 1
            time.sleep(_TICK / 10 if self._closing.is_set() else _TICK)
        return None
