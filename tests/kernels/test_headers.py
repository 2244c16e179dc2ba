"""Each kernel opens with what it computes, and explains every macro that Python defines for it."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
from absent_devices import HOPPER, PI_5, TARGETS, offered

from darkcl import kernels
from darkcl.kernels import source

FOLDER = Path(kernels.__file__).parent
KERNELS = {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in sorted(FOLDER.rglob("*.cl"))}
ADDED_BY_PYTHON = ("vectors.h", "tensors.h", "maths.h", "ptx.h", "halves_neon.h")


def opening(path):
    return re.match(r"(//.*\n)*", path.read_text())[0]


def explained(path):
    """The names under "Macros:" in the file and in all that it includes."""
    entries = re.findall(r"^//   (\S.*?)(?:  |$)", opening(path).partition("// Macros:")[2], re.MULTILINE)
    names = set(re.findall(r"\w+", re.sub(r"\(.*?\)", "", " ".join(entries))))
    headers = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    return names.union(*(explained(FOLDER / "include" / header) for header in headers))


@cache
def defined_by_python():
    """By kernel. The macros that each tensor has, such as x_type, are named for a tensor t."""
    found, assemble = defaultdict(set), source._assemble

    def recording(file, defines, *rest):
        found[file].update(name for name, _ in defines)
        return assemble(file, defines, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "_assemble", recording)
        for target in (TARGETS["avx-512"], TARGETS["vc4"], HOPPER, PI_5):
            list(offered(target, nets=False))
    assert {"conv/blocked", "chain/chain", "blas/axpby"} <= found.keys()
    return {
        file: {re.sub(r"^\w+_(type|access|shared_by_channels)$", r"t_\1", name).partition("(")[0] for name in names}
        for file, names in found.items()
    }


def test_every_file_opens_with_a_summary():
    paths = [*KERNELS.values(), *FOLDER.glob("include/*.h")]
    assert [path.name for path in paths if not re.match(r"// (?!Macros)\S", opening(path))] == []


@pytest.mark.parametrize("name", KERNELS)
def test_every_macro_that_python_defines_is_explained(name):
    if name not in defined_by_python():
        pytest.skip("no site in absent_devices.py launches this kernel")
    common = set().union(*(explained(FOLDER / "include" / header) for header in ADDED_BY_PYTHON))
    known = explained(KERNELS[name]) | common
    assert defined_by_python()[name] - known == set()
