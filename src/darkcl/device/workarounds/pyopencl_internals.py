"""Every use of pyopencl's private names. They are the reason for the upper bound on its version.

Its public `Program` adds an include path to the build options, keeps a second cache of binaries, and turns any build
log into a warning. It also stores generated Python in an SQLite file, and raises if that is unwritable or damaged.

This can go when pyopencl has public switches for these. PYOPENCL_NO_CACHE works only if it is set before the import,
and would turn off the caches for the user's own code too.
"""

from functools import cache
from importlib import import_module
from typing import Any

import pyopencl as cl

PROGRAM: Any = cl._cl._Program


def new_program(context: Any, *content: Any) -> Any:
    """From a source, or from a list of devices and a list of binaries."""
    return cl._cl._Program(context, *content)


def build_program(program: Any, options: list[str], device: Any) -> None:
    program._build(options=" ".join(options).encode(), devices=[device])


class _Invokers(dict[object, object]):
    store_if_not_present = dict.setdefault


@cache
def keep_invokers_in_memory() -> None:
    """An invoker is the Python function that pyopencl generates for each kernel."""
    switched_off, cl._PYOPENCL_NO_CACHE = cl._PYOPENCL_NO_CACHE, True
    try:
        invoker: Any = import_module("pyopencl.invoker")
        invoker.invoker_cache = _Invokers()
    finally:
        cl._PYOPENCL_NO_CACHE = switched_off
