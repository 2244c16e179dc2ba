"""Compile the library, and write it with its headers and package files."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

from darkcl.compat.clblas.bindings import declarations, definitions
from darkcl.compat.clblas.interface import VERSION
from darkcl.errors import DarkclError
from darkcl.formats.files import StrPath, file_errors, replacing

_HERE = Path(__file__).resolve().parent
_VERSION = ".".join(map(str, VERSION))
_SONAME = f"libclBLAS.so.{VERSION[0]}"
_LIBRARY = f"libclBLAS.so.{_VERSION}"

# Each template, and the folder that it goes in.
_TEMPLATES = {
    "clBLAS.h": "include",
    "clBLAS-complex.h": "include",
    "clBLAS.version.h": "include",
    "clBLAS.pc": "lib/pkgconfig",
    "clBLASConfig.cmake": "lib/cmake/clBLAS",
    "clBLASConfigVersion.cmake": "lib/cmake/clBLAS",
}


def build_clblas(folder: StrPath) -> Path:
    """Write a C library that replaces clBLAS under `folder`, in include/ and lib/. Returns the library's path.

    The library runs this Python and this copy of darkcl, so build it again if either, or the folder, moves.
    `CC` names the compiler.
    """
    if sys.platform != "linux":
        raise DarkclError("the clBLAS library can only be built on Linux")
    compiler, folder = _compiler(), Path(folder)
    with file_errors("write", folder), tempfile.TemporaryDirectory() as temporary:
        files = _filled_templates(folder)
        for path, content in files.items():
            _write(Path(temporary, path), content)
        files[f"lib/{_LIBRARY}"] = _compile(compiler, Path(temporary))
        for path, content in files.items():
            _write(folder / path, content)
        for link, target in ((_SONAME, _LIBRARY), ("libclBLAS.so", _SONAME)):
            (folder / "lib" / link).unlink(missing_ok=True)
            (folder / "lib" / link).symlink_to(target)
    return folder / "lib" / _SONAME


def _compiler() -> list[str]:
    if named := os.environ.get("CC", "").split():
        if not shutil.which(named[0]):
            raise DarkclError(f"CC names the C compiler {named[0]!r}, which was not found")
        return named
    if not (found := next(filter(shutil.which, ("cc", "gcc", "clang")), None)):
        raise DarkclError("no C compiler was found. Install one (`apt install gcc`), or name it in CC.")
    return [found]


class _Template(Template):
    delimiter = "@"  # pkg-config and CMake use "$" themselves.


def _filled_templates(folder: Path) -> dict[str, bytes]:
    major, minor, patch = VERSION
    values = {"version": _VERSION, "major": major, "minor": minor, "patch": patch, **declarations()}
    # It becomes the program's run path, so it must not be relative, as pkg-config's own ${pcfiledir} may be.
    values["prefix"] = re.sub(r"""[\s\\'"#{]""", r"\\\g<0>", str(folder.resolve()))
    return {
        f"{place}/{name}": os.fsencode(_Template((_HERE / "templates" / name).read_text()).substitute(values))
        for name, place in _TEMPLATES.items()
    }


def _write(path: Path, content: bytes) -> None:
    """A program that is running keeps the file that it has loaded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)


def planner_command() -> list[str]:
    """With -I, the caller's PYTHONPATH and PYTHONHOME have no effect, so the path is given as arguments."""
    searched = sys.path if sys.flags.safe_path else sys.path[1:]  # The first is the script's or the working folder.
    path, own = [Path(each).resolve() for each in searched], _HERE.parents[2]
    path = path if own in path else [own, *path]  # Before any other copy of darkcl.
    return [sys.executable, "-I", str(_HERE / "start_planner.py"), *map(str, path)]


def _planner_command_in_c() -> str:
    literals = ['"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + '"' for word in planner_command()]
    return f"char *const planner_command[] = {{{', '.join(literals)}, NULL}};\n"


def _compile(compiler: list[str], folder: Path) -> bytes:
    bindings, library = folder / "bindings.c", folder / _LIBRARY
    bindings.write_text(f'#include "library.h"\n{_planner_command_in_c()}{definitions()}')
    command = [*compiler, "-std=gnu11", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]
    command += [f"-I{_HERE / 'c'}", f"-I{folder / 'include'}", str(bindings), *map(str, sorted(_HERE.glob("c/*.c")))]
    command += ["-o", str(library), f"-Wl,-soname,{_SONAME}", "-l:libOpenCL.so.1"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        advice = "\nInstall the OpenCL loader (`apt install ocl-icd-libopencl1`)." * ("libOpenCL" in done.stderr)
        raise DarkclError(f"{shlex.join(compiler)} cannot build the library:\n{done.stderr.strip()[-2000:]}{advice}")
    return library.read_bytes()
