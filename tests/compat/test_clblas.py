"""What the clBLAS library decides without a device. every_driver/check_clblas.py runs real programs on it."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from commands import refusal

import darkcl
from darkcl.compat.clblas.arguments import Arguments, Call, RefusedError
from darkcl.compat.clblas.building import planner_command
from darkcl.compat.clblas.interface import ROUTINES
from darkcl.compat.clblas.operations import OPERATIONS

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the library is for Linux")

GOOD = {"order": 1, "M": 4, "N": 3, "K": 2, "KL": 1, "KU": 1, "ldA": 4, "ldB": 4, "ldC": 4, "incX": 1, "incY": 1}


def described(name, **changes):
    """A buffer's name sets its size in bytes."""
    routine, values = ROUTINES[name], GOOD | changes
    buffers = [each.name for each in routine.having("buffer")]
    integers = tuple(values.get(each.name, 0) for each in routine.having("integer"))
    offsets = tuple(values.get(f"off{name}", 0) % 2**64 for name in buffers)
    given = Arguments(Call(routine, integers, (2, 2), offsets, tuple(values.get(name, 1024) for name in buffers)))
    return OPERATIONS[routine.family](given), given.needs


@pytest.mark.parametrize(
    ("name", "changes", "status"),
    [
        ("Sgemm", {"M": 0}, "InvalidDim"),
        ("Sgemm", {"ldA": 3}, "InvalidLeadDimA"),
        ("Sgemm", {"transB": 1, "ldB": 2}, "InvalidLeadDimB"),
        ("Sgemm", {"order": 0, "ldC": 2}, "InvalidLeadDimC"),
        ("Sgemm", {"C": 47}, "InsufficientMemMatC"),
        ("Sgemm", {"B": -1}, "InvalidMatB"),
        ("Sgemm", {"transA": 111}, "InvalidValue"),
        ("Sgemv", {"incY": 0}, "InvalidIncY"),
        ("Sgemv", {"incX": -2, "X": 16}, "InsufficientMemVecX"),
        ("Sgbmv", {"ldA": 2}, "InvalidLeadDimA"),
        ("Ztpsv", {"AP": 95}, "InsufficientMemMatA"),
        ("Ssyrk", {"K": 0}, "InvalidDim"),
        ("Csyrk", {"transA": 2}, "InvalidValue"),
        ("Cherk", {"transA": 1}, "InvalidValue"),
        ("Sdot", {"scratch": 8}, "InsufficientMemVecX"),
        ("Sdot", {"offResult": 256}, "InsufficientMemVecY"),
        ("iSamax", {"scratch": 20}, "InsufficientMemMatA"),
        ("Sscal", {"N": -1}, "InsufficientMemVecX"),
        ("Sscal", {"offX": 2**31, "X": 2**40}, "NotImplemented"),
    ],
)
def test_a_bad_argument_has_clblas_status(name, changes, status):
    described(name)
    with pytest.raises(RefusedError, match=f"^clblas{status}$"):
        described(name, **changes)


def test_any_arguments_are_refused_or_stay_inside_their_buffers():
    chance, accepted = random.Random(0), set()
    for name, routine in ROUTINES.items():
        for _ in range(40):
            integers = [each.name for each in routine.parameters if each.role in ("integer", "offset")]
            changes = {
                each: chance.choice([-2, -1, 0, 1, 1, 2, 5, 2**31]) for each in integers if chance.random() < 0.2
            }
            try:
                operation, needs = described(name, **changes)
            except RefusedError:
                continue
            accepted.add(name)
            for matrix in (each for each in operation.operands if 0 not in each.shape):
                positions = matrix.position(*matrix.stored_entries)
                offset = changes.get(f"off{routine.having('buffer')[matrix.slot].name}", 0)
                assert offset <= positions.min() <= positions.max() < offset + needs[matrix.slot].span, (name, changes)
    assert accepted == set(ROUTINES)


@on_linux
def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    assert "no C compiler" in refusal("clblas", "out", cwd=tmp_path)
    assert not (tmp_path / "out").exists()


def test_the_planner_runs_this_copy_of_darkcl_when_it_came_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", ["", str(tmp_path)])
    assert Path(planner_command()[3]) == Path(darkcl.__file__).resolve().parents[1]


@on_linux
def test_the_planner_gets_all_the_callers_drivers_but_not_its_files_or_python(tmp_path):
    """A stand-in package has the real driver_list.py, and a planner that prints what it has inherited."""
    for folder in ("compat/clblas", "device/workarounds"):
        (tmp_path / "darkcl" / folder).mkdir(parents=True)
    shared = "device/workarounds/driver_list.py"
    (tmp_path / "darkcl" / shared).symlink_to(Path(darkcl.__file__).parent / shared)
    (tmp_path / "darkcl/compat/clblas/planner.py").write_text(
        "import os\ndef serve():\n"
        "    print(os.getenv('OCL_ICD_FILENAMES'), os.getenv('PYTHONHOME'), os.path.exists('/proc/self/fd/99'))"
    )
    caller = """
import ctypes, os, subprocess, sys
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_void_p
libc.strtok(ctypes.c_void_p(libc.getenv(b"OCL_ICD_FILENAMES")), b":")  # As some OpenCL loaders do.
os.putenv("PYTHONHOME", "/absent")
print(subprocess.check_output(sys.argv[1:], pass_fds=[os.dup2(1, 99)], text=True))
"""
    command = [sys.executable, "-c", caller, *planner_command()[:3], tmp_path, Path(os.__file__).parent]
    printed = subprocess.check_output(command, env=os.environ | {"OCL_ICD_FILENAMES": "a.so:b.so"}, text=True)
    assert printed.split() == ["a.so:b.so", "None", "False"]
