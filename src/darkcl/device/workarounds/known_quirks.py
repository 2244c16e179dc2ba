"""Which drivers have which quirks. `Quirk` says what each one breaks, and profiles.py adds those of its devices.

A line can go when no one uses the versions that it names.
"""

import re
from collections.abc import Iterator

from darkcl.device.target import POCL, Quirk


def known_quirks(platform: str, device: str, driver: str) -> Iterator[Quirk]:
    if "llvmpipe" in device:
        yield Quirk.LOOPS_CUT_SHORT
    if platform in ("rusticl", "Clover"):
        yield Quirk.COMPILER_MAY_ABORT
    if POCL in platform:
        yield Quirk.NEEDS_LINKER if re.match(r"[0-4]\.", driver) else Quirk.DEFAULTS_TO_C3
    if POCL in platform and re.match(r"[4-6]\.", driver):
        yield Quirk.NO_INLINE_ASSEMBLY
    if "NVIDIA" in platform or (platform == "rusticl" and re.match(r"22\.|23\.[01]\b", driver)):
        yield Quirk.GROUP_LIMIT_UNDERSTATED
    if platform == "Apple":
        yield Quirk.TIMES_IN_MACH_TICKS
