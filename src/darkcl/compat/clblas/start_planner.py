"""The script that the library runs, with `python -I`. Its arguments are the folders to import from."""

import os
import sys
from pathlib import Path


def main() -> None:
    # It detaches before it imports darkcl, so the caller has no child to wait for and shares no open file.
    caller = os.getppid()
    if os.fork():
        os._exit(0)
    os.setsid()
    os.closerange(3, 1 + max(int(each.name) for each in Path("/proc/self/fd").iterdir()))

    # The caller's variables may be for another Python. -I ignores them here, but not in the workers that compile.
    for name in [name for name in os.environ if name.startswith("PYTHON")]:
        del os.environ[name]
    sys.path[:] = sys.argv[1:]

    from darkcl.compat.clblas.planner import serve
    from darkcl.device.workarounds.driver_list import restore_driver_list

    restore_driver_list(caller)
    serve()


if __name__ == "__main__":
    main()
