"""Contexts, threads, forks and caches: nothing that one use leaves behind can spoil another."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from faults import SMALL_DETECTOR, Driver
from support import WINDOWS, assert_close, net, oracle, random_input, random_picture, rows_of, section, write_model

import darkcl
from darkcl.device import cache
from darkcl.device.device import Device, open_device
from darkcl.device.workarounds import pocl_cache

posix_only = pytest.mark.skipif(os.name != "posix", reason="this needs fork and file locks")

POOLING = net(6, 4, 1) + section("maxpool", size=2, stride=2)

RUN_POOLING = """
import sys, darkcl, numpy
network = darkcl.load(sys.argv[1])
def run():
    return network.forward(numpy.arange(24).reshape(1, 1, 4, 6))[0].ravel().tolist()
assert run() == [7, 9, 11, 19, 21, 23]
"""


@pytest.fixture
def small(tmp_path):
    return write_model(tmp_path, SMALL_DETECTOR)


def test_networks_in_two_contexts_take_turns_and_outlive_each_other(monkeypatch, tmp_path):
    driver = Driver(monkeypatch, tmp_path)
    first = darkcl.load(*driver.model)
    driver.restart()
    second = darkcl.load(*driver.model)
    assert first._predictor.runner.device._context != second._predictor.runner.device._context
    for network in (first, second, first):
        np.testing.assert_array_equal(driver.boxes(network), driver.right_boxes)
    del first, network
    gc.collect()
    np.testing.assert_array_equal(driver.boxes(second), driver.right_boxes)


def test_threads_share_a_network_and_load_their_own(small):
    shared, pictures = darkcl.load(*small), [random_picture(20 + seed, 30, seed) for seed in range(8)]
    expected = [rows_of(shared.detect(picture)) for picture in pictures]

    def work(index):
        for network in [shared, darkcl.load(*small)] * 10:
            np.testing.assert_array_equal(rows_of(network.detect(pictures[index])), expected[index])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_a_thousand_networks_leave_nothing_behind(tmp_path):
    model, x = write_model(tmp_path, POOLING), random_input(1, 1, 4, 6)

    def holdings_after(count):
        for _ in range(count):
            darkcl.load(*model).forward(x)
        gc.collect()
        return open_device().free_memory, len(list(Path("/dev/fd").glob("*"))), len(gc.get_objects())

    memory, files, objects = holdings_after(10)
    later_memory, later_files, later_objects = holdings_after(1000)
    assert later_memory == memory
    assert WINDOWS or later_files == files  # Windows has no /dev/fd.
    assert later_objects < objects + 500


def test_a_dropped_network_frees_its_memory_at_once(small):
    gc.collect()
    before, network = open_device().free_memory, darkcl.load(*small)
    network.detect(random_picture())
    assert open_device().free_memory < before
    del network
    assert open_device().free_memory == before


def test_what_follows_a_write_on_the_other_queue_sees_it():
    device = open_device()
    values, last = np.arange(1 << 22, dtype=np.int32), np.empty(16, np.int32)
    buffer = device.upload(np.zeros_like(values))
    _in_flight = device.write_parts(buffer, np.split(values, [5, 1 << 21]), beside=True)
    device.read(buffer, last, offset=values.nbytes - 64)
    np.testing.assert_array_equal(last, values[-16:])


def test_a_second_frame_only_enqueues(small, monkeypatch):
    network = darkcl.load(*small)
    first = rows_of(network.detect(random_picture()))
    for owner, name in ((Device, "_finish_build"), (cl, "Kernel"), (cl, "Buffer"), (Device, "bind")):
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} was called again"))
    np.testing.assert_array_equal(rows_of(network.detect(random_picture())), first)


def test_a_warm_start_compiles_and_checks_nothing(monkeypatch, tmp_path):
    driver = Driver(monkeypatch, tmp_path)
    driver.boxes()
    driver.restart()
    monkeypatch.setattr("darkcl.runtime.trial.Trial.__init__", lambda *_: pytest.fail("a kernel was checked again"))
    np.testing.assert_array_equal(driver.boxes(), driver.right_boxes)
    assert driver.built == []


def test_nothing_relies_on_what_new_memory_holds(detector, monkeypatch):
    clean, allocate = rows_of(darkcl.load(*detector).detect(random_picture())), Device.allocate

    def allocate_garbage(device, size, *flags):
        buffer = allocate(device, size, *flags)
        device.write(buffer, np.full(size, 0xFF, np.uint8))
        return buffer

    monkeypatch.setattr(Device, "allocate", allocate_garbage)
    network, x = darkcl.load(*detector), random_input(1, 3, 32, 48)
    np.testing.assert_array_equal(rows_of(network.detect(random_picture())), clean)
    assert_close(network.forward(x), oracle(*detector, x))


@pytest.fixture
def start(tmp_path):
    """Starts a script in a process whose home is `home`, with no other cache."""
    cfg, _ = write_model(tmp_path, POOLING)

    def start_script(script, home, **more):
        own = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        environment = own | {"HOME": str(home), **more}
        command = [sys.executable, "-c", script, cfg]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return start_script


def finish(*processes):
    for process in processes:
        try:
            assert (process.communicate(timeout=600)[0], process.returncode) == ("", 0)
        finally:
            process.kill()


@posix_only
def test_parallel_first_runs_and_then_every_cached_file_damaged(start, tmp_path):
    home = tmp_path / "home"
    finish(*[start(RUN_POOLING, home) for _ in range(2)])
    files = [path for path in home.rglob("*") if path.is_file()]
    assert files and not [path for path in files if path.suffix == ".part"]
    for path in files:
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2].ljust(len(data), b"x"))
    finish(start(RUN_POOLING, home))


@posix_only
def test_no_cache_can_be_written(start, tmp_path):
    (file := tmp_path / "file").touch()  # Permissions would not stop root.
    finish(start(RUN_POOLING, file / "home", POCL_CACHE_DIR=str(file / "pocl")))


@posix_only
def test_a_fork_works_before_first_use_and_is_a_clear_error_after_it(start, tmp_path):
    script = f"""
import os, signal, sys, warnings, darkcl
warnings.simplefilter("ignore", DeprecationWarning)
def in_child(work):
    if not (child := os.fork()):
        signal.alarm(300)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
def refused():
    for use in (run, lambda: darkcl.load(sys.argv[1])):
        try:
            use()
        except darkcl.DeviceError as error:
            assert "spawn" in str(error)
        else:
            sys.exit("it was not refused")
in_child(lambda: exec({RUN_POOLING!r}, {{}}))
{RUN_POOLING}
in_child(refused)
assert darkcl.load(sys.argv[1]).forward(numpy.ones((2, 1, 4, 6)))[0].sum() == 12
"""
    finish(start(script, tmp_path / "home"))


def test_a_cached_value_is_whole_or_absent(monkeypatch, tmp_path):
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    cache.remember("value", b"payload")
    whole = (tmp_path / "value").read_bytes()
    assert cache.recall("value") == b"payload"
    for index in range(len(whole)):
        for damaged in (whole[:index], whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]):
            (tmp_path / "value").write_bytes(damaged)
            assert cache.recall("value") is None


@posix_only
def test_folders_of_killed_processes_are_removed_and_those_in_use_are_not(tmp_path):
    in_use, abandoned = Path(pocl_cache._claim_folder(tmp_path)), tmp_path / "darkcl-pocl-killed"
    abandoned.mkdir()
    for folder in (in_use, abandoned):
        os.utime(folder, (0, 0))
    pocl_cache._claim_folder(tmp_path)
    assert (in_use.exists(), abandoned.exists()) == (True, False)
