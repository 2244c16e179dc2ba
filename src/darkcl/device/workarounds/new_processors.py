"""Let the PoCL wheel compile on processors that are newer than its LLVM, such as AMD's Zen 5.

LLVM 14 calls those "generic", and its own clang then refuses that name, so nothing builds. That PoCL has no setting
for the name. We change it in PoCL's record of the device, to that of an older processor with the same vectors.
"""

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from darkcl.device.target import Target

_WHEELS_DRIVER = "3.0-rc2"
_RECORD_WORDS = 100  # The name lies well within these.
_NAME_BY_FLAG = {"avx512vl": b"skylake-avx512", "avx2": b"haswell", "avx": b"sandybridge"}


def name_unknown_processor(handle: Any, target: Target) -> None:
    if target.driver == _WHEELS_DRIVER and (field := name_field(handle)) is not None and field.value == b"generic":
        flags = Path("/proc/cpuinfo").read_text().split()
        name = next((name for flag, name in _NAME_BY_FLAG.items() if flag in flags), b"core2")
        copy = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("strdup", ctypes.CDLL(None)))
        field.value = copy(name)  # PoCL may free it.


def name_field(handle: Any) -> ctypes.c_char_p | None:
    """The record's pointer to the processor's name, which follows its pointer to the target triple."""
    # Read through the kernel, for which a word that is no pointer is an error and not a crash.
    with suppress(OSError), Path("/proc/self/mem").open("rb", buffering=0) as memory:
        words = struct.unpack(f"{_RECORD_WORDS}Q", os.pread(memory.fileno(), 8 * _RECORD_WORDS, handle.int_ptr))
        for index, word in enumerate(words):
            with suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), 7, word) == b"x86_64-":
                    return ctypes.c_char_p.from_address(handle.int_ptr + 8 * (index + 1))
    return None
