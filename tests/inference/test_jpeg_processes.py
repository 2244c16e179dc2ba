"""JPEGs that other processes decode have the same pixels, and whatever those cannot decode is left to the caller."""

import os
import signal
import socket
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import random_picture, rows_of

import darkcl
from darkcl.device.device import OutOfMemoryError
from darkcl.evaluation.accuracy import _CropFirst
from darkcl.inference import executor
from darkcl.network import predictor_of
from darkcl.vision import jpeg_processes
from darkcl.vision.images import centre_square, has_jpeg_suffix, to_pixels
from darkcl.vision.jpeg_processes import JpegProcesses

pytestmark = pytest.mark.skipif(not jpeg_processes.can_start(), reason="this needs Linux")

empty = partial(np.empty, dtype=np.uint8)


@pytest.fixture
def jpegs(tmp_path):
    """No two are alike, and their sizes vary."""
    paths, rng = [tmp_path / f"{index} é.jpg" for index in range(45)], np.random.default_rng(0)
    for index, path in enumerate(paths):
        Image.fromarray(rng.integers(0, 256, (20 + index, 31, 3), np.uint8)).save(path)
    return paths


@pytest.fixture
def processes():
    with closing(JpegProcesses(2, empty)) as started:
        yield started


@pytest.fixture
def threads(monkeypatch):
    """A pool's thread holds its last result for a moment, so a test that looks for leaks waits for these to end."""
    monkeypatch.setattr("darkcl.threads._pool", lambda name: pool)
    with ThreadPoolExecutor(2) as pool:
        yield pool


