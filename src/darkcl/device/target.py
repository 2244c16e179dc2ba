"""What a device can do, as plain data, so that kernels can also be chosen for a device that is not present."""

from dataclasses import dataclass
from enum import StrEnum

MIB = 1 << 20
POCL = "Portable Computing Language"

# NVIDIA's driver compiles for sm_90, which refuses Hopper's own instructions. Lines with this mark pass
# through it as PTX comments, and are switched on in the PTX, which is then built for sm_90a.
HOPPER_MARK = "//HOPPER "


class Family(StrEnum):
    """Which style of kernel suits the device."""

    CPU = "cpu"  # One work-item to a core, explicit vectors, no barriers.
    GPU = "gpu"  # Many scalar work-items that share local memory.
    VECTOR = "vector"  # The Raspberry Pi: each work-item is a 16-lane processor.
    PLAIN = "plain"  # Baseline kernels only.


class Quirk(StrEnum):
    """Every driver fault that changes what we do is named here."""

    COMPILER_MAY_ABORT = "the compiler may abort the process"
    COMPILER_NOT_REPEATABLE = "the same source compiles differently each time"
    NO_BARRIERS = "a kernel with a barrier runs only in groups of one"
    NO_ATOMICS = "atomic functions are missing or slow"
    ROUNDS_TO_ZERO = "arithmetic rounds toward zero"
    LOOPS_CUT_SHORT = "a work-item's loops stop after 65,535 turns"
    GROUP_LIMIT_UNDERSTATED = "every kernel reports the same small work-group limit"
    DEFAULTS_TO_C3 = "the compiler takes OpenCL C 3.0 unless it is asked for 1.2"
    NEEDS_LINKER = "kernels are linked with the system's ld"
    NO_INLINE_ASSEMBLY = "inline assembly in a kernel crashes the compiler"
    TIMES_IN_MACH_TICKS = "events are timed in Mach ticks, not nanoseconds"


@dataclass(frozen=True)
class Target:
    platform: str = ""
    name: str = ""
    driver: str = ""
    kind: str = "GPU"
    profile: str = "native"
    family: Family = Family.GPU
    quirks: frozenset[Quirk] = frozenset()
    compute_units: int = 1
    vector_width: int = 4
    cpu_target: str = ""  # LLVM's name for the processor that the driver compiles for, where that is known.
    instructions: frozenset[str] = frozenset()  # Beyond OpenCL C's. See cpu_instructions.py and gpu_instructions.py.
    largest_group: int = 1
    local_bytes: int = 1024
    argument_bytes: int = 256
    largest_buffer: int = 32 * MIB
    memory: int = 128 * MIB
    launch_operations: int = 1 << 31  # A launch with more is split, to stay far below a display's watchdog.
    ptx: int = 0  # NVIDIA's compute capability times ten, if inline PTX works. Lower if it lacks tensor cores.
    half_arithmetic: bool = False
    doubles: bool = False
    own_maths: frozenset[str] = frozenset()  # Built-ins that our own versions replace.

    @property
    def title(self) -> str:
        return f"{self.name} ({self.platform} {self.driver})"

    @property
    def is_pocl(self) -> bool:
        return POCL in self.platform

    @property
    def identity(self) -> tuple[str, ...]:
        """Devices with the same identity run the same binaries."""
        return self.platform, self.name, self.driver, self.cpu_target, str(self.vector_width)

    @property
    def neon_halves(self) -> bool:
        """Whether this is an Arm processor that computes with halves, eight at a time."""
        return self.family == Family.CPU and "fullfp16" in self.instructions

    @property
    def gains_from_fp16(self) -> bool:
        return self.family == Family.GPU or self.neon_halves

    @property
    def gains_from_bf16(self) -> bool:
        return self.family == Family.CPU and "avx512bf16" in self.instructions

    def has_32_registers(self, width: int) -> bool:
        """For vectors of `width` floats. AVX-512 and NEON have 32, while AVX2 and SSE have 16."""
        return width == 16 or "neon" in self.instructions

    @property
    def loop_turns(self) -> int:
        """How many loop turns one work-item may take."""
        return 60_000 if Quirk.LOOPS_CUT_SHORT in self.quirks else 1 << 31
