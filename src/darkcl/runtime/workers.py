"""Do risky work in child processes: a crash there is only a verdict, and several compilers run at once."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from darkcl.device.device import Device, reopen_device
from darkcl.device.discovery import usable_cores
from darkcl.device.target import MIB
from darkcl.device.workarounds.foreign_caches import pocl_environment
from darkcl.errors import DeviceError
from darkcl.runtime.verdicts import Job, Verdict, builds_allowed, judge

T = TypeVar("T")

_MOST_WORKERS = 16
_MEMORY_FOR_A_WORKER = 1024 * MIB  # Each has a compiler, and a context on the device.
_SECONDS_TO_START = 120
_SECONDS_FOR_A_JOB = 900  # The Raspberry Pi compiles slowly; only a hang takes longer.
_LAST_WORDS = 2000  # Bytes of a dead child's output that are worth showing.
# Ctrl-C, a shutdown or a lack of memory says nothing about the kernel.
_FROM_OUTSIDE = {-each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")}


class ChildDiedError(DeviceError):
    def __init__(self, message: str, by_own_fault: bool) -> None:
        super().__init__(message)
        self.by_own_fault = by_own_fault


class NoChildError(Exception):
    """This program cannot start a Python that opens the same device."""


class Child:
    """Calls functions on its own copy of a device. It starts at the first call, and again after a death."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()
        self._hung = False

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(device, *arguments)`."""
        try:
            request = pickle.dumps((function, arguments))
            if self._process is None:
                self._start()
        except (OSError, pickle.PickleError, AttributeError, ChildDiedError) as error:
            raise NoChildError(str(error)) from None
        result: T = self._exchange(request, _SECONDS_FOR_A_JOB)
        return result

    def _start(self) -> None:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise OSError("this program has no Python interpreter to start")
        own = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1", **pocl_environment()}
        self._hung, self._output = False, self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Not multiprocessing, whose children run the user's main script again.
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env=os.environ | own,
        )
        self._process = self._held.enter_context(process)
        self._exchange(pickle.dumps((self._device.index, self._device.target)), _SECONDS_TO_START)

    def _exchange(self, request: bytes, seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        timer = threading.Timer(seconds, self._give_up_waiting)
        timer.daemon = True
        timer.start()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise self._post_mortem(process) from None
        finally:
            timer.cancel()

    def _give_up_waiting(self) -> None:
        self._hung = True
        self.kill()

    def _post_mortem(self, process: "subprocess.Popen[bytes]") -> ChildDiedError:
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        status = process.wait()
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _LAST_WORDS))
        last_words = self._output.read().decode(errors="replace")
        self.stop()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        what = "hung" if self._hung else f"died ({how})"
        message = f"the process that was checking it {what}\n{last_words}".strip()
        return ChildDiedError(message, self._hung or status not in _FROM_OUTSIDE)

    def kill(self) -> None:
        """Any thread may call this, to end a call that another is waiting for."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        self.kill()
        self._process = None
        with suppress(OSError):
            self._held.close()


def judge_in_children(device: Device, jobs: Sequence[Job]) -> Generator[tuple[Job, Verdict | None], None, None]:
    """Each job with its verdict, as they finish. The verdict is None if no child could be started."""
    cores = len(usable_cores())
    count = max(1, min(cores, _MOST_WORKERS, (len(jobs) + 1) // 2, device.target.memory // _MEMORY_FOR_A_WORKER))
    waiting = deque(sorted(jobs, key=lambda job: -sum(map(len, job.sources.values()))))
    done: SimpleQueue[tuple[Job, Verdict | None]] = SimpleQueue()

    def work(child: Child) -> None:
        usable = True
        while job := _next(waiting):
            verdict = None
            try:
                verdict = _judge_in(child, job) if usable else None
            except Exception:  # The caller judges the job itself then, and meets any real error there.
                usable = False
            done.put((job, verdict))
        child.stop()

    # Plain threads: an executor refuses work once the main thread has ended, though others go on.
    children = [Child(device) for _ in range(count)]
    threads = [threading.Thread(target=work, args=(child,), daemon=True) for child in children]
    for thread in threads:
        thread.start()
    try:
        for _ in jobs:
            yield done.get()
    finally:
        waiting.clear()
        for child, thread in zip(children, threads, strict=True):
            while thread.is_alive():
                child.kill()
                thread.join(0.1)


def _next(waiting: deque[Job]) -> Job | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _judge_in(child: Child, job: Job) -> Verdict:
    for _ in range(builds_allowed(job.target)):
        try:
            verdict = child.call(_verdict_alone, job)
        except ChildDiedError as death:
            verdict = Verdict(str(death), lasting=death.by_own_fault)
            if verdict.lasting:
                continue
        break
    if verdict.fault:
        child.stop()  # A failed kernel may have ruined its context.
    return verdict


def _verdict_alone(device: Device, job: Job) -> Verdict:
    return judge(device, job)[0]


def serve() -> None:
    """A child's whole life: answer calls from stdin until it closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print, and must not do so into the answers.
    device, answer = reopen_device(*pickle.load(sys.stdin.buffer)), "ready"
    with suppress(EOFError):
        while True:
            answers.write(pickle.dumps(answer))
            answers.flush()
            function, arguments = pickle.load(sys.stdin.buffer)
            answer = function(device, *arguments)
