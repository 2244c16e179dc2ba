"""Compilers for devices that are not here take every source that the runtime can choose for those devices."""

import os
import re
import subprocess
import warnings
from dataclasses import replace
from functools import cache
from itertools import product

import integer_cases
import kernel_cases
import pytest
from absent_devices import ARC, PI_5, RDNA, TARGETS, offered

from darkcl.device.gpu_instructions import gpu_instructions
from darkcl.diagnosis.cases import cases
from darkcl.kernels.conv.sub_groups import SubGroups
from darkcl.kernels.registry import variants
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
# An RX 6800's, with ROCm's own library of built-ins.
ROCM = (
    "clang-15 -x cl -cl-std=CL1.2 -O3 -Werror -target amdgcn-amd-amdhsa -mcpu=gfx1030 "
    "--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode -S -o -"
)
# As on PoCL, a kernel is a plain function.
AARCH64 = "clang-15 -x cl -cl-std=CL1.2 -O3 -target aarch64-linux-gnu -Dkernel= -DPOCL_DEVICE_ADDRESS_BITS=64 -S -o -"
# The Pi's compiler, VC4C, reads LLVM's code from these options, and knows only these of its intrinsics.
VC4C = "-O3 -ffp-contract=off -cl-single-precision-constant -emit-llvm -o -"
VC4C_INTRINSICS = r"lifetime|fmuladd|mem(cpy|move|set)|bswap|fsh[lr]|[su](add|sub)\.sat|ctpop|expect|assume"
# VC4C has been seen to miscompile these when their loops branch.
PLAIN_LOOPS = {"videocore", "pad", "plain", "decode_scores", "decode_boxes", "softmax_totals", "suppress", "axpby"}

PLAIN_X86 = replace(TARGETS["avx-512"], instructions=frozenset())
PARTS = 4  # So that several processes can share one compiler's work.


@cache
def choosable(name, every_tiling=EVERY_TILING):
    """With the driver's maths and with ours. Only `darkcl tune` reaches the tilings past the first few."""
    found = {}
    for target in (TARGETS[name], replace(TARGETS[name], own_maths=frozenset(BUILT_INS))):
        for site, offers in offered(target, nets=not target.own_maths):
            tried = offers if every_tiling else ranked(site, target)
            launches = [launch for _, launches in tried for launch in launches]
            sources = [each.source for each in launches if not target.own_maths or uses_maths(each.source)]
            for source in sources:
                # Our maths is the same in every variant of a kernel, so slow compilers see it once for each width.
                once = target.own_maths and not every_tiling
                found.setdefault((source.name, re.search(r"WIDTH \d+", source.text)[0]) if once else source, source)
    return sorted(set(found.values()), key=lambda source: source.digest)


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
    portable = [source for source in sources if not has_x86_assembly(source)]
    run(f"{front_end('clang-15', triple)} {extensions} {STRICT}", *written(portable, tmp_path))


def has_x86_assembly(source):
    return re.search(r"^#define (DOT (AVX|AMX)|LOOKUP (PERMUTED|GATHERED))", source.text, re.M)


@pytest.mark.parametrize(("width", "instructions"), [(16, "amx-int8 avx512vnni avx512vbmi"), (8, "avx2 avxvnni")])
def test_strict_clang_on_x86s_assembly(width, instructions, tmp_path):
    target = replace(TARGETS["avx-512"], vector_width=width, instructions=frozenset(instructions.split()))
    offers = [offer for site in integer_cases.CASES.values() for offer in variants(site, target)]
    sources = {each.source for _, launches in offers for each in launches if has_x86_assembly(each.source)}
    run(f"{front_end('clang-15', 'x86_64-linux-gnu')} -target-cpu sapphirerapids {STRICT}", *written(sources, tmp_path))


def test_a_processor_with_no_listed_instructions_gets_no_assembly(tmp_path):
    """Some versions of PoCL crash on it."""
    sources = [launches[0].source for site in kernel_cases.CASES.values() for _, launches in variants(site, PLAIN_X86)]
    clang = f"{front_end('clang-15', 'x86_64-linux-gnu')} -target-cpu skylake-avx512 -DPOCL_DEVICE_ADDRESS_BITS=64 -E"
    code = run(clang, *written(sources, tmp_path))
    assert "__builtin_ia32" in code and "__asm__" not in code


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


def ocloc(path, device="tgllp"):
    log = run(f"ocloc compile -device {device} -options -cl-std=CL1.2 -out_dir", path.parent, "-file", path)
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


