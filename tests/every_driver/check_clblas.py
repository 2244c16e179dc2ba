"""C and Fortran programs on the library that `darkcl clblas` builds, with Debian's PoCL.

Netlib's programs for levels 2 and 3 get fewer sizes than their own, unless DARKCL_TEST_EVERY_TYPE is set.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).with_name("clblas")
NETLIB = Path("/usr/lib/x86_64-linux-gnu/blas")  # Debian's libblas-test.
IN_FULL = bool(os.environ.get("DARKCL_TEST_EVERY_TYPE"))
FEWER = {"N": "2 5", "K": "0 2", "INCX AND INCY": "1 -2"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=3000, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clblas") / "it's #1"
    run(sys.executable, "-m", "darkcl", "clblas", folder.name, cwd=folder.parent)
    (folder / "debian.icd").write_text("libpocl.so.2\n")
    return folder


@pytest.fixture(scope="module")
def environment(folder):
    """The library needs no variable of its own. This Python's path is built into it."""
    return os.environ | {"OCL_ICD_VENDORS": str(folder), "PYTHONPATH": "/absent", "PYTHONHOME": "/absent"}


def compile_with(folder, *arguments):
    """The paths here are relative, and the programs must still run from any folder."""
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "lib/pkgconfig/clBLAS.pc", cwd=folder).stdout)
    run("cc", f"-I{HERE}", *arguments, *flags, "-lOpenCL", cwd=folder)


@pytest.fixture(scope="module")
def caller(folder):
    compile_with(folder, HERE / "caller.c", "-pthread", "-o", "caller")
    return folder / "caller"


@pytest.fixture(scope="module")
def shim(folder):
    """It is beside the folder, since LD_PRELOAD takes no spaces."""
    (folder / "shim.c").write_text(runpy.run_path(str(HERE / "netlib_shim.py"))["source"]())
    compile_with(folder, "shim.c", "-shared", "-fPIC", "-o", "../shim.so")
    return folder.parent / "shim.so"


def test_it_exports_clblas_functions_and_nothing_else(folder):
    names = run("nm", "-Dj", "--defined-only", folder / "lib/libclBLAS.so.2").stdout.split()
    declared = re.findall(r"\b(clblas\w+)\(", (folder / "include/clBLAS.h").read_text())
    assert sorted(names) == sorted(declared)
    assert len(names) >= 147


@pytest.mark.parametrize("scenario", re.findall(r"SCENARIO\((\w+)\);", (HERE / "caller.c").read_text()))
def test_a_c_program(scenario, caller, environment):
    done = run(caller, scenario, env=environment)
    assert done.stdout + done.stderr == ""


def test_cmake_finds_it(folder, environment, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(caller C)\nfind_package(clBLAS 2.10 REQUIRED)\n"
        f"add_executable(caller {HERE / 'caller.c'})\ntarget_link_libraries(caller clBLAS)\n"
    )
    run("cmake", f"-DCMAKE_PREFIX_PATH={folder}", ".", cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    run(tmp_path / "caller", "transfers", env=environment)


def netlib(program, settings, shim, environment, folder):
    """What the program reports. Its tests of bad arguments are off, since they expect Netlib's own error handler."""
    text = (NETLIB / settings).read_text() if settings else ""
    text = re.sub(r"(?m)^T(?= .*ERROR EXITS)", "F", text)
    for name, values in {} if IN_FULL else FEWER.items():
        text = re.sub(rf"(?m)^.*NUMBER OF VALUES OF {name}\n.*$", f"{len(values.split())}\n{values}", text)
    preloaded = {"LD_PRELOAD": str(shim), "LD_LIBRARY_PATH": str(NETLIB)}
    done = run(NETLIB / program, input=text, env=environment | preloaded, cwd=folder)
    assert re.search(r"(?m)^[1-9]\d+ calls$", done.stderr)
    report = done.stdout + "".join(path.read_text() for path in folder.glob("*.out"))
    assert not re.search("FAIL|SUSPECT|FATAL", report), report
    return report, len(re.findall("T PUT F FOR NO TEST", text))


@pytest.mark.parametrize("letter", "sdcz")
@pytest.mark.parametrize("level", [1, 2, 3])
def test_netlibs_fortran_programs(level, letter, shim, environment, tmp_path):
    settings = f"{letter}blat{level}.in" if level > 1 else ""
    report, routines = netlib(f"xblat{level}{letter}", settings, shim, environment, tmp_path)
    routines = routines or report.count("Test of subprogram")
    assert len(re.findall("- PASS -|PASSED THE COMPUTATIONAL", report)) == routines >= 6


@pytest.mark.parametrize("letter", "sdcz" if IN_FULL else "c")
@pytest.mark.parametrize("level", [2, 3])
def test_netlibs_c_programs_in_both_orders(level, letter, shim, environment, tmp_path):
    report, routines = netlib(f"x{letter}cblat{level}", f"{letter}in{level}", shim, environment, tmp_path)
    assert len(re.findall("PASSED THE .*COMPUTATIONAL", report)) == 2 * routines >= 12
