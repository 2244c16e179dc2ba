"""Batch norm as training needs it, with its activation, forward and backward.

Values that come in pairs for each channel are the two pixels of one tensor: the moments (mean, variance), and the
affine part (bias, scale).
"""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.autodiff.derivatives import derivative
from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.graph.expression import operand
from darkcl.graph.ops.conv import activate


def pair(channels: int) -> Shape:
    return Shape(1, 1, 2, channels)


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[3])


@dataclass(frozen=True)
class Moments(Op):
    """Each channel's mean and unbiased variance."""

    def shape(self, *inputs: Shape) -> Shape:
        return pair(inputs[0].c)

    def operations(self, *inputs: Shape) -> int:
        return inputs[0].size

    def evaluate(self, *inputs: Array) -> Array:
        x = _rows(inputs[0]).astype(np.float64)
        return np.array([x.mean(axis=0), x.var(axis=0, ddof=min(1, len(x) - 1))], inputs[0].dtype, ndmin=4)


@dataclass(frozen=True)
class Normalizing(Op):
    """The inputs start with x, the moments and the affine part. Going backward, the output's gradient is next."""

    activation: str
    epsilon: float  # 0 for a layer with no batch norm, whose moments and scale are fixed.

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def operations(self, *inputs: Shape) -> int:
        return 4 * inputs[0].size

    def normalized(self, x: Array, moments: Array, affine: Array) -> tuple[Array, Array]:
        """Before and after the affine part."""
        (mean, variance), (bias, scale) = _rows(moments), _rows(affine)
        unit = (x - mean) / np.sqrt(variance + self.epsilon)
        return unit, unit * scale + bias

    def slope(self, values: Array) -> Array:
        return derivative(ACTIVATIONS[self.activation](operand(0))).evaluate([values])

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        _, arrays = super().sample(inputs, sampler)
        arrays[1][0, 0, 1] = abs(arrays[1][0, 0, 1]) + 0.5
        if len(arrays) > 3:  # Zero the gradient near the activation's corners, where rounding decides the slope.
            _, values = self.normalized(*arrays[:3])
            arrays[3] *= abs(self.slope(values + 0.02) - self.slope(values - 0.02)) < 0.05
        return self, arrays


@dataclass(frozen=True)
class Normalize(Normalizing):
    def evaluate(self, *inputs: Array) -> Array:
        return activate(self.activation, self.normalized(*inputs)[1])


@dataclass(frozen=True)
class AffineGradient(Normalizing):
    def shape(self, *inputs: Shape) -> Shape:
        return pair(inputs[0].c)

    def evaluate(self, *inputs: Array) -> Array:
        unit, values = self.normalized(*inputs[:3])
        inner = inputs[3] * self.slope(values)
        sums = [_rows(terms).sum(axis=0, dtype=np.float64) for terms in (inner, inner * unit * (self.epsilon > 0))]
        return np.array(sums, inner.dtype, ndmin=4)


@dataclass(frozen=True)
class NormalizeGradient(Normalizing):
    """The gradient of x. The last input is the affine part's.

    It is Darknet's, which differs from the exact one by about one part in the number of pixels.
    """

    def evaluate(self, *inputs: Array) -> Array:
        x, moments, affine, gradient, sums = inputs
        unit, values = self.normalized(x, moments, affine)
        variance, scale, (plain, weighted) = moments[0, 0, 1], affine[0, 0, 1], _rows(sums)
        deviation = np.maximum(np.sqrt(variance) + self.epsilon, self.epsilon**0.5)
        shared = (plain + unit * weighted) / np.sqrt(variance + self.epsilon) * ((self.epsilon > 0) / len(_rows(x)))
        return np.asarray(scale * (gradient * self.slope(values) / deviation - shared))
