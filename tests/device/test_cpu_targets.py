"""The vector width that kernels are written for is the one that the driver's compiler uses."""

import ctypes
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from absent_devices import fake_device, target_of
from faults import copying_job

from darkcl.device.discovery import find_devices
from darkcl.device.workarounds import wheel_cpu_target

SSE = "sse2 ssse3 sse4_1 sse4_2"
AVX2 = f"{SSE} avx f16c avx2 fma bmi1 bmi2 movbe"
AVX512 = f"{AVX2} avx512f avx512cd avx512bw avx512dq avx512vl"

# The processor's flags, the width that PoCL reports, the name that LLVM 14 guesses, and the right target and width.
PROCESSORS = {
    "Haswell": (AVX2, 8, "haswell", "haswell", 8),
    "Alder Lake": (AVX2, 8, "alderlake", "haswell", 8),
    "Raptor Lake": (AVX2, 8, "goldmont", "haswell", 8),
    "Zen 2": (AVX2, 8, "znver2", "haswell", 8),
    "Zen 3": (AVX2, 8, "znver3", "haswell", 8),
    "Zen 4": (AVX512, 16, "znver3", "skylake-avx512", 16),
    "Zen 5": (AVX512, 16, "generic", "skylake-avx512", 16),
    "Skylake Xeon": (AVX512, 16, "skylake-avx512", "skylake-avx512", 16),
    "Ice Lake": (AVX512, 16, "icelake-server", "skylake-avx512", 16),
    "Sapphire Rapids": (AVX512, 16, "sapphirerapids", "skylake-avx512", 16),
    "Emerald Rapids": (AVX512, 16, "icelake-client", "skylake-avx512", 16),
    "Xeon Phi": (f"{AVX2} avx512f avx512cd", 16, "knl", "haswell", 8),
    "Sandy Bridge": (f"{SSE} avx", 8, "sandybridge", "sandybridge", 8),
    "Skylake Pentium": (SSE, 4, "skylake", "penryn", 4),
    "a virtual machine that hides AVX-512": (AVX2, 8, "cascadelake", "haswell", 8),
    "an emulator that shows the host's flags": (AVX512, 8, "generic", "haswell", 8),
    "QEMU's default": ("sse2", 4, "k8-sse3", "x86-64", 4),
}


def pocl_target(driver, width, compiles_for, triple="x86_64-unknown-linux-gnu"):
    version = f"OpenCL 1.2 PoCL HSTR: pthread-{triple}-{compiles_for}"
    device = fake_device("cpu", "CPU", driver_version=driver, version=version, native_vector_width_float=width)
    return target_of("Portable Computing Language", device)


@pytest.mark.skipif(sys.platform != "linux", reason="the PoCL wheel is for Linux")
@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_wheel_is_given_the_best_target_that_the_processor_runs(processor, monkeypatch):
    flags, reported_width, guess, name, width = PROCESSORS[processor]
    field = ctypes.c_char_p(guess.encode())
    monkeypatch.delenv("POCL_LLVM_CPU_NAME", raising=False)
    monkeypatch.setattr(wheel_cpu_target, "cpu_flags", lambda: frozenset(flags.split()))
    monkeypatch.setattr(wheel_cpu_target, "target_field", lambda handle: field)
    target = pocl_target("3.0-rc2", reported_width, guess)
    assert (field.value.decode(), target.cpu_target, target.vector_width) == (name, name, width)


@pytest.mark.parametrize("driver", ["3.0-rc2", "3.1+debian", "7.1"])
@pytest.mark.parametrize(
    ("reported_width", "name", "width"),
    [
        (16, "znver3", 8),
        (16, "haswell", 8),
        (8, "goldmont", 4),
        (16, "znver4", 16),
        (16, "znver5", 16),
        (16, "skylake-avx512", 16),
        (16, "emeraldrapids", 16),
        (8, "a-future-lake", 8),
    ],
)
def test_where_the_target_cannot_be_set_the_width_follows_it(driver, reported_width, name, width, monkeypatch):
    monkeypatch.setattr(wheel_cpu_target, "target_field", lambda handle: None)
    target = pocl_target(driver, reported_width, name)
    assert (target.cpu_target, target.vector_width) == (name, width)


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm-linux-gnueabihf", "arm64-apple-darwin20.0.0"])
def test_an_arm_target_is_named(triple):
    target = pocl_target("6.0", 4, "cortex-a72", triple)
    assert (target.cpu_target, target.vector_width) == ("cortex-a72", 4)


def test_a_binary_holds_only_for_its_target():
    job = copying_job(pocl_target("7.1", 8, "haswell"))
    assert job.key != replace(job, target=pocl_target("7.1", 8, "znver3")).key


WRITE_MACHINE_CODE = """
import sys, pyopencl
from dataclasses import replace
from darkcl.device.workarounds.wheel_cpu_target import target_field
(wheel,) = [each for platform in pyopencl.get_platforms() for each in platform.get_devices()
            if each.driver_version == "3.0-rc2"]
guess = sys.argv[1].encode()
target_field(wheel).value = guess

from darkcl.device.device import open_device
from darkcl.diagnosis.cases import cases
from darkcl.kernels.registry import variants
device = open_device("3.0-rc2")
_, launches = next(variants(cases()["1x1 convolution"], replace(device.target, vector_width=16)))
binary = device.binary(device.build(launches[0].source.text))
open(sys.argv[2], "wb").write(binary[binary.index(b"\\x7fELF"):])
print(device.target.vector_width)
"""


def test_the_real_wheel_uses_avx512_whatever_it_guessed_and_cached(tmp_path):
    if not any(each.target.driver == "3.0-rc2" and each.target.vector_width == 16 for each in find_devices()):
        pytest.skip("this needs the PoCL wheel and AVX-512")
    if not shutil.which("objdump"):
        pytest.skip("this needs objdump")

    def width_and_zmm(guess, **settings):
        environment = os.environ | settings | {"POCL_CACHE_DIR": str(tmp_path / "pocl")}
        command = [sys.executable, "-c", WRITE_MACHINE_CODE, guess, tmp_path / "code"]
        width = int(subprocess.check_output(command, env=environment))
        return width, b"%zmm" in subprocess.check_output(["objdump", "-d", tmp_path / "code"])

    assert width_and_zmm("generic", POCL_LLVM_CPU_NAME="znver3") == (8, False)
    assert width_and_zmm("znver3") == (16, True)


AFTER_DROPPING_ROOT = """
import ctypes, os
from darkcl.device.discovery import find_devices
from darkcl.device.workarounds.wheel_cpu_target import target_field
(wheel,) = [each for each in find_devices() if each.target.driver == "3.0-rc2"]
if os.geteuid() == 0:
    os.setuid(65534)
ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, which dropping root clears too.
assert target_field(wheel.handle).value.decode() == wheel.target.cpu_target
"""


def test_the_target_can_be_set_in_a_server_that_has_dropped_root(tmp_path):
    if not any(each.target.driver == "3.0-rc2" for each in find_devices()):
        pytest.skip("this needs the PoCL wheel")
    environment = os.environ | {"POCL_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", AFTER_DROPPING_ROOT], env=environment, check=True)
