"""The instructions that this processor has beyond what OpenCL C can ask for. On PoCL, inline assembly reaches them."""

import ctypes
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# LLVM's name, Linux's name, and the floats in the vectors that the instruction works on.
_X86 = (
    ("avx2", "avx2", 8),
    ("avxvnni", "avx_vnni", 8),
    ("avx512vnni", "avx512_vnni", 16),
    ("avx512vbmi", "avx512vbmi", 16),
    ("avx512bf16", "avx512_bf16", 16),
    ("amx-int8", "amx_int8", 16),
    ("amx-bf16", "amx_bf16", 16),
)
# LLVM's name, and the bit in Linux's AT_HWCAP. Every 64-bit Arm has NEON, and every Apple processor has them all.
_ARM = {"neon": 1 << 1, "fullfp16": 1 << 10, "dotprod": 1 << 20}
WITHOUT_ASSEMBLY = frozenset(["neon", "fullfp16"])  # Kernels reach these from OpenCL C.
_AT_HWCAP = 16
_REQUEST_AMX = 158, 0x1023, 18  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)


@cache
def cpu_flags() -> frozenset[str]:
    """An x86 processor's flags, as Linux names them."""
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        return frozenset(next((line for line in lines if line.startswith("flags")), "").split())
    return frozenset()


def cpu_instructions(vector_width: int) -> frozenset[str]:
    """As LLVM names them. Those that need wider vectors than the driver compiles for are left out."""
    if platform.machine() in ("aarch64", "arm64"):
        # Under an emulator, /proc/cpuinfo describes the host, while AT_HWCAP is right.
        present = ctypes.CDLL(None).getauxval(_AT_HWCAP) if sys.platform == "linux" else -1
        return frozenset(name for name, bit in _ARM.items() if present & bit)
    present = (name for name, flag, width in _X86 if flag in cpu_flags() and width <= vector_width)
    return frozenset(name for name in present if not name.startswith("amx") or _may_use_amx())


@cache
def _may_use_amx() -> bool:
    """Linux makes a process ask for AMX, because its registers enlarge every signal's stack frame."""
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, _REQUEST_AMX)) == 0)