def defaults(target):
    """One source of each variant that is some site's default, and of each kernel that never is, with their names."""
    offers = [offers for _, offers in offered(target)]
    found = {}
    for variant, launches in (first for first, *_ in offers):
        for each in launches:
            found.setdefault((each.source.name, variant), each.source)
    for variant, launches in (offer for each in offers for offer in each):
        for each in launches:
            if each.source.name not in {name for name, _ in found}:
                found[each.source.name, variant] = each.source
    return {source: f"{name} of {variant}" for (name, variant), source in found.items()}


def spills_on_rdna(path):
    """The bytes of vector registers that each work-item spills, by kernel."""
    assembly = run(ROCM, path)
    assert "s_swappc" not in assembly, f"{path} calls a function that was not inlined"
    found = re.findall(r"^    \.name: +(\w+)$.*?\.vgpr_spill_count: (\d+)", assembly, re.M | re.S)
    return {name: 4 * int(count) for name, count in found}


def spills_on_arc(path):
    """The bytes of scratch memory that each hardware thread has for its spills, by kernel."""
    ocloc(path, "acm-g10 --format zebin")
    (binary,) = path.parent.glob("*.bin")
    kernels = re.split(r"\n  - name: +(\w+)\n(?=    (?:user_attr|execution_env))", binary.read_text("latin-1"))[1:]
    return {
        name: sum(map(int, re.findall(r"usage: +(?:spill_fill_space|single_space)\s+size: +(\d+)", about)))
        for name, about in zip(kernels[::2], kernels[1::2], strict=True)
    }


CURRENT_GPUS = {"RDNA": (RDNA, spills_on_rdna), "Arc": (ARC, spills_on_arc)}


@pytest.mark.parametrize("gpu", CURRENT_GPUS)
def test_current_gpus_compile_every_kernel(gpu, tmp_path):
    """A spill only costs speed, so it is reported as a warning."""
    target, spills_of = CURRENT_GPUS[gpu]
    sources = defaults(target)
    (tmp_path / "joined.cl").write_text(joined(sources))
    spills = spills_of(tmp_path / "joined.cl")
    assert len(spills) == len(sources)
    spilled = [(spills[f"{source.name}_{index}"], name) for index, (source, name) in enumerate(sources.items())]
    if lines := [f"{size} bytes in {name}" for size, name in spilled if size]:
        warnings.warn("\n  ".join([f"On {gpu}, {len(lines)} of {len(sources)} programs spill:", *lines]), stacklevel=1)


@pytest.mark.parametrize("gpu", CURRENT_GPUS)
def test_a_spill_is_seen(gpu, tmp_path):
    (tmp_path / "crowded.cl").write_text("""
kernel void crowded(global volatile float16 *p) {
    float16 held[20];
    _Pragma("unroll") for (int i = 0; i < 20; i++) held[i] = p[get_global_id(0) + i];
    _Pragma("unroll") for (int i = 0; i < 20; i++) p[get_global_id(0) + i] = held[19 - i];
}
""")
    assert CURRENT_GPUS[gpu][1](tmp_path / "crowded.cl")["crowded"] > 0


def on_bytes(instruction, folder):
    """The tiled and the direct convolution, with that instruction."""
    target, site = replace(RDNA, instructions=frozenset([instruction])), integer_cases.CASES["conv 3x3, table"]
    offers = variants(site, target)
    own = {type(each): launches[0].source for each, launches in offers if each.instruction != "PORTABLE"}
    assert len(own) == 2
    return written(list(own.values()), folder)


def test_amds_dot_product_is_used(tmp_path):
    assert RDNA.instructions == {"amd-dot", "amd-wave32"}
    assert all("v_dot4" in run(ROCM, path) for path in on_bytes("amd-dot", tmp_path))


@pytest.mark.parametrize("instruction", ["intel-dp4a", "khr-dot"])
def test_intels_compiler_takes_the_dot_products(instruction, tmp_path):
    assert instruction in ARC.instructions
    for path in on_bytes(instruction, tmp_path):
        ocloc(path)


def with_sub_groups(target, folder):
    sites = [form(each) for each in kernel_cases.SUB_GROUP_CASES.values() for form in (replace, kernel_cases.in_half)]
    offers = [offer for site in sites for offer in variants(site, target) if isinstance(offer[0], SubGroups)]
    return written(list({launches[0].source for _, launches in offers}), folder)


