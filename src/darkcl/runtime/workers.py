"""Judge kernels in child processes: a crash there is only a verdict, and several compilers run at once."""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from darkcl.device.device import Device, open_device
from darkcl.device.target import Family
from darkcl.runtime.verdicts import Job, Verdict, judge

_MOST_WORKERS = 8
_SECONDS_FOR_A_JOB = 900  # The Raspberry Pi compiles slowly; only a hang takes longer.


def judge_in_children(device: Device, jobs: Sequence[Job]) -> Iterator[tuple[Job, Verdict | None]]:
    """Each job with its verdict, as they finish. The verdict is None if no child could be started."""
    waiting = deque(sorted(jobs, key=lambda job: -sum(map(len, job.sources.values()))))
    done: SimpleQueue[tuple[Job, Verdict | None]] = SimpleQueue()

    def work() -> None:
        child = None
        with suppress(IndexError):
            while job := waiting.popleft():
                verdict = None
                try:
                    child = child or _Child(device.index)
                    verdict = child.ask(job)
                except (OSError, EOFError, pickle.PickleError, AttributeError):
                    pass
                finally:
                    done.put((job, verdict))
                # A failed kernel may have ruined the child's context.
                if child and (verdict is None or verdict.fault):
                    child.stop()
                    child = None
        if child:
            child.stop()

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = 1 if device.target.family == Family.VECTOR else min(cores, _MOST_WORKERS, (len(jobs) + 1) // 2)
    threads = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        for _ in jobs:
            yield done.get()
    finally:
        waiting.clear()
    for thread in threads:
        thread.join()


class _Child:
    def __init__(self, device_index: int) -> None:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("this program has no Python interpreter to start")
        # Not multiprocessing, whose children run the user's main script again.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({device_index})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        )
        try:
            self._receive()
        except (EOFError, pickle.PickleError):
            self.stop()
            raise

    def _receive(self) -> Any:
        assert self._process.stdout
        timer = threading.Timer(_SECONDS_FOR_A_JOB, self._process.kill)
        timer.daemon = True
        timer.start()
        try:
            return pickle.load(self._process.stdout)
        finally:
            timer.cancel()

    def ask(self, job: Job) -> Verdict:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(job))
        self._process.stdin.flush()
        try:
            verdict: Verdict = self._receive()
        except (EOFError, pickle.UnpicklingError):
            return Verdict(f"it killed the process that was checking it (exit status {self._process.wait()})")
        return verdict

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def serve(device_index: int) -> None:
    """A child's whole life: answer jobs from stdin until it closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print, and must not do so into the answers.
    device = open_device(device_index)
    pickle.dump("ready", answers)
    answers.flush()
    with suppress(EOFError):
        while True:
            pickle.dump(judge(device, pickle.load(sys.stdin.buffer))[0], answers)
            answers.flush()
