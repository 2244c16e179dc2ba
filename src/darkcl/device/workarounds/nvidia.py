"""What NVIDIA's OpenCL does not let us ask about, or ask for.

It does not say whether a GPU has tensor cores. The smallest Turing chips have none, yet report the same compute
capability as the others, and run tensor-core instructions slowly. That part can go with those cards.

It compiles for sm_90, which refuses Hopper's own instructions. That part can go when it can compile for sm_90a.
"""

import re

from darkcl.device.target import HOPPER_MARK

_TURING = 75
_TURING_WITHOUT_TENSOR_CORES = r"GTX 16\d\d|\bMX ?[45]50|\bT\d{3,4}\b|CMP 30HX"  # TU116 and TU117. The T4 has them.
_BEFORE_TURING = 70


def usable_capability(name: str, capability: int) -> int:
    """The compute capability, times ten, to choose kernels by."""
    return _BEFORE_TURING if capability == _TURING and re.search(_TURING_WITHOUT_TENSOR_CORES, name) else capability


def with_hopper_instructions(ptx: bytes) -> bytes:
    """The driver's PTX for a source with HOPPER_MARK, with the marked lines switched on."""
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx).replace(HOPPER_MARK.encode(), b"")
