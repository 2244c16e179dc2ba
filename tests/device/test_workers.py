"""Kernels are checked in worker processes, and only a worker's own crash is held against a kernel."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from contextvars import copy_context

import pytest
from faults import Fatal, copying_job, reopened

from darkcl.device import cache
from darkcl.device.device import Device, open_device
from darkcl.device.target import Quirk
from darkcl.runtime import engine, maths, verdicts, workers
from darkcl.runtime.engine import Engine

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="this needs SIGSTOP or fork")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))


@pytest.fixture
def check(tmp_path):
    """The fault, and the cached verdict, of a kernel whose first few checks each get a signal."""

    def check_job(signal_number, times=99):
        device = open_device()
        job = copying_job(device.target, Fatal(1, signal_number, str(tmp_path / "tally"), times))
        return Engine(device).check([job])[job.key].fault, verdicts.recall(job)

    return check_job


def test_a_repeated_crash_is_a_verdict_with_the_drivers_output(check):
    fault, remembered = check(signal.SIGABRT)
    assert "died" in fault and "LLVM ERROR: out of registers" in fault
    assert remembered.fault == fault


@pytest.mark.parametrize("name", ["SIGTERM", "SIGSEGV"])
def test_after_one_death_the_kernel_is_checked_again_and_used(check, name):
    fault, remembered = check(getattr(signal, name), times=1)
    assert (fault, remembered.fault) == ("", "")


def test_being_ended_from_outside_every_time_is_not_held_against_the_kernel(check):
    fault, remembered = check(signal.SIGTERM if sys.platform == "win32" else signal.SIGALRM)
    assert "died" in fault
    assert remembered is None


def test_on_windows_only_an_exception_or_an_abort_is_a_crash():
    ended, crashed = [1, 2, 15, 0xFFFFFFFF, 0xC000013A, 0x40010004], [3, 0xC0000005, 0xC00000FD, 0xC0000409]
    assert [status for status in ended + crashed if workers.is_crash(status, "win32")] == crashed


@posix_only
def test_a_repeated_hang_is_a_verdict(check, monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_FOR_A_JOB", 0.2)
    assert "hung" in check(signal.SIGSTOP)[1].fault


@pytest.mark.skipif(sys.platform != "linux", reason="this needs /proc")
def test_a_death_is_noticed_though_another_process_holds_the_pipe():
    worker = workers.Worker(open_device())
    worker.call(bool)
    holder = os.open(f"/proc/self/fd/{worker._process.stdout.fileno()}", os.O_WRONLY)
    try:
        worker.kill()
        with pytest.raises(workers.WorkerDiedError, match="died") as raised:
            worker.call(bool)
        assert not raised.value.by_own_fault
    finally:
        os.close(holder)


def test_every_build_is_made_in_a_worker_where_the_compiler_may_abort(monkeypatch):
    device = reopened(Quirk.COMPILER_MAY_ABORT)
    monkeypatch.setattr(Device, "build", lambda *_: pytest.fail("this process compiled"))
    job = copying_job(device.target)
    assert Engine(device).check([job])[job.key].fault == ""
    assert max(maths.maths_errors(device).values()) < 1e-4


@pytest.mark.parametrize("python", ["", "/bin/false", "/no/such/python"])
def test_without_a_python_to_start_the_check_is_made_here(check, python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    assert check(0, times=0)[0] == ""


def test_without_a_thread_to_start_the_check_is_made_here(check, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert check(0, times=0)[0] == ""


IN_A_POOL = """
import multiprocessing
from darkcl.device.device import open_device
from darkcl.runtime.workers import Worker

def work():
    worker = Worker(open_device())
    try:
        return multiprocessing.current_process().daemon, worker.call(bool)
    finally:
        worker.stop()

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(work) == (True, True)
"""


@posix_only
def test_a_daemonic_process_can_start_workers():
    subprocess.run([sys.executable, "-c", IN_A_POOL], check=True, timeout=300)


def test_the_cache_lock_excludes_but_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(cache, "_LOCK_TIMEOUT_SECONDS", 0.1)
    with cache.locked("a") as first, cache.locked("a") as second, cache.locked("b") as other:
        assert (first, second, other) == (False, True, False)
    with cache.locked("a") as later:
        assert not later


@pytest.mark.parametrize("done_meanwhile", [False, True])
def test_progress_is_shown_while_waiting_for_the_lock(monkeypatch, done_meanwhile):
    device, reports = open_device(), []
    job = copying_job(device.target)
    monkeypatch.setattr(engine, "_JOBS_WORTH_WORKERS", 1)

    @contextmanager
    def waiting(*subject):
        assert reports == [(0, 1)]
        if done_meanwhile:
            verdicts.remember(job, verdicts.judge(device, job)[0])
        yield True

    monkeypatch.setattr(engine, "locked", waiting)
    context = copy_context()
    context.run(engine.compile_progress.set, lambda *progress: reports.append(progress))
    assert context.run(Engine(device).check, [job])[job.key].fault == ""
    assert reports == [(0, 1), (1, 1)]
