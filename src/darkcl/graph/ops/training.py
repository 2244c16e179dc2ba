"""The ops that only training uses, apart from batch norm and the losses."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Pair, Window


@dataclass(frozen=True)
class LiveConv(Op):
    """A convolution with no bias or activation, whose weights are updated on the device.

    The inputs are x, the weights in any layout, and a constant int32 `order` with the shape of Conv's weights.
    It tells where each of those lies, counting from 1; 0 stands for a zero.
    """

    window: Window
    groups: int = 1

    @property
    def conv(self) -> Conv:
        return Conv(self.window, self.groups)

    def shape(self, *inputs: Shape) -> Shape:
        return self.conv.shape(inputs[0], inputs[2])

    def operations(self, *inputs: Shape) -> int:
        return self.conv.operations(inputs[0], inputs[2])

    def evaluate(self, *inputs: Array) -> Array:
        x, weights, order = inputs
        zero = np.zeros(1, x.dtype)
        return self.conv.evaluate(x, np.concatenate([zero, weights.ravel()])[order], zero)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        conv, (x, filters) = self.conv.sample((inputs[0], inputs[2]), sampler)
        assert isinstance(conv, Conv)
        weights = sampler.noise(sampler.shrunk(inputs[1]), filters[0].size ** -0.5)
        order = sampler.rng.integers(0, weights.size + 1, filters.shape, np.int32)
        return replace(self, groups=conv.groups), [x, weights, order]


@dataclass(frozen=True)
class WeightGradient(Op):
    """From a convolution's input and its output's gradient, as (high, wide, channels per group, filters)."""

    window: Window
    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(*self.window.size, inputs[0].c // self.groups, inputs[1].c)

    def operations(self, *inputs: Shape) -> int:
        return 2 * inputs[1].pixels * self.shape(*inputs).size

    def evaluate(self, *inputs: Array) -> Array:
        x, gradient = inputs
        result = np.empty(self.shape(Shape(*x.shape), Shape(*gradient.shape)), x.dtype)
        right = gradient.reshape(-1, self.groups, gradient.shape[3] // self.groups).transpose(1, 0, 2)
        for ky, kx, seen in self.window.views(x, 0):
            left = seen.reshape(right.shape[1], self.groups, -1).transpose(1, 2, 0)
            result[ky, kx] = (left @ right).transpose(1, 0, 2).reshape(result.shape[2:])
        return result

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        filters = Shape(inputs[1].c, *self.window.size, inputs[0].c // self.groups)
        conv, (x, weights) = Conv(self.window, self.groups).sample((inputs[0], filters), sampler)
        assert isinstance(conv, Conv)
        gradient = sampler.noise(conv.shape(Shape(*x.shape), Shape(*weights.shape)))
        return replace(self, groups=conv.groups), [x, gradient]


@dataclass(frozen=True)
class Interleave(Op):
    """Depth to space: each pixel's channels become a `stride` block of pixels. The result is cropped to `size`."""

    stride: Pair
    size: Pair

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(inputs[0].n, *self.size, inputs[0].c // (self.stride[0] * self.stride[1]))

    def evaluate(self, *inputs: Array) -> Array:
        n, h, w, _ = inputs[0].shape
        blocks = inputs[0].reshape(n, h, w, *self.stride, -1).swapaxes(2, 3)
        return blocks.reshape(n, h * self.stride[0], w * self.stride[1], -1)[:, : self.size[0], : self.size[1]]

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        x, (down, across) = sampler.shrunk(inputs[0]), self.stride
        x = x._replace(c=sampler.fewer(self.shape(*inputs).c) * down * across)
        size = min(self.size[0], x.h * down), min(self.size[1], x.w * across)
        return replace(self, size=size), [sampler.noise(x)]


@dataclass(frozen=True)
class LargestTap(Op):
    """Which tap of a max pool's window, counted row by row, first sees the largest value; -1 if none sees any."""

    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        return self.window.output(inputs[0])

    def operations(self, *inputs: Shape) -> int:
        return self.shape(*inputs).size * self.window.taps

    def evaluate(self, *inputs: Array) -> Array:
        taps = np.array([seen for *_, seen in self.window.views(inputs[0], -np.inf)])
        return np.where(taps.max(axis=0) > -np.inf, taps.argmax(axis=0), -1).astype(inputs[0].dtype)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        return self, [sampler.noise(sampler.shrunk(inputs[0], self.window.reach))]


@dataclass(frozen=True)
class PoolGradient(Op):
    """The gradient of a pool's input, of `size`, from its output's and, for a max pool, the largest taps."""

    window: Window
    kind: Literal["max", "mean"]
    size: Pair

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(h=self.size[0], w=self.size[1])

    def operations(self, *inputs: Shape) -> int:
        return inputs[0].size * self.window.taps

    def evaluate(self, *inputs: Array) -> Array:
        gradient, shape = inputs[0], self.shape(Shape(*inputs[0].shape))
        views = [seen for *_, seen in self.window.views(np.arange(shape.size).reshape(shape), -1)]
        count = np.maximum(sum(places >= 0 for places in views), 1)
        result = np.zeros(shape.size + 1, gradient.dtype)  # The last is where the padding's share goes.
        for tap, places in enumerate(views):
            np.add.at(result, places, gradient * (inputs[1] == tap) if self.kind == "max" else gradient / count)
        return result[:-1].reshape(shape)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        x = sampler.shrunk(self.shape(*inputs), self.window.reach)
        out = self.window.output(x)
        arrays = [sampler.noise(out), sampler.rng.integers(0, self.window.taps, out).astype(np.float32)]
        return replace(self, size=(x.h, x.w)), arrays[: len(inputs)]


@dataclass(frozen=True)
class Dropout(Op):
    """Zeroes values at random, and scales the rest up. The inputs are x and each picture's seed, a whole number."""

    probability: float
    salt: int  # Tells a network's dropouts apart.

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        x, seed = inputs
        key = _mixed(seed.reshape(-1, 1).astype(np.uint32) + np.uint32(self.salt % 128 << 24))
        bits = _mixed(_mixed(np.arange(x[0].size, dtype=np.uint32)) ^ key).reshape(x.shape)
        return np.where(bits >> 8 < self.threshold, 0, x / (1 - self.probability))

    @property
    def threshold(self) -> int:
        return round(self.probability * (1 << 24))

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        shape = sampler.shrunk(inputs[0])
        return self, [sampler.noise(shape), 1234 + np.arange(shape.n, dtype=np.float32).reshape(-1, 1, 1, 1)]


def _mixed(bits: Array) -> Array:
    """The last step of MurmurHash3."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return np.asarray(bits ^ bits >> 16)
