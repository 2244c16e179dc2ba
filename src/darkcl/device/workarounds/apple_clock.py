"""Apple's driver gives events' times in ticks of the Mach clock, where OpenCL asks for nanoseconds.

A tick is 1 ns on Intel Macs and 125/3 ns on Apple silicon, where kernels would seem 42 times as fast as they are.
Apple has frozen its OpenCL, so this cannot go.
"""

import ctypes

from darkcl.device.target import Quirk, Target


def seconds_per_tick(target: Target) -> float:
    if Quirk.TIMES_IN_MACH_TICKS not in target.quirks:
        return 1e-9
    ratio = (ctypes.c_uint32 * 2)(1, 1)
    ctypes.CDLL(None).mach_timebase_info(ratio)
    return 1e-9 * int(ratio[0]) / int(ratio[1])
