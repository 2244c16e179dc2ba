"""Shared parts of the GPU kernels' cost models, which only need to be good enough to rank tilings.

The constants, here and beside each kernel, were fitted to timings of every tiling on an H200.
"""

import math

REGISTERS = 1 << 16  # In a compute unit.
LAUNCH_CYCLES = 25_000  # The host's time for one launch, in the GPU's cycles.
_START_CYCLES = 9_000  # The GPU's time to start one.


def smooth_max(a: float, b: float, power: float = 3) -> float:
    """A little more than max(a, b): the time of two activities that overlap, but not perfectly."""
    return math.pow(a**power + b**power, 1 / power)


def with_launches(cycles: float, launches: int) -> float:
    return smooth_max(cycles + launches * _START_CYCLES, launches * LAUNCH_CYCLES)
