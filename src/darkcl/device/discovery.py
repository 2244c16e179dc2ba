"""Find the OpenCL devices, describe them, and pick one."""

import os
import platform as host
import re
import shutil
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyopencl as cl

from darkcl.device.cpu_instructions import WITHOUT_ASSEMBLY, cpu_instructions
from darkcl.device.cpu_targets import reported_cpu_target, widest_vector
from darkcl.device.gpu_instructions import gpu_instructions
from darkcl.device.target import MIB, POCL, Family, Quirk, Target
from darkcl.device.workarounds import memory_limits
from darkcl.device.workarounds.driver_list import restore_driver_list
from darkcl.device.workarounds.forks import require_same_process
from darkcl.device.workarounds.icd_loader import other_loader_is_global
from darkcl.device.workarounds.intel_wheel import wheel_platforms
from darkcl.device.workarounds.known_quirks import known_quirks
from darkcl.device.workarounds.nvidia import usable_capability
from darkcl.device.workarounds.pocl_cache import pocl_settings
from darkcl.device.workarounds.wheel_cpu_target import WHEEL_DRIVER, correct_wheel_target
from darkcl.errors import DeviceError

_listing = threading.Lock()
# VC4CL throws C++ exceptions through the OpenCL API, as when it has no permission. They arrive as RuntimeError.
DRIVER_ERRORS = (cl.Error, RuntimeError)


@dataclass(frozen=True)
class Found:
    handle: Any
    target: Target
    merit: tuple[float, ...]  # Greater for the likely faster device.


@dataclass(frozen=True)
class Platform:
    name: str
    version: str
    devices: list[Found]
    fault: str = ""  # Why it would not list its devices.


def find_platforms() -> list[Platform]:
    """Every driver that the loader lists, with or without devices."""
    require_same_process()
    restore_driver_list()
    with _listing:
        _fit_drivers_in_memory()
        with pocl_settings():
            listed = []
            with suppress(*DRIVER_ERRORS):
                listed = cl.get_platforms()
            if sys.platform == "win32" and not any(map(_is_intels_cpu_driver, listed)):
                listed = [*listed, *wheel_platforms()]
            # The loader may list one platform twice. Two with the same name may be different drivers, as Intel's are.
            distinct = {_ask(each, "int_ptr", id(each)): each for each in listed}
            return [_describe_platform(each) for each in distinct.values()]


def _is_intels_cpu_driver(platform: Any) -> bool:
    """Intel's graphics drivers may install it too, and two copies in one process would share their libraries."""
    return bool(_ask(platform, "name", "").strip() == "Intel(R) OpenCL")


