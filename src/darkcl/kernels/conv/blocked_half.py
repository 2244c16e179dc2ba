"""The register-blocked convolution in half precision, for Arm processors that compute with halves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from darkcl.device.target import Target
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.blocked import Blocked, blockings_for
from darkcl.kernels.conv.common import conv_launch, to_halves, with_wide_groups
from darkcl.kernels.launch import OVERFLOW, Launch, Operand, Site, Variant

_LANES = 8
_MOST_SUMS = 20  # With 24, LLVM spills one in the innermost loop.


@dataclass(frozen=True)
class BlockedHalf(Blocked):
    stored_as = "blocked_half"

    def packed(self, weights: Operand) -> Operand:
        packed = super().packed(weights)
        return packed.packed(packed.shape, to_halves, dtype="float16")

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        site = with_wide_groups(site, self.tile_n)
        arguments, items, defines, turns = self.geometry(site, target)
        arguments["sum_overflowed"] = OVERFLOW
        return [conv_launch("blocked_half", site, target, arguments, items, self.width, defines, turns=turns)]


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    if target.neon_halves and site.inputs[0].half:
        for block in blockings_for(site, replace(target, vector_width=_LANES)):
            if block.width == _LANES:
                yield BlockedHalf(_LANES, min(block.pixels, _MOST_SUMS // block.vectors), block.vectors)
