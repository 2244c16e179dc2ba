"""Load mpi4py, or say what to install."""

import os
from functools import cache
from importlib import import_module
from typing import Any

from darkcl.errors import DarkclError
from darkcl.extras import require

INSTALL_MPI = "Install one with `pip install mpich`, or load your cluster's."


@cache
def load_mpi() -> Any:
    """The module `mpi4py.MPI`, not yet initialized."""
    require("mpi4py", "work on several devices", "darkcl[mpi]")
    # MPI's hardware discovery would start the OpenCL drivers, before we have told them how many cores to use.
    os.environ.setdefault("HWLOC_COMPONENTS", "-opencl")
    # It must not finalize at exit: after a failure, that would wait for ranks that are waiting for this one.
    import_module("mpi4py").rc(initialize=False, finalize=False)
    try:
        return import_module("mpi4py.MPI")
    except (ImportError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DarkclError(f"work on several devices needs an MPI library ({reason}). {INSTALL_MPI}") from None