@pytest.mark.parametrize(("chip", "instruction"), [("gfx1030", "amd-wave32"), ("gfx906", "amd-wave64")])
def test_amds_lanes_are_read_without_local_memory(chip, instruction, tmp_path):
    assert instruction in gpu_instructions("AMD Accelerated Parallel Processing", f"{chip}:xnack-", (), 0)
    for path in with_sub_groups(replace(RDNA, instructions=frozenset([instruction])), tmp_path):
        assembly = run(ROCM.replace("gfx1030", chip), path)
        assert "v_readlane" in assembly and f".wavefront_size: {instruction[-2:]}" in assembly
        assert ".vgpr_spill_count: 0" in assembly and ".group_segment_fixed_size: 0" in assembly


def test_intels_compiler_takes_the_sub_groups(tmp_path):
    for path in with_sub_groups(ARC, tmp_path):
        ocloc(path)


def test_arms_dot_product_is_called_as_clang_declares_it(tmp_path):
    clang = "clang-15 -x cl -cl-std=CL1.2 -target spir64 -cl-no-stdinc -include opencl-c.h"
    for path in on_bytes("arm-dot", tmp_path):
        assert "arm_dot" in run(f"{clang} -Dcl_arm_integer_dot_product_int8 -emit-llvm -S -o -", path)


_PRODUCT = kernel_cases.conv((1, 8, 8, 64), 96, 3, 2)
NEON_LOOPS = {  # Each with the sums that it keeps in registers, and their lanes.
    "blocked": (_PRODUCT, 24, "4s"),
    "blocked_half": (kernel_cases.in_half(_PRODUCT), 20, "8h"),
    "separable": (kernel_cases.separable((1, 8, 8, 32), 32, 3, 1), 20, "4s"),
    "stem": (kernel_cases.conv((1, 8, 8, 3), 32, 3, 2, planar=True), 16, "4s"),
    "weights_blocked": (
        next(site for site in cases().values() if type(site.op).__name__ == "WeightGradient"),
        24,
        "4s",
    ),
}


@pytest.mark.parametrize("name", NEON_LOOPS)
def test_neons_innermost_loops_fill_the_registers_and_spill_none(name, tmp_path):
    site, sums, lanes = NEON_LOOPS[name]
    source = next(variants(site, PI_5))[1][0].source
    assert source.name == name
    blocks = re.split(r"^\.LBB|^// %bb", run(AARCH64, *written([source], tmp_path)), flags=re.M)
    loop = max((block for block in blocks if "Inner Loop" in block), key=lambda block: block.count("fmla"))
    assert len(set(re.findall(rf"fmla\s+(v\d+)\.{lanes}", loop))) >= sums
    assert not re.search("Spill|Reload", loop)


def test_neons_dot_product_assembles_for_a_processor_that_llvm_does_not_know(tmp_path):
    """PoCL leaves out an instruction that does not assemble, and reports nothing."""
    source = next(variants(integer_cases.CASES["conv 3x3, table"], PI_5))[1][0].source
    assert len(re.findall(r"\.inst\s+0x4e[89].9[4-7]", run(AARCH64, *written([source], tmp_path)))) >= 24


def branching_loops(code):
    """The blocks of LLVM's code that lie on a cycle through another block."""
    blocks = re.findall(r"^([\w.]+):(.*?)(?=^[\w.]+:|^})", code, re.M | re.S)
    targets = {name: set(re.findall(r"label %([\w.]+)", body)) - {name} for name, body in blocks}
    for middle, name in product(targets, targets):
        if middle in targets[name]:
            targets[name] |= targets[middle]
    return [name for name in targets if name in targets[name]]


def test_the_pis_compiler_knows_every_intrinsic_and_gets_no_loop_that_it_miscompiles(tmp_path):
    sources = choosable("vc4")
    assert {source.name for source in sources} >= PLAIN_LOOPS
    for source, path in zip(sources, written(sources, tmp_path), strict=True):
        code = run(f"{front_end('clang-14', 'spir')} {VC4C}", path)
        used = re.findall(r"^declare .*@llvm\.([\w.]+)", code, re.M)
        assert [name for name in used if not re.match(VC4C_INTRINSICS, name)] == [], path
        assert source.name not in PLAIN_LOOPS or branching_loops(code) == [], path


def test_a_branch_in_a_loop_is_noticed(tmp_path):
    loop = "kernel void k(global int *y, int n) { do if (y[n]) y[n + 9] = 1; while (--n); }"
    (tmp_path / "loop.cl").write_text(loop)
    assert branching_loops(run(f"{front_end('clang-14', 'spir')} {VC4C}", tmp_path / "loop.cl"))
