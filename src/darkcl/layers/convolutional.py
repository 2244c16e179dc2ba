"""`[convolutional]` and `[connected]`, which is a convolution whose window covers its whole input."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from darkcl.formats.options import Options
from darkcl.graph.core import Array, Shape, Tensor, deferred
from darkcl.graph.windows import Conv, Pair, Window
from darkcl.layers.builder import LONGEST_SIDE, MOST_CHANNELS, Builder, Dialect, Layer, activation, refuse
from darkcl.layers.parameters import Blob

_TRAINING_KEYS = (
    "assisted_excitation bin_output dot sway rotate stretch stretch_sway angle grad_centr reverse stream wait_stream"
)


@dataclass(frozen=True)
class BatchNorm:
    scale: Blob
    mean: Blob
    variance: Blob
    dialect: Dialect

    def gain(self) -> Array:
        variance = self.variance.read().astype(np.float64)
        deviation = np.sqrt(variance) + 1e-6 if self.dialect == "pjreddie" else np.sqrt(variance + 1e-5)
        return np.asarray(self.scale.read() / deviation)


def take_batch_norm(section: Options, net: Builder, channels: int) -> BatchNorm | None:
    if not (section.flag("batch_normalize") | section.flag("cbn")):
        return None
    stored = not (section.flag("dontload") or section.flag("dontloadscales"))
    scale, mean, variance = (
        net.parameters.take(role, channels, stored=stored) for role in ("scale", "mean", "variance")
    )
    return BatchNorm(scale, mean, variance, net.dialect)


def folded(
    weights: Blob, bias: Blob, norm: BatchNorm | None, shape: Shape, arrange: Callable[[Array], Array]
) -> tuple[Tensor, Tensor]:
    """Weights and bias with batch norm folded in. `arrange` gives Darknet's (filters, c, h, w) order."""

    def load_weights() -> Array:
        values = arrange(weights.read()).reshape(shape.n, shape.c, shape.h, shape.w).transpose(0, 2, 3, 1)
        return np.multiply(values, norm.gain().astype(np.float32)[:, None, None, None], order="C") if norm else values

    def load_bias() -> Array:
        return bias.read() - norm.mean.read() * norm.gain() if norm else bias.read()

    return deferred(weights, shape, load_weights), deferred(bias, Shape(1, 1, 1, shape.n), load_bias)


def strides(section: Options) -> Pair:
    both = section.integer("stride", 1, most=LONGEST_SIDE)
    return section.integer("stride_y", both, most=LONGEST_SIDE), section.integer("stride_x", both, most=LONGEST_SIDE)


def convolutional(section: Options, net: Builder) -> Layer:
    refuse(section, "xnor binary antialiasing coordconv")
    if "share_index" in section:
        raise section.error("share_index= is not supported", "share_index")
    section.accept(_TRAINING_KEYS)
    x = net.x
    filters, groups = section.integer("filters", 1, most=MOST_CHANNELS), section.integer("groups", 1)
    if filters % groups or x.shape.c % groups:
        raise section.error(
            f"groups={groups} must divide both the {x.shape.c} channels and the {filters} filters", "groups"
        )
    size, dilation = section.integer("size", 1, most=255), section.integer("dilation", 1, most=255)
    dilation = 1 if size == 1 else dilation
    padding = section.integer("padding", 0, least=0, most=255)
    both_sides = 2 * dilation * (size // 2 if section.flag("pad") else padding)
    window = Window((size, size), strides(section), (both_sides, both_sides), dilation)

    shape, stored = Shape(filters, size, size, x.shape.c // groups), not section.flag("dontload")
    bias = net.parameters.take("bias", filters, stored=stored)
    norm = take_batch_norm(section, net, filters)
    weights = net.parameters.take("weights", shape.size, shape.size // filters, stored)
    y = net.add(Conv(window, groups), x, *folded(weights, bias, norm, shape, _order(filters, section.flag("flipped"))))
    return Layer(net.formula(activation(section, "logistic"), y), 2 * shape.size * y.shape.h * y.shape.w)


def connected(section: Options, net: Builder) -> Layer:
    x, outputs = net.x, section.integer("output", 1, most=MOST_CHANNELS)
    shape, stored, file = x.shape._replace(n=outputs), not section.flag("dontload"), net.parameters.file
    bias = net.parameters.take("bias", outputs, stored=stored)
    weights = net.parameters.take("weights", shape.size, shape.size // outputs, stored)
    norm = take_batch_norm(section, net, outputs)
    arrange = _order(outputs, file is not None and file.header.transposed)
    y = net.add(Conv(Window((shape.h, shape.w))), x, *folded(weights, bias, norm, shape, arrange))
    return Layer(net.formula(activation(section, "logistic"), y), flat=True)


def _order(filters: int, filters_last: bool) -> Callable[[Array], Array]:
    return lambda values: values.reshape(-1, filters).T if filters_last else values
