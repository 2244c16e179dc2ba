"""Run a series of launches as one, on PoCL's CPU device.

PoCL puts its threads to sleep after every launch. Waking them takes as long as a small layer does, and longer the more
cores there are, so a small network gained nothing from a second core. It also gives the first thread half of the work.

So pocl_series.cl calls the kernels' compiled functions itself. PoCL's binary of a kernel holds a shared library, with a
function that runs one work-group. This can go when PoCL's threads stay awake through a command buffer.
"""

import ctypes
import os
import platform
import re
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pyopencl as cl

from darkcl.device import cache as stored
from darkcl.device.device import Buffer, BuildError, Call, Device, Program
from darkcl.device.target import Family, Target
from darkcl.device.workarounds.forks import is_forked_child
from darkcl.device.workarounds.pocl_cache import pocl_environment
from darkcl.errors import DeviceError

# Their work-group functions take the arguments that `_table` lays out. PoCL 4 to 6 crash on some inline assembly.
# That of pocl_series.cl has run on 5, and is untried on 4.
_KNOWN_VERSIONS = r"[35]\."
_KNOWN_MACHINES = ("x86_64", "aarch64")  # pocl_series.cl has assembly for these.
_CONTEXT_WORDS = 16
_LINE_BYTES = 64
_GROUPS_PER_THREAD = 4  # PoCL hands a thread several work-groups at once, so with fewer some threads would get none.


def is_possible(target: Target) -> bool:
    is_known = target.is_pocl and re.match(_KNOWN_VERSIONS, target.driver) and sys.platform == "linux"
    has_assembly = platform.machine() in _KNOWN_MACHINES and sys.maxsize > 1 << 32
    return bool(is_known) and has_assembly and target.kind == "CPU" and target.family == Family.CPU


def as_one_call(device: Device, calls: Sequence[Call]) -> Call | None:
    """None if it cannot be made."""
    with suppress(DeviceError, OSError, cl.Error):
        if (program := _checked_program(device)) and all(map(_is_simple, calls)):
            return _series(device, program, calls)
    return None


def _is_simple(call: Call) -> bool:
    """PoCL passes a kernel's local arrays as further arguments."""
    queue, kernel, _, (group,), _ = call.enqueue
    return bool(group == 1 and not kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, queue.device))


@cache
def _checked_program(device: Device) -> Program | None:
    """A series of two launches must give what they give one by one."""
    with suppress(DeviceError, OSError):
        program, buffer, got = _program(device), device.allocate(4), np.zeros(3, np.uint64)
        answers = device.upload(got)
        calls = [
            device.bind(program, "address_of", [buffer, answers, np.int32(index)], items, 1, 1, None)[0]
            for index, items in ((0, 2), (2, 1))
        ]
        device.run([series := _series(device, program, calls), series])
        device.read(answers, got)
        if got.tolist() == _addresses(device, program, [buffer]) * 3:
            return program
    return None


def _program(device: Device) -> Program:
    source = files(__package__).joinpath("pocl_series.cl").read_text(encoding="utf-8")
    name = f"series-1/{stored.digest(*device.target.identity, source)}"
    if binary := stored.recall(name):
        with suppress(BuildError):
            return device.load(binary)
    stored.remember(name, device.binary(program := device.build(source)))
    return program


@cache
def _function(device: Device, program: Program, name: str) -> int:
    """The address of a kernel's work-group function. Its library is never unloaded."""
    binary = device.binary(program)
    if not (found := re.search(rb"/0-0-0/%s\.so....(?=\x7fELF)" % name.encode(), binary, re.DOTALL)):
        raise DeviceError(f"the binary of {name} holds no library")
    folder = pocl_environment().get("POCL_CACHE_DIR") or os.environ.get("POCL_CACHE_DIR")
    with tempfile.NamedTemporaryFile(suffix=".so", dir=folder) as file:
        file.write(binary[found.end() :])
        file.flush()
        function = getattr(ctypes.CDLL(file.name), f"_pocl_kernel_{name}_workgroup", None)
    if not function:
        raise DeviceError(f"the library of {name} has no work-group function")
    return _address(function)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _asking_addresses(device: Device, program: Program, buffers: Sequence[Buffer], answers: Buffer) -> list[Call]:
    arguments: list[list[Buffer | np.generic]] = [[each, answers, np.int32(i)] for i, each in enumerate(buffers)]
    return [device.bind(program, "address_of", each, 1, 1, 1, None)[0] for each in arguments]


def _addresses(device: Device, program: Program, buffers: Sequence[Buffer]) -> list[int]:
    answers, addresses = device.allocate(8 * len(buffers)), np.empty(len(buffers), np.uint64)
    device.run(_asking_addresses(device, program, buffers, answers))
    device.read(answers, addresses)
    return [int(each) for each in addresses]


def _series(device: Device, program: Program, calls: Sequence[Call]) -> Call:
    buffers = list(dict.fromkeys(each for call in calls for each in call.arguments if isinstance(each, Buffer)))
    words = sum(4 + _CONTEXT_WORDS + 2 * len(call.arguments) for call in calls)
    table, threads = device.allocate(8 * words), device.target.compute_units
    addresses = dict(zip([table, *buffers], _addresses(device, program, [table, *buffers]), strict=True))
    device.write(table, _table(device, calls, addresses, addresses[table]))
    counters = device.upload(np.zeros(_LINE_BYTES * (1 + len(calls) * (1 + threads)), np.uint8))
    yielding = np.uint64(_address(ctypes.CDLL(None).sched_yield))
    arguments: list[Buffer | np.generic] = [table, np.int32(len(calls)), counters, np.int32(threads), yielding]
    (series,) = device.bind(program, "series", arguments, _GROUPS_PER_THREAD * threads, 1, 1, None)
    # OpenCL frees a buffer only after the launches that name it, and the series names none of these.
    naming = _asking_addresses(device, program, buffers, device.allocate(8 * len(buffers)))
    weakref.finalize(series, _keep_until_finished, device, naming).atexit = False
    return series


def _keep_until_finished(device: Device, naming: Sequence[Call]) -> None:
    if not is_forked_child():
        with suppress(DeviceError):
            device.run(naming)


def _table(device: Device, calls: Sequence[Call], addresses: dict[Buffer, int], start: int) -> Any:
    """A Launch for each call, and then what they point to: the arguments, pointers to those, and PoCL's context."""
    launches: list[int] = []
    rest: list[int] = []

    def place(words: list[int]) -> int:
        rest.extend(words)
        return start + 8 * (4 * len(calls) + len(rest) - len(words))

    for call in calls:
        _, kernel, (items,), _, offset = call.enqueue
        values = [
            addresses[each] if isinstance(each, Buffer) else int.from_bytes(each.tobytes(), "little")
            for each in call.arguments
        ]
        first = place(values)
        pointers = place([first + 8 * index for index in range(len(values))])
        # For each of three axes: the number of work-groups, the global offset, and the work-group size.
        sizes = [items, 1, 1, *(offset or [0]), 0, 0, 1, 1, 1]
        context = place(sizes + [0] * (_CONTEXT_WORDS - len(sizes)))
        launches += [_function(device, call.program, kernel.function_name), pointers, context, items]
    return np.array(launches + rest, np.uint64)
