"""Make pyopencl call the OpenCL loader that comes with it, which is the only one that finds the PoCL wheel.

OpenCV's own OpenCL loads the system's loader with RTLD_GLOBAL. Any library that is loaded later then calls that one,
whichever it was linked with. RTLD_DEEPBIND makes a library look in its own dependencies first.

This can go when pyopencl's wheels link their loader statically, or the PoCL wheel registers with the system's.
"""

import ctypes
import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


def other_loader_is_global() -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "clGetPlatformIDs")


def bind_pyopencl_to_its_loader() -> None:
    # A preloaded library, such as Oclgrind or another malloc, is meant to come first.
    if "pyopencl" in sys.modules or os.environ.get("LD_PRELOAD") or not other_loader_is_global():
        return
    if (package := find_spec("pyopencl")) and package.origin:
        for extension in Path(package.origin).parent.glob("_cl.*so"):
            with suppress(OSError):  # Python's import finds it loaded, or reports the error.
                ctypes.CDLL(str(extension), os.RTLD_NOW | getattr(os, "RTLD_DEEPBIND", 0))
