"""JPEGs that other processes decode have the same pixels, and whatever those cannot decode is left to the caller."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from PIL import Image
from support import random_picture, rows_of

import darkcl
from darkcl.device.device import OutOfMemoryError
from darkcl.inference import executor
from darkcl.network import predictor_of
from darkcl.vision import jpeg_processes
from darkcl.vision.images import to_pixels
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


def test_a_process_that_dies_loses_only_speed(processes, jpegs):
    processes._started[0].kill()
    decoded = list(processes.decode(jpegs, True))
    assert {each is None for each in decoded} == {True, False}
    assert all(each is None or np.array_equal(each, to_pixels(path)) for each, path in zip(decoded, jpegs, strict=True))


def test_a_lack_of_memory_loses_only_speed(jpegs):
    def refuse(size):
        raise OutOfMemoryError("no room")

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
    monkeypatch.setattr(jpeg_processes, "_start", lambda file: processes.append(start(file)) or processes[-1])
    return processes


def test_a_long_list_gives_what_its_arrays_give(gpu, detector, jpegs, photo, started):
    Image.fromarray(np.tile(random_picture(), (20, 20, 1))).save(jpegs[20])  # Only some of its rows are uploaded.
    network, paths = darkcl.load(*detector), [*jpegs[:5], photo, *jpegs[5:]]
    for got, wanted in zip(network.detect(paths, 0.6), network.detect(list(map(to_pixels, paths)), 0.6), strict=True):
        np.testing.assert_array_equal(rows_of(got), rows_of(wanted))
    assert [each.returncode is not None for each in started] == [True] * 2


def test_a_run_that_stops_early_ends_its_processes(gpu, detector, jpegs, started):
    results = executor.execute_list(predictor_of(darkcl.load(*detector)).detection(0.6, batch=2), jpegs * 9)
    assert next(results).item == jpegs[0]
    results.close()
    assert [each.returncode is not None for each in started] == [True] * 2
