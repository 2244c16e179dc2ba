"""The processors that LLVM compiles for, and how many floats fit in a vector register of each.

PoCL reports the processor's vector width, but may compile for a target with narrower vectors. Kernels written for the
wider ones would then spill their registers.
"""

import re
from collections.abc import Set

_AVX2 = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}

# The targets that PoCL's built-in functions are compiled for, best first, with the flags in /proc/cpuinfo that each
# needs. Built-ins are inlined only into code for the same target. Linux lists no flag that it has left switched off.
_FLAGS_NEEDED = {
    "skylake-avx512": _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"},
    "haswell": _AVX2,
    "bdver1": {"avx", "fma4", "xop"},
    "ivybridge": {"avx", "f16c"},
    "sandybridge": {"avx"},
    "penryn": {"sse4_1"},
    "core2": {"ssse3"},
    "x86-64": set(),
}

_NARROW_TARGETS = {
    4: r"x86-64(-v2)?|k8.*|athlon.*|opteron.*|amdfam10|btver1|nocona|core2|penryn|nehalem|westmere|corei7"
    r"|bonnell|silvermont|goldmont.*|tremont",
    8: r"x86-64-v3|btver2|bdver\d|znver[123]|sandybridge|ivybridge|haswell|broadwell|skylake|core(i7)?-avx.*"
    r"|(alder|raptor|meteor|arrow|lunar|panther)lake(-s)?|gracemont|grandridge|(sierra|clearwater)forest",
}


def widest_vector(cpu_target: str) -> int:
    """In floats. A target that is not known to be narrower sets no limit, so it gives OpenCL's widest."""
    return next((width for width, names in _NARROW_TARGETS.items() if re.fullmatch(names, cpu_target)), 16)


def best_cpu_target(flags: Set[str], native_width: int) -> str:
    """`native_width` is what the driver found. Under an emulator it is right, while the flags are the host's."""
    return next(
        name for name, needed in _FLAGS_NEEDED.items() if needed <= flags and widest_vector(name) <= native_width
    )


def reported_cpu_target(version: str) -> str:
    """PoCL ends a CPU's version with the triple and the target, as in "HSTR: cpu-x86_64-pc-linux-gnu-haswell"."""
    found = re.search(r"HSTR: \S+?-(?:gnu\w*|musl\w*|msvc[\d.]*|darwin[\d.]*|android\w*)-(\S+)", version)
    return found[1] if found else ""
