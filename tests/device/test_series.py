"""Launches that PoCL runs as one give the same results, and their buffers live exactly as long as they must."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from darkcl.device.device import open_device
from darkcl.device.series import Series
from darkcl.device.workarounds import pocl_series

pytestmark = pytest.mark.skipif(not pocl_series.is_possible(open_device().target), reason="this needs PoCL on Linux")

# Each work-item reads what another wrote in the launch before.
SOURCE = """
kernel void reverse(global const int *x, global int *y, const int items, const int each) {
    const int item = get_global_id(0);
    for (int i = 0; i < each; i++) y[item * each + i] = x[(items - 1 - item) * each + i] + 1;
}
"""
ITEMS = 37
RUNS = 8


@pytest.fixture(scope="module")
def program():
    return open_device().build(SOURCE)


def after_runs(program, each):
    """A series that adds 2 to a buffer by way of another, and that buffer. Its runs may not have finished."""
    device, sizes = open_device(), [np.int32(ITEMS), np.int32(each)]
    x, y = device.upload(np.arange(ITEMS * each, dtype=np.int32)), device.allocate(4 * ITEMS * each)
    calls = [
        call for ends in ([x, y], [y, x]) for call in device.bind(program, "reverse", ends + sizes, ITEMS, 1, 3, None)
    ]
    series = Series(device, calls)
    for _ in range(RUNS):
        series.run()
    assert series._joined
    return series, x


def assert_right(x):
    open_device().read(x, got := np.empty(x.size // 4, np.int32))
    np.testing.assert_array_equal(got, np.arange(len(got)) + 2 * RUNS)


def test_threads_each_run_their_own(program):
    with ThreadPoolExecutor(4) as threads:
        for _, x in threads.map(lambda each: after_runs(program, each), range(1, 25)):
            assert_right(x)


def test_a_series_that_is_dropped_while_it_runs_finishes_and_is_freed(program):
    gc.collect()
    free = open_device().free_memory
    series, x = after_runs(program, 1 << 18)  # So large that freeing a buffer unmaps it.
    del series
    assert_right(x)
    del x
    assert open_device().free_memory == free


@pytest.mark.parametrize("machine", ["riscv64", "ppc64le"])
def test_other_processors_do_not_get_its_assembly(machine, monkeypatch):
    target = open_device().target
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert not pocl_series.is_possible(target)


@pytest.mark.parametrize(("driver", "expected"), [("3.1", True), ("4.0", False), ("5.0+debian", True), ("6.0", False)])
def test_only_the_versions_that_it_has_run_on_get_it(driver, expected):
    assert pocl_series.is_possible(replace(open_device().target, driver=driver)) == expected
