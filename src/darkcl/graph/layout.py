"""Arrays of any rank as strided views of a tensor's values, so that a transpose, slice or reshape copies nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from darkcl.graph.core import Array

Dims = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """Element `index` is value `offset + sum(index * strides)` of a tensor, counted in NHWC order with no pitch."""

    shape: Dims
    strides: Dims
    offset: int = 0

    def __post_init__(self) -> None:
        # An axis of length 1 gets stride 0, so that equal views compare equal.
        strides = tuple(stride if length > 1 else 0 for length, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @classmethod
    def dense(cls, shape: Sequence[int], order: Sequence[int] | None = None, offset: int = 0) -> "Layout":
        """With no gaps. `order` lists the axes from the outermost in memory to the innermost."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], stride = stride, stride * shape[axis]
        return cls(tuple(shape), tuple(strides), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def without_repeats(self) -> "Layout":
        """With each broadcast axis cut to length 1."""
        shape = tuple(length if stride else 1 for length, stride in zip(self.shape, self.strides, strict=True))
        return Layout(shape, self.strides, self.offset)

    def transposed(self, order: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order), self.offset)

    def broadcast(self, shape: Dims) -> "Layout":
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def sliced(self, axis: int, kept: range) -> "Layout":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * kept.step
        return Layout(tuple(shape), tuple(strides), self.offset + kept.start * self.strides[axis])

    def reshaped(self, shape: Sequence[int]) -> "Layout | None":
        """None if that needs a copy."""
        strides = [0] * len(shape)
        for old, new in matching_axes(self.shape, shape):
            if any(self.strides[a] != self.strides[b] * self.shape[b] for a, b in pairwise(old)):
                return None
            stride = self.strides[old[-1]]
            for axis in reversed(new):
                strides[axis], stride = stride, stride * shape[axis]
        return Layout(tuple(shape), tuple(strides), self.offset)

    def allows_pitch(self, channels: int) -> bool:
        """Whether no axis runs from one pixel's channels on into the next's, so that pixels may have gaps between."""
        reaches = [(length - 1) * pitched(s, channels, 0) for length, s in zip(self.shape, self.strides, strict=True)]
        first = self.offset % channels
        return first + sum(min(0, r) for r in reaches) >= 0 and first + sum(max(0, r) for r in reaches) < channels

    def read(self, values: Array) -> Array:
        flat = np.ascontiguousarray(values).reshape(-1)
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.ndarray(self.shape, flat.dtype, flat.data, self.offset * flat.itemsize, strides)


def pitched(distance: int, channels: int, pitch: int) -> int:
    """A stride or an offset, once pixels of `channels` values lie `pitch` apart."""
    pixels, rest = divmod(abs(distance), channels)
    return (pixels * pitch + rest) * (-1 if distance < 0 else 1)


def matching_axes(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that a reshape turns into one another. Axes of length 1 are left out."""
    olds, news = ([axis for axis, length in enumerate(shape) if length > 1][::-1] for shape in (old, new))
    runs = []
    while olds:
        first, second = [olds.pop()], [news.pop()]
        while excess := math.prod(old[axis] for axis in first) - math.prod(new[axis] for axis in second):
            if excess < 0:
                first.append(olds.pop())
            else:
                second.append(news.pop())
        runs.append((first, second))
    return runs