@cache
def _fit_drivers_in_memory() -> None:
    if shortage := memory_limits.memory_shortage(memory_limits.TO_START_DRIVERS, "start the OpenCL drivers"):
        raise DeviceError(shortage)
    if (left := memory_limits.memory_left()) is not None:
        # Threads may take half of what compiling leaves. The rest is for the network.
        spare = left - memory_limits.TO_COMPILE
        if (threads := max(1, spare // 2 // memory_limits.FOR_A_DRIVER_THREAD)) < (os.cpu_count() or 1):
            limit_cpu_threads(threads)


def _describe_platform(platform: Any) -> Platform:
    name, version = _ask(platform, "name", "").strip(), _ask(platform, "version", "").strip()
    try:
        found = [describe(device, platform) for device in platform.get_devices() if _ask(device, "available", True)]
    except DRIVER_ERRORS as error:
        return Platform(name, version, [], f"fails with {error}")
    return Platform(name, version, found)


def find_devices() -> list[Found]:
    """Every usable device, likely fastest first. `-i N` counts in this order."""
    found = [device for platform in find_platforms() for device in platform.devices]
    return sorted(found, key=lambda each: each.merit, reverse=True)


def describe(device: Any, platform: Any) -> Found:
    platform_name, name = _ask(platform, "name", "").strip(), _ask(device, "name", "unnamed").strip()
    driver, extensions = _ask(device, "driver_version", "").strip(), _ask(device, "extensions", "").split()
    types = _ask(device, "type", 0)
    kind = "CPU" if types & cl.device_type.CPU else "GPU" if types & cl.device_type.GPU else "accelerator"
    quirks = set(known_quirks(platform_name, name, driver))
    if not _ask(device, "single_fp_config", 0) & cl.device_fp_config.ROUND_TO_NEAREST:
        quirks.add(Quirk.ROUNDS_TO_ZERO)
    family = Family.PLAIN if "llvmpipe" in name else {"CPU": Family.CPU, "GPU": Family.GPU}.get(kind, Family.PLAIN)
    ptx = 0
    if "NVIDIA" in platform_name:
        major, minor = (_ask(device, f"compute_capability_{part}_nv", 0) for part in ("major", "minor"))
        ptx = usable_capability(name, 10 * major + minor)
    memory = _ask(device, "global_mem_size", 128 * MIB)
    if kind == "CPU":
        memory = min(memory, memory_limits.memory_limit() or memory)
    units, clock = max(1, _ask(device, "max_compute_units", 1)), max(100, _ask(device, "max_clock_frequency", 500))
    native_width = min(16, max(4, _ask(device, "native_vector_width_float", 4)))
    cpu_target = correct_wheel_target(device, native_width) if driver == WHEEL_DRIVER else ""
    cpu_target = cpu_target or reported_cpu_target(_ask(device, "version", ""))
    vector_width = min(native_width, widest_vector(cpu_target))
    instructions = cpu_instructions(vector_width) if POCL in platform_name and kind == "CPU" else frozenset[str]()
    if Quirk.NO_INLINE_ASSEMBLY in quirks:
        instructions &= WITHOUT_ASSEMBLY
    instructions |= gpu_instructions(platform_name, name, extensions if kind == "GPU" else (), ptx)
    target = Target(
        platform=platform_name,
        name=name,
        driver=driver,
        kind=kind,
        family=family,
        quirks=frozenset(quirks),
        compute_units=units,
        vector_width=vector_width,
        cpu_target=cpu_target,
        instructions=instructions,
        largest_group=min(_ask(device, "max_work_group_size", 1), _ask(device, "max_work_item_sizes", [1])[0]),
        local_bytes=_ask(device, "local_mem_size", 1024),
        argument_bytes=_ask(device, "max_parameter_size", 256),
        largest_buffer=_ask(device, "max_mem_alloc_size", 32 * MIB),
        memory=memory,
        # About a tenth of a second at four operations a cycle on each unit; NVIDIA's units do sixty times that.
        launch_operations=1 << 62 if kind == "CPU" else units * clock * 400_000 * (16 if ptx else 1),
        ptx=ptx,
        half_arithmetic="cl_khr_fp16" in extensions,
        doubles="cl_khr_fp64" in extensions,
    )
    usable = _ask(device, "compiler_available", True) and platform_name != "Oclgrind" and not missing_linker(target)
    real_gpu = kind == "GPU" and "VideoCore IV" not in name and platform_name != "Clover"
    discrete = real_gpu and not _ask(device, "host_unified_memory", False)
    version = [int(part) for part in re.findall(r"\d+", driver)[:2]]
    return Found(
        device, target, (usable, real_gpu, discrete, family != Family.PLAIN, units * clock * real_gpu, *version)
    )


def _ask(thing: Any, query: str, default: Any) -> Any:
    """Some drivers fail optional queries, so each has a cautious default."""
    try:
        return getattr(thing, query)
    except (cl.Error, AttributeError, UnicodeError):
        return default


def missing_linker(target: Target) -> bool:
    return Quirk.NEEDS_LINKER in target.quirks and shutil.which("ld") is None


def pick(devices: list[Found], wanted: int | str | None) -> int:
    return matching(devices, wanted)[0]


def matching(devices: list[Found], wanted: int | str | None) -> list[int]:
    """The indices of the devices with that index, or with that text in their own or their platform's name."""
    if not devices:
        raise DeviceError(no_device_advice())
    text = str(os.environ.get("DARKCL_DEVICE", "") if wanted is None else wanted).strip()
    if indices := [index for index, found in enumerate(devices) if _matches(text, index, found.target)]:
        return indices
    listing = "".join(f"\n  {index}: {each.target.title}" for index, each in enumerate(devices))
    failures = "".join(f"\n{_why_empty(platform)}" for platform in find_platforms() if platform.fault)
    raise DeviceError(f"no OpenCL device matches {text!r}. The devices are:{listing}{failures}")


def _matches(text: str, index: int, target: Target) -> bool:
    short = target.platform.replace(POCL, "PoCL")
    names = f"{target.name}\n{target.platform} {target.driver}\n{short} {target.driver}"
    return text == str(index) if re.fullmatch(r"-?\d+", text) else text.lower() in names.lower()


def first_cpu() -> int:
    for index, found in enumerate(find_devices()):
        if found.target.kind == "CPU":
            return index
    raise DeviceError("-nogpu needs an OpenCL driver for the CPU, such as PoCL, and none was found")


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def limit_cpu_threads(count: int) -> None:
    """Call it before any driver starts. By default PoCL starts a thread for every core, usable or not."""
    names = "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"  # Up to version 3, and from 4.
    if not any(name in os.environ for name in names):
        os.environ.update(dict.fromkeys(names, str(count)))


_WHY_EMPTY = {
    POCL: "It needs a folder for its cache: set POCL_CACHE_DIR to one that is writable.",
    "rusticl": "It uses only the Mesa drivers that RUSTICL_ENABLE names, such as radeonsi, iris or llvmpipe.",
    "VideoCore IV": "It needs root or the `video` group.",
}


def _why_empty(platform: Platform) -> str:
    state = f"The driver {platform.name!r} is installed, but {platform.fault or 'lists no device'}."
    return " ".join([state, *(hint for name, hint in _WHY_EMPTY.items() if name in platform.name)])


_POCL_COMMANDS = {
    "apt": "apt install pocl-opencl-icd",
    "dnf": "dnf install pocl",
    "pacman": "pacman -S pocl",
    "zypper": "zypper install pocl",
}


def _pocl_command() -> str:
    """For this system's package manager, or else for Debian's."""
    command = _POCL_COMMANDS[next(filter(shutil.which, _POCL_COMMANDS), "apt")]
    return f"sudo {command}" if shutil.which("sudo") else command


def no_device_advice() -> str:
    if sys.platform == "darwin":
        install = (
            "macOS has OpenCL built in, but not in a virtual machine. There, use conda's PoCL with conda's pyopencl, "
            "as PyPI's misses it: `pip uninstall pyopencl`, then `conda install -c conda-forge pyopencl pocl`."
        )
    elif sys.platform == "win32" and host.machine() == "ARM64":
        install = "Install your GPU maker's driver, or the OpenCL Compatibility Pack from the Microsoft Store."
    elif sys.platform == "win32":
        install = (
            "Install your GPU maker's driver, or Intel's CPU runtime: `pip install intel-opencl-rt`. "
            "That needs Microsoft's Visual C++ Redistributable."
        )
    elif host.machine() == "x86_64":
        install = "Install your GPU maker's driver, or for the CPU: `pip install pocl-binary-distribution`."
    else:
        install = f"Install your GPU maker's driver, or for the CPU: `{_pocl_command()}`."
    hints = [f"no OpenCL device was found. {install}"]
    hints += map(_why_empty, find_platforms())
    if other_loader_is_global():
        hints.append("Another library, such as OpenCV, has loaded its own OpenCL. Import darkcl before using that.")
    for variable in ("OCL_ICD_VENDORS", "POCL_DEVICES"):
        if variable in os.environ:
            hints.append(f"{variable} is set to {os.environ[variable]!r}, which may hide drivers.")
    return " ".join(hints)
