"""Drivers that are not here, faked as their own sources and documents describe them."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from absent_devices import fake_device, fake_platform, target_of
from faults import reopened

import darkcl
from darkcl.device import device as device_module
from darkcl.device.device import open_device
from darkcl.device.discovery import find_devices, no_device_advice, pick
from darkcl.diagnosis.cases import cases
from darkcl.graph.precision import Precision
from darkcl.kernels.registry import variants

NOTHING = "kernel void nothing(global int *y) { *y = 0; }"


@pytest.fixture
def platforms(monkeypatch, only_listed_drivers):
    monkeypatch.delenv("DARKCL_DEVICE", raising=False)
    return lambda *listed: monkeypatch.setattr(cl, "get_platforms", lambda: list(listed))


def test_two_intel_drivers_with_one_name_each_keep_their_gpu(platforms):
    def intel(handle, gpu):
        return SimpleNamespace(**vars(fake_platform("Intel(R) OpenCL Graphics", fake_device(gpu))), int_ptr=handle)

    platforms(intel(1, "Arc A770"), intel(2, "UHD 630"), intel(1, "Arc A770"))
    assert [each.target.name for each in find_devices()] == ["Arc A770", "UHD 630"]


class VideoCoreWithoutPermission:
    """VC4CL opens the hardware at the first query that needs it, and lets its C++ exception out."""

    name, available = "VideoCore IV GPU", True

    def __getattr__(self, query):
        if query == "max_compute_units":
            raise RuntimeError("Failed to initialize VCSM!")
        raise AttributeError(query)


def test_vc4cl_without_permission_is_passed_over_and_explained(platforms):
    vc4cl = fake_platform("OpenCL for the Raspberry Pi VideoCore IV GPU", VideoCoreWithoutPermission())
    platforms(vc4cl, fake_platform("Other", fake_device("processor", "CPU")))
    assert [each.target.name for each in find_devices()] == ["processor"]
    with pytest.raises(darkcl.DeviceError, match=r"VCSM.*`video` group"):
        pick(find_devices(), "VideoCore")
    platforms(vc4cl)
    with pytest.raises(darkcl.DeviceError, match=r"VCSM.*`video` group"):
        open_device()


def test_the_advice_for_macos_takes_pyopencl_from_conda_too(platforms, monkeypatch):
    find_devices()
    platforms()
    monkeypatch.setattr("sys.platform", "darwin")
    assert "conda install -c conda-forge pyopencl pocl" in no_device_advice()


@pytest.mark.parametrize(
    ("name", "has_them"),
    [
        *((name, False) for name in ("GeForce GTX 1650", "NVIDIA GeForce GTX 1660 SUPER", "NVIDIA GeForce MX450")),
        *((name, False) for name in ("NVIDIA T400 4GB", "Quadro T2000 with Max-Q Design")),
        *((name, True) for name in ("Tesla T4", "NVIDIA T4G", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000")),
    ],
)
def test_only_turing_cards_with_tensor_cores_get_their_kernels(name, has_them):
    turing = {"compute_capability_major_nv": 7, "compute_capability_minor_nv": 5}
    target = target_of("NVIDIA CUDA", fake_device(name, "GPU", 1024, 48 << 10, **turing))
    offers = variants(cases(Precision.FP16)["3x3 convolution"], target)
    assert any("tensor" in launch.source.name for _, launches in offers for launch in launches) == has_them


@pytest.mark.parametrize(("platform", "seconds"), [("Apple", 125e-6), ("Other", 3e-6)])
def test_apples_event_times_are_mach_ticks(platform, seconds, monkeypatch):
    def mach_timebase_info(ratio):
        ratio[:] = 125, 3

    device = reopened(*target_of(platform, fake_device("M1")).quirks)
    calls = device.bind(device.build(NOTHING), "nothing", [device.upload(np.zeros(1, np.int32))], 1, 0, 1, None)
    event = SimpleNamespace(profile=SimpleNamespace(start=1000, end=4000))
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *call: event)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(mach_timebase_info=mach_timebase_info))
    assert device.time(calls, 3) == [pytest.approx(seconds)]


@pytest.mark.parametrize(("version", "options"), [("3.1", ["-w"]), ("7.1", ["-w", "-cl-std=CL1.2"])])
def test_a_build_is_one_call_with_standard_options(version, options, monkeypatch):
    device, calls = reopened(), []
    device.target = target_of("Portable Computing Language", fake_device("", driver_version=version))
    monkeypatch.setattr(device_module, "build_program", lambda program, options, handle: calls.append(options))
    device.build(NOTHING)
    assert calls == [options]


def test_a_compilers_warnings_do_not_reach_stderr(capfd, tmp_path):
    # The name is new each time, so that the driver's own cache cannot answer.
    open_device().build(f"kernel void k{abs(hash(tmp_path))}(global int *y) {{ *y == 1; *y = 1 << 40; }}")
    assert capfd.readouterr().err == ""


def test_a_device_that_shares_a_context_gets_its_own_binary():
    device = reopened()
    answers = {cl.program_info.DEVICES: ["another", device._handle], cl.program_info.BINARIES: [b"theirs", b"ours"]}
    assert device.binary(SimpleNamespace(get_info=answers.get)) == b"ours"


@pytest.mark.parametrize(("driver", "assembly"), [("3.1+debian", True), ("4.0", False), ("6.0", False), ("7.1", True)])
def test_versions_of_pocl_that_crash_on_inline_assembly_get_none(driver, assembly, monkeypatch):
    present = frozenset(["avx2", "avx512bf16", "neon", "fullfp16", "dotprod"])
    monkeypatch.setattr("darkcl.device.discovery.cpu_instructions", lambda width: present)
    target = target_of("Portable Computing Language", fake_device("cpu", "CPU", driver_version=driver))
    assert target.instructions == (present if assembly else {"neon", "fullfp16"})
