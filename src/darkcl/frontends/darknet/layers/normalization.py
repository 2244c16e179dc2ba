"""`[batchnorm]`, `[normalization]` (local response) and `[l2norm]`."""

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import MOST_TOTAL_CHANNELS, Builder, Layer
from darkcl.graph.core import Shape, deferred
from darkcl.graph.expression import apply, exp, maximum

_TINY = 1e-30  # Stands in for a zero or negative norm, where Darknet gives NaN.


def batchnorm(section: Options, net: Builder) -> Layer:
    shape = Shape(1, 1, 1, net.x.shape.c)
    bias = net.parameters.take("bias", shape.c, stored=net.dialect == "alexeyab")
    norm = net.batch_norm(shape.c)
    gains = deferred((norm, "gain"), shape, norm.gain)
    shifts = deferred((norm, bias), shape, lambda: bias.read() + norm.shift())
    return Layer(net.formula(lambda value, gain, shift: value * gain + shift, net.x, gains, shifts), flat=net.flat)


def normalization(section: Options, net: Builder) -> Layer:
    alpha, beta, kappa = section.number("alpha", 1e-4), section.number("beta", 0.75), section.number("kappa", 1)
    x, size = net.x, section.integer("size", 5, most=63)
    if x.shape.c * size > MOST_TOTAL_CHANNELS:
        raise section.error(f"size={size} times {x.shape.c} channels is past the limit, {MOST_TOTAL_CHANNELS}", "size")
    neighbours = np.arange(x.shape.c)[:, None] + np.arange(size) - (size - 1) // 2
    squares = net.formula(lambda value: value * value, x)
    means = net.pooled_channels(squares, np.where(neighbours < x.shape.c, neighbours.clip(-1), -1), "mean")
    # Darknet's running sum never adds this one channel, so every norm lacks it. Models were trained so.
    missed = net.picked(squares, [size // 2 if size // 2 < x.shape.c else -1])
    norms = net.formula(lambda mean, lacking: maximum(kappa + alpha * (mean * size - lacking), _TINY), means, missed)
    return Layer(net.formula(lambda value, norm: value * exp(-beta * apply("log", norm)), x, norms))


def l2norm(section: Options, net: Builder) -> Layer:
    x, channels = net.x, net.x.shape.c
    means = net.across_channels(net.formula(lambda value: value * value, x), "mean")
    y = net.formula(lambda value, mean: value / apply("sqrt", maximum(mean * channels, _TINY)), x, means)
    return Layer(y, flat=net.flat)
