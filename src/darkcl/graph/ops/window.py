"""The sliding window that convolution and pooling share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array, Shape

Pair = tuple[int, int]  # Vertical, then horizontal.


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)  # The sum of both sides. If it is odd, the bottom or the right gets one more.
    dilation: int = 1

    @property
    def reach(self) -> Pair:
        return (self.size[0] - 1) * self.dilation + 1, (self.size[1] - 1) * self.dilation + 1

    @property
    def lead(self) -> Pair:
        """The padding above and to the left."""
        return self.padding[0] // 2, self.padding[1] // 2

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    def output(self, x: Shape) -> Shape:
        h, w = (
            (length + padding - reach) // stride + 1
            for length, padding, reach, stride in zip((x.h, x.w), self.padding, self.reach, self.stride, strict=True)
        )
        return x._replace(h=h, w=w)

    def views(self, x: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each position in the window, the input value there for every output position."""
        out = self.output(Shape(*x.shape))
        sides = [(lead, both - lead) for lead, both in zip(self.lead, self.padding, strict=True)]
        padded = np.pad(x, [(0, 0), *sides, (0, 0)], constant_values=fill)
        for ky, kx in np.ndindex(self.size):
            seen = padded[:, ky * self.dilation :: self.stride[0], kx * self.dilation :: self.stride[1]]
            yield ky, kx, seen[:, : out.h, : out.w]
