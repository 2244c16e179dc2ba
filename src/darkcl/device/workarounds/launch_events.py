"""Launch kernels without asking the driver for an event.

pyopencl asks for an event with every launch. On NVIDIA that is an eighth of the time of a network of small layers,
which is bound by the host's cost of launching. This can go when pyopencl can enqueue without one.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import pyopencl as cl


@cache
def direct_enqueue() -> Callable[..., int] | None:
    """`clEnqueueNDRangeKernel` of the loader that pyopencl uses. None on Windows, where it cannot be found this way."""
    return getattr(ctypes.CDLL(sys.modules[cl.Kernel.__module__].__file__), "clEnqueueNDRangeKernel", None)


def direct_arguments(queue: Any, kernel: Any, *sizes: tuple[int] | None) -> tuple[Any, ...]:
    """The arguments of `clEnqueueNDRangeKernel`. `sizes` are the global size, the work-group size and the offset."""
    items, group, offset = (each and (ctypes.c_size_t * 1)(*each) for each in sizes)
    return ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr), 1, offset, items, group, 0, None, None
