"""Make the PoCL wheel compile for the instructions that the processor really has.

Its LLVM 14 guesses the target from the processor's model. It takes Zen 4 for Zen 3, which has no AVX-512, so kernels
run at 0.4 of their speed. It takes recent Core processors for Atoms with no AVX. It calls Zen 5 "generic", a name that
its own clang refuses. That PoCL has no setting for the target, so we overwrite the name in its record of the device.

This can go when the wheel has PoCL 5 or later, which chooses the target by feature flags as we do here.
"""

import ctypes
import os
import struct
from typing import Any

from darkcl.device.cpu_instructions import cpu_flags
from darkcl.device.cpu_targets import best_cpu_target
from darkcl.device.target import Target

WHEEL_DRIVER = "3.0-rc2"
_RECORD_WORDS = 100  # The name lies well within these.
_TRIPLE_START = b"x86_64-"


def correct_wheel_target(handle: Any, native_width: int) -> str:
    """Set the target of the wheel's device, and return it. Empty if it cannot be set."""
    flags = cpu_flags()
    if not flags or (field := target_field(handle)) is None:
        return ""
    name = os.environ.get("POCL_LLVM_CPU_NAME") or best_cpu_target(flags, native_width)  # As in later versions.
    if field.value != os.fsencode(name):
        copy = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("strdup", ctypes.CDLL(None)))
        field.value = copy(os.fsencode(name))  # PoCL may free it.
    return name


def target_options(target: Target) -> list[str]:
    """PoCL's own cache is keyed by the options and by the name that it guessed, so the real target goes in as one."""
    return [f"-DCPU_TARGET={target.cpu_target}"] if target.driver == WHEEL_DRIVER else []


def target_field(handle: Any) -> ctypes.c_char_p | None:
    """The record's pointer to the target's name, which follows its pointer to the target triple."""
    words = struct.unpack(f"{_RECORD_WORDS}Q", _read_memory(handle.int_ptr, 8 * _RECORD_WORDS))
    for index, word in enumerate(words):
        if _read_memory(word, len(_TRIPLE_START)) == _TRIPLE_START:
            return ctypes.c_char_p.from_address(handle.int_ptr + 8 * (index + 1))
    return None


def _read_memory(address: int, size: int) -> bytes:
    """Zeros if it cannot be read. The bytes go through a pipe, where a bad address is an error and not a crash.

    /proc/self/mem would do the same, but a server that has dropped root may not open it.
    """
    reading, writing = os.pipe()
    try:
        written = ctypes.CDLL(None).write(writing, ctypes.c_void_p(address), ctypes.c_size_t(size))
        return os.read(reading, size) if written == size else bytes(size)
    finally:
        os.close(reading)
        os.close(writing)
