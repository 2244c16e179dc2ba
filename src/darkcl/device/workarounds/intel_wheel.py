"""Find the CPU driver that pip installs on Windows, Intel's, which the OpenCL loader does not know of.

The loader reads its list from a part of the registry that only an administrator may write. It also reads
OCL_ICD_FILENAMES, but not in an administrator's terminal. So we ask the driver for its platform, as the loader would.
Every later call finds the driver through a table in the object that it is given.

This can go when pyopencl's loader looks in Python's own folders on Windows, as it does on Linux.
"""

import ctypes
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pyopencl as cl

_GET_PLATFORMS = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)


@cache
def wheel_platforms() -> list[Any]:
    """Empty if the wheel is not installed, or does not load."""
    from importlib import metadata  # Slow to import, and only Windows comes here.

    with suppress(metadata.PackageNotFoundError, OSError):
        for file in metadata.files("intel-opencl-rt") or ():
            if file.name == "intelocl64.dll":
                return platforms_of(Path(file.locate()).resolve())
    return []


def platforms_of(driver: Path) -> list[Any]:
    """The platform of the driver in this library, if it has one."""
    find_function = ctypes.CDLL(str(driver)).clGetExtensionFunctionAddress
    find_function.restype = ctypes.c_void_p
    handle = ctypes.c_void_p()
    _GET_PLATFORMS(find_function(b"clIcdGetPlatformIDsKHR"))(1, ctypes.byref(handle), None)
    return [cl.Platform.from_int_ptr(handle.value)] if handle.value else []
