"""Launches that bypass pyopencl give the same answers, and a refused one is still an error."""

import sys
from dataclasses import replace

import pyopencl as cl
import pytest
from support import assert_close, oracle, random_input

import darkcl
from darkcl.device.device import Device, LaunchError, open_device

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the loader's functions are found through dlsym")


@pytest.fixture(autouse=True)
def directly(monkeypatch):
    monkeypatch.setattr(Device, "launches_directly", True)


def test_a_network_runs_in_split_launches_without_pyopencls_enqueue(detector, monkeypatch):
    device, x = open_device(), random_input(1, 3, 32, 48)
    darkcl.load(*detector).forward(x)
    monkeypatch.setattr(device, "target", replace(device.target, launch_operations=10_000))
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", None)
    assert_close(darkcl.load(*detector).forward(x), oracle(*detector, x))


def test_a_refused_launch_is_an_error():
    device = open_device()
    (call,) = device.bind(device.build("kernel void unset(global int *a) { *a = 1; }"), "unset", [], 1, 0, 1, None)
    with pytest.raises(LaunchError, match="INVALID_KERNEL_ARGS"):
        device.run([call])
