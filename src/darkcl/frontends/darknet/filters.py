"""One bank of filters: its place in the weights file, and the convolution that it makes once batch norm is folded."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from darkcl.frontends.darknet.parameters import Blob
from darkcl.graph.core import Array, Shape, Tensor, deferred

Order = Literal["filters first", "filters last", "deconvolution"]


@dataclass(frozen=True)
class BatchNorm:
    scale: Blob
    mean: Blob
    variance: Blob
    epsilon: float | None  # None for pjreddie's rule, which adds to the deviation and not the variance.

    def gain(self) -> Array:
        variance = self.variance.read().astype(np.float64)
        deviation = np.sqrt(variance) + 1e-6 if self.epsilon is None else np.sqrt(variance + self.epsilon)
        return np.asarray(self.scale.read() / deviation)

    def shift(self) -> Array:
        return np.asarray(-self.mean.read() * self.gain())


@dataclass(frozen=True)
class Filters:
    shape: Shape  # Filters, height, width, and the channels that each reads.
    weights: Blob
    bias: Blob
    norm: BatchNorm | None = None
    order: Order = "filters first"
    binary: bool = False  # Each weight is only a sign, times its filter's mean magnitude.
    reads_bits: bool = False  # The input is 0 or 1, and stands for -1 or 1.

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The weights and bias that Conv takes."""
        return (
            deferred((self, "weights"), self.shape, self._load_weights),
            deferred((self, "bias"), Shape(1, 1, 1, self.shape.n), self._load_bias),
        )

    def _load_weights(self) -> Array:
        values = self.arranged(self.weights.read()).transpose(0, 2, 3, 1)
        if self.binary:
            magnitude = abs(values).mean(axis=(1, 2, 3), keepdims=True) * (2 if self.reads_bits else 1)
            values = np.where(values > 0, magnitude, -magnitude)
        if self.norm:
            return np.multiply(values, self.norm.gain().astype(np.float32)[:, None, None, None], order="C")
        return values

    def arranged(self, values: Array) -> Array:
        """From the file's order to (filters, channels, height, width)."""
        n, h, w, c = self.shape
        if self.order == "deconvolution":
            return values.reshape(c, n, h, w).swapaxes(0, 1)[..., ::-1, ::-1]
        return (values.reshape(-1, n).T if self.order == "filters last" else values).reshape(n, c, h, w)

    def _load_bias(self) -> Array:
        bias = self.bias.read() + (self.norm.shift() if self.norm else 0)
        if self.reads_bits:  # w * (2 * bit - 1) = 2 * w * bit - w
            bias = bias - self._load_weights().sum(axis=(1, 2, 3), dtype=np.float64) / 2
        return np.asarray(bias)
