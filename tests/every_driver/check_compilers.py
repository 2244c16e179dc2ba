"""Compilers for devices that are not here take every source that the runtime can choose for those devices."""

import os
import re
import subprocess
from dataclasses import replace
from functools import cache

import pytest
from absent_devices import TARGETS, offered

from darkcl.kernels.source import BUILT_INS
from darkcl.runtime.engine import ranked

EVERY_TILING = bool(os.environ.get("DARKCL_TEST_EVERY_TILING"))

STRICT = (
    "-fsyntax-only -Werror -Wall -Wextra -pedantic -Wsign-compare -Wmissing-prototypes -Wcomment "
    "-Wdouble-promotion -Wshadow -Wconversion -Wno-sign-conversion -Wno-unused-parameter"
)
OLAND = (
    "clang-15 -x cl -cl-std=CL1.2 -O2 -Werror -target amdgcn-mesa-mesa3d -mcpu=oland -nogpulib "
    "-Xclang -mlink-builtin-bitcode -Xclang /usr/lib/clc/oland-amdgcn-mesa-mesa3d.bc -S -o -"
)
# The Pi's compiler, VC4C, reads LLVM's code from these options, and knows only these of its intrinsics.
VC4C = "-O3 -ffp-contract=off -cl-single-precision-constant -emit-llvm -o -"
VC4C_INTRINSICS = r"lifetime|fmuladd|mem(cpy|move|set)|bswap|fsh[lr]|[su](add|sub)\.sat|ctpop|expect|assume"

PARTS = 4  # So that several processes can share one compiler's work.


@cache
def choosable(name, every_tiling=EVERY_TILING):
    """With the driver's maths and with ours. Only `darkcl tune` reaches the tilings past the first few."""
    found = set()
    for target in (TARGETS[name], replace(TARGETS[name], own_maths=frozenset(BUILT_INS))):
        for site, offers in offered(target, nets=not target.own_maths):
            tried = offers if every_tiling else ranked(site, target)
            launches = [launch for _, launches in tried for launch in launches]
            found |= {each.source for each in launches if not target.own_maths or uses_maths(each.source)}
    return sorted(found, key=lambda source: source.digest)


def uses_maths(source):
    return re.search(r"\b(clamped_exp|LOG|SQRT)\(", source.text.rpartition("clamped_exp(const")[2])


def written(sources, folder):
    assert sources
    paths = [folder / f"{source.name}-{source.digest[:8]}.cl" for source in sources]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source.text)
    return paths


def run(command, *paths):
    done = subprocess.run([*command.split(), *paths], capture_output=True, text=True)
    assert done.returncode == 0, f"{paths[0]}\n{done.stderr[:4000]}{done.stdout[:4000]}"
    return done.stdout


@cache
def front_end(clang, triple):
    headers = (
        f"-finclude-default-header -fdeclare-opencl-builtins -I {run(clang, '-print-resource-dir').strip()}/include"
    )
    return f"{clang} -cc1 -triple {triple} -x cl -cl-std=CL1.2 {headers}"


@pytest.mark.parametrize("triple", ["spir", "spir64"])
@pytest.mark.parametrize("half_arithmetic", [False, True])
def test_strict_clang(triple, half_arithmetic, tmp_path):
    names = [name for name, target in TARGETS.items() if target.half_arithmetic == half_arithmetic]
    sources = {source for name in names for source in choosable(name, every_tiling=True)}
    extensions = "-cl-ext=-all" + ",+cl_khr_fp16" * half_arithmetic
    run(f"{front_end('clang-15', triple)} {extensions} {STRICT}", *written(list(sources), tmp_path))


@pytest.mark.parametrize("fault", ["float f(void) { return 1.0f; }", "static int g(int a, uint b) { return a < b; }"])
def test_strict_clang_is_strict(fault, tmp_path):
    (tmp_path / "fault.cl").write_text(fault + "\n")
    with pytest.raises(AssertionError, match=r"missing-prototypes|sign-compare"):
        run(f"{front_end('clang-15', 'spir')} {STRICT}", tmp_path / "fault.cl")


def joined(sources):
    """One program of several, each with its own macros and names."""
    parts = []
    for index, source in enumerate(sources):
        declared = re.findall(r"^HELPER [\w *]*?(\w+)\(|^(?:typedef.*|\}) (\w+);", source.text, re.M)
        names = {source.name, *(function or type_name for function, type_name in declared)}
        parts += [f"#define {name} {name}_{index}" for name in names]
        parts += [source.text, *(f"#undef {name}" for name in {*names, *re.findall(r"#define (\w+)", source.text)})]
    return "\n".join(parts) + "\n"


def ocloc(path):
    log = run("ocloc compile -device tgllp -options -cl-std=CL1.2 -out_dir", path.parent, "-file", path)
    assert "Build succeeded" in log and not re.search(r":\d+:\d+: warning", log), log


@pytest.mark.parametrize("part", range(PARTS))
def test_intels_gpu_compiler(part, tmp_path):
    """Starting it costs more than a kernel does, so sources go in one by one only if they fail together."""
    sources = choosable("iris")[part::PARTS]
    (tmp_path / "joined.cl").write_text(joined(sources))
    try:
        ocloc(tmp_path / "joined.cl")
    except AssertionError:
        for path in written(sources, tmp_path):
            ocloc(path)


@pytest.mark.parametrize("part", range(PARTS))
def test_llvms_oland_back_end(part, tmp_path):
    for path in written(choosable("oland")[part::PARTS], tmp_path):
        assembly = run(OLAND, path)
        assert "s_swappc" not in assembly, f"{path} calls a function that was not found"
        assert max(map(int, re.findall(r"LDSByteSize: (\d+)", assembly))) <= TARGETS["oland"].local_bytes


def test_the_pis_compiler_knows_every_intrinsic(tmp_path):
    for path in written(choosable("vc4"), tmp_path):
        used = re.findall(r"^declare .*@llvm\.([\w.]+)", run(f"{front_end('clang-14', 'spir')} {VC4C}", path), re.M)
        assert [name for name in used if not re.match(VC4C_INTRINSICS, name)] == [], path
