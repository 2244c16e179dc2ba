"""A convolution's data gradient, as another convolution: at stride 1, with the same filters flipped and transposed.

Under a stride, each place in a stride x stride block of the input has filters of its own, and the results interleave.
"""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.window import Pair, Window


@dataclass(frozen=True)
class Transposed:
    window: Window
    stride: Pair
    rows: tuple[tuple[int, ...], ...]  # By place in the block and new tap: the old tap, or -1 for a zero.
    columns: tuple[tuple[int, ...], ...]

    @property
    def places(self) -> int:
        return self.stride[0] * self.stride[1]

    def filters(self, old: Shape, groups: int) -> Shape:
        """The shape of one place's filters."""
        return Shape(old.c * groups, *self.window.size, old.n // groups)

    def arranged(self, old: Array, groups: int, places: range) -> Array:
        """The filters of these places, one after another."""
        padded = np.pad(old, [(0, 0), (0, 1), (0, 1), (0, 0)])
        banks = []
        for down, across in (divmod(place, self.stride[1]) for place in places):
            taps = padded[:, list(self.rows[down])][:, :, list(self.columns[across])]
            swapped = taps.reshape(groups, -1, *taps.shape[1:]).swapaxes(1, 4)
            banks.append(swapped.reshape(-1, *swapped.shape[2:]))
        return np.concatenate(banks)


def transposed(window: Window, x: Shape) -> Transposed:
    out = window.output(x)
    # With one output pixel, the stride makes no difference. A stride of the input's size gives 1x1 filters.
    stride = (x.h, x.w) if out.h * out.w == 1 else window.stride
    (rows, down), (columns, across) = (
        _axis(window.size[axis], stride[axis], window.lead[axis], window.dilation, x[1 + axis], out[1 + axis])
        for axis in (0, 1)
    )
    # Where a dilation has only put zeros between the taps, the new window is dilated too.
    step, lines = window.dilation, (*rows, *columns)
    if any(tap >= 0 and at % step for line in lines for at, tap in enumerate(line)) or any(
        (len(line) - 1) % step for line in lines
    ):
        step = 1
    rows, columns = (tuple(line[::step] for line in axis) for axis in (rows, columns))
    return Transposed(Window((len(rows[0]), len(columns[0])), (1, 1), (down, across), step), stride, rows, columns)


def _axis(
    size: int, stride: int, lead: int, dilation: int, length: int, outputs: int
) -> tuple[tuple[tuple[int, ...], ...], int]:
    """The old taps, and the padding of both sides together."""
    taps = {}  # By place in the block, and by how far along the output it reads.
    for place, tap in np.ndindex(stride, size):
        along, rest = divmod(place + lead - tap * dilation, stride)
        if not rest:
            taps[place, along] = tap
    distances = [0, *(along for _, along in taps)]
    first, last = min(distances), max(distances)
    after = max(0, -(-length // stride) + last - outputs)
    before = max(-first, after - 1)  # A Window's padding is even, or has one more after.
    lines = tuple(tuple(taps.get((place, along), -1) for along in range(-before, last + 1)) for place in range(stride))
    return lines, before + max(before, after)