def test_the_pixels_are_the_same_and_blocks_are_reused(processes, jpegs):
    expected = list(map(to_pixels, jpegs))
    for got, wanted in zip(processes.decode(jpegs * 20, True), expected * 20, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_pixels_that_the_reader_keeps_are_never_overwritten(jpegs):
    with closing(JpegProcesses(1, empty)) as processes:
        kept = [None if each is None else each[1:] for each in processes.decode(jpegs * 10, True)]
    assert kept[0] is not None and kept[-1] is None
    for got, path in zip(kept, jpegs * 10, strict=True):
        assert got is None or np.array_equal(got, to_pixels(path)[1:])


def test_unusual_files_are_left_to_the_caller(processes, jpegs, tmp_path, monkeypatch):
    turned, cut, huge, png = jpegs[:4]
    (tags := Image.Exif())[0x0112] = 6
    Image.fromarray(random_picture()).save(turned, exif=tags)
    cut.write_bytes(cut.read_bytes()[:700])
    Image.new("RGB", (3000, 2000)).save(huge)
    Image.fromarray(random_picture()).save(png, "PNG")
    paths = [turned, cut, huge, png, tmp_path / "absent.jpg", "a\0.jpg", jpegs[4]]
    assert [each is None for each in processes.decode(paths, True)] == [True] * 6 + [False]
    np.testing.assert_array_equal(next(processes.decode(paths, False)), to_pixels(turned, exif=False))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert next(processes.decode(jpegs[4:5], True)) is None


def assert_decoded(decoded, paths):
    for got, path in zip(decoded, paths, strict=True):
        np.testing.assert_array_equal(got, to_pixels(path))


def test_any_kind_of_path_is_decoded(processes, jpegs, tmp_path):
    class Name(str):
        """It cannot be pickled."""

    not_utf8 = jpegs[0].rename(tmp_path / os.fsdecode(b"\xe9.jpg"))
    paths = [not_utf8, Name(jpegs[1]), np.str_(jpegs[2]), *os.scandir(os.fsencode(tmp_path))]
    assert all(map(has_jpeg_suffix, paths))
    assert_decoded(processes.decode(paths, True), paths)
    assert list(processes.decode(["\ud800.jpg"], True)) == [None]


def test_pictures_that_just_fill_the_shared_memory(jpegs, monkeypatch):
    monkeypatch.setattr(jpeg_processes, "_SHARED_BYTES", to_pixels(jpegs[0]).size)
    with closing(JpegProcesses(1, empty)) as processes:
        assert [each is None for each in processes.decode(jpegs[:1] * 10, True)] == [False, *[True] * 7, False, True]


def test_blocks_are_freed_at_the_end_though_a_picture_is_kept(jpegs, threads):
    blocks = []

    def allocate(size):
        blocks.append(weakref.ref(block := empty(size)))
        return block

    with threads, closing(JpegProcesses(2, allocate)) as processes:
        kept, *others = processes.decode(jpegs, True)
    del others
    assert len(blocks) == 6 and sum(each() is not None for each in blocks) == 1
    assert_decoded([kept], jpegs[:1])


def test_what_python_prints_as_it_starts_is_no_answer(jpegs, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(JpegProcesses(1, empty)) as processes:
        assert_decoded(processes.decode(jpegs, True), jpegs)


def test_a_default_timeout_for_sockets_does_not_apply(jpegs):
    socket.setdefaulttimeout(1e-6)
    try:
        processes = JpegProcesses(1, empty)
    finally:
        socket.setdefaulttimeout(None)
    with closing(processes):
        assert_decoded(processes.decode(jpegs, True), jpegs)


@pytest.mark.parametrize("dead", [1, 2])
def test_a_dead_process_is_given_one_chunk_while_others_live(started, jpegs, dead):
    with closing(JpegProcesses(2, empty)) as processes:
        for each in started[:dead]:
            each.kill()
        decoded = list(processes.decode(paths := jpegs[:40] * 2, True))
    assert sum(each is None for each in decoded) == (8 if dead == 1 else 80)
    assert all(each is None or np.array_equal(each, to_pixels(path)) for each, path in zip(decoded, paths, strict=True))


def test_a_dead_process_raises_no_sigpipe(started, jpegs):
    """Many programs let that signal end them."""
    received = []
    before = signal.signal(signal.SIGPIPE, lambda *_: received.append(True))
    try:
        with closing(JpegProcesses(1, empty)) as processes:
            started[0].kill()
            started[0].wait()
            assert list(processes.decode(jpegs, True)) == [None] * len(jpegs)
    finally:
        signal.signal(signal.SIGPIPE, before)
    assert not received


def test_a_process_that_never_answers_is_ended(started, jpegs, monkeypatch):
    monkeypatch.setattr(jpeg_processes, "_SECONDS_TO_ANSWER", 1)
    with closing(JpegProcesses(1, empty)) as processes:
        started[0].send_signal(signal.SIGSTOP)
        assert list(processes.decode(jpegs, True)) == [None] * len(jpegs)
        assert started[0].returncode == -signal.SIGKILL


def test_ctrl_c_while_they_start_ends_those_that_have(started, monkeypatch):
    start = jpeg_processes._start

    def interrupted(*arguments):
        if started:
            raise KeyboardInterrupt
        return start(*arguments)

    monkeypatch.setattr(jpeg_processes, "_start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        JpegProcesses(2, empty)
    assert [each.returncode for each in started] == [-signal.SIGKILL]


def test_closing_leaves_no_file_open(jpegs, threads):
    before = set(Path("/proc/self/fd").iterdir())
    with threads, closing(JpegProcesses(2, empty)) as processes:
        assert_decoded(processes.decode(jpegs, True), jpegs)
    del processes
    assert set(Path("/proc/self/fd").iterdir()) <= before


FORKING = """
import contextlib, os, signal, sys
import numpy as np
from darkcl.vision.jpeg_processes import JpegProcesses
with contextlib.closing(JpegProcesses(1, lambda size: np.empty(size, np.uint8))) as processes:
    decoded = processes.decode(sys.argv[1:] * 4, True)
    next(decoded)
    if not os.fork():
        signal.alarm(20)
        sys.exit()
    print(os.wait()[1], sum(each is None for each in decoded))
"""


def test_a_forked_child_can_exit_and_leaves_the_processes_alone(jpegs):
    assert subprocess.check_output([sys.executable, "-c", FORKING, *jpegs], text=True).split() == ["0", "0"]


@pytest.mark.parametrize("error", [OutOfMemoryError, MemoryError])
def test_a_lack_of_memory_loses_only_speed(jpegs, error):
    def refuse(size):
        raise error("no room")

    with closing(JpegProcesses(1, refuse)) as processes:
        assert list(processes.decode(jpegs, True)) == [None] * len(jpegs)


def test_a_python_that_cannot_start_loses_only_speed(jpegs, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "absent"))
    with closing(JpegProcesses(2, empty)) as processes:
        assert list(processes.decode(jpegs, True)) == [None] * len(jpegs)


@pytest.fixture
def started(monkeypatch):
    """Any list then counts as long. This gives the processes that are started."""
    processes, start = [], jpeg_processes._start
    monkeypatch.setattr(executor, "_FEWEST_JPEGS", 2)
    monkeypatch.setattr(executor, "usable_cores", lambda: range(3))
    monkeypatch.setattr(executor, "_FEWEST_CORES", 3)
    monkeypatch.setattr(jpeg_processes, "_start", lambda *files: processes.append(start(*files)) or processes[-1])
    return processes


def test_a_long_list_gives_what_its_arrays_give(gpu, detector, jpegs, photo, started):
    Image.fromarray(np.tile(random_picture(), (20, 20, 1))).save(jpegs[20])  # Only some of its rows are uploaded.
    network, paths = darkcl.load(*detector), [*jpegs[:5], photo, *jpegs[5:]]
    for got, wanted in zip(network.detect(paths, 0.6), network.detect(list(map(to_pixels, paths)), 0.6), strict=True):
        np.testing.assert_array_equal(rows_of(got), rows_of(wanted))
    assert [each.returncode is not None for each in started] == [True] * 2


def test_a_job_that_crops_as_it_reads_gets_its_crops(gpu, classifier, jpegs, started):
    job = predictor_of(darkcl.load(*classifier)).classification(3, batch=4)
    got = list(executor.execute_list(_CropFirst(**vars(job)), jpegs))
    expected = executor.execute_list(job, [centre_square(to_pixels(path)) for path in jpegs])
    assert len(started) == 2
    for done, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(done.result.confidence, wanted.result.confidence)


def test_a_run_that_stops_early_ends_its_processes(gpu, detector, jpegs, started):
    results = executor.execute_list(predictor_of(darkcl.load(*detector)).detection(0.6, batch=2), jpegs * 9)
    assert next(results).item == jpegs[0]
    results.close()
    assert [each.returncode is not None for each in started] == [True] * 2
