"""Layers that are a convolution: `[convolutional]`, `[connected]`, `[deconvolutional]` and `[local]`."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer, ShapeMismatchError, size_of
from darkcl.frontends.darknet.filters import BatchNorm, Filters, Order
from darkcl.frontends.darknet.layers.activation import activated, activation_name
from darkcl.frontends.darknet.layers.pooling import blurred, strides
from darkcl.graph.core import Array, Shape, Tensor, deferred, literal
from darkcl.graph.expression import where_positive
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Window

_TRAINING_KEYS = "assisted_excitation dot sway rotate stretch stretch_sway angle grad_centr reverse stream wait_stream"


def convolutional(section: Options, net: Builder) -> Layer:
    section.accept(_TRAINING_KEYS)
    x, xnor, stride = net.x, section.flag("xnor"), strides(section)
    count = section.integer("filters", 1, most=MOST_CHANNELS)
    groups = group_count(section, net, x.shape.c, count)
    window = padded_window(section, 1)
    if section.flag("binary") and not xnor:
        section.warn("binary=1 runs on the weights as they are stored, as Darknet does on a CPU", "binary")

    shape = Shape(count, *window.size, x.shape.c // groups)
    order: Order = "filters last" if section.flag("flipped") else "filters first"
    filters = _shared(section, net, shape) if "share_index" in section else take_filters(section, net, shape, order)
    # AlexeyAB's fork packs signs into bits, so that its padding stands for -1.
    used = replace(filters, binary=xnor, reads_bits=xnor and net.dialect == "alexeyab")
    y = convolve(net, x, used, window if section.flag("antialiasing") else replace(window, stride=stride), groups)
    operations = 2 * shape.size * y.shape.h * y.shape.w // (32 if xnor else 1)

    name = activation_name(section, "logistic")
    # With bin_output=1 Darknet skips the activation, unless a route or shortcut reads this layer.
    only_signs = section.flag("bin_output") and xnor and len(net.layers) not in net.joined
    y = blurred(section, net, y if only_signs else activated(net, name, y))
    return Layer(_with_coordinates(net, y) if section.flag("coordconv") else y, operations, filters=filters)


def connected(section: Options, net: Builder) -> Layer:
    filters = take_connected(section, net, net.x.shape, section.integer("output", 1, most=MOST_CHANNELS))
    y = convolve(net, net.x, filters, Window(net.x.shape[1:3]))
    return Layer(activated(net, activation_name(section, "logistic"), y), flat=True)


def deconvolutional(section: Options, net: Builder) -> Layer:
    """Lowered as a convolution with flipped filters, on the input with zeros inserted between its pixels."""
    count, stride = section.integer("filters", 1, most=MOST_CHANNELS), section.integer("stride", 1, most=255)
    size = section.integer("size", 1, most=255)
    border = size - 1 - _padding(section, size)
    _, h, w, c = net.x.shape
    spread = (c, (h - 1) * stride + 1 + 2 * border, (w - 1) * stride + 1 + 2 * border)
    if min(spread[1:]) < size:
        raise ShapeMismatchError(f"its {size_of(net.x)} input is too small, and leaves no output")
    x = net.rearranged(net.x, ("spread", stride, border), spread, partial(_spread, stride=stride, border=border))
    filters = take_filters(section, net, Shape(count, size, size, c), "deconvolution")
    y = convolve(net, x, filters, Window((size, size)))
    return Layer(activated(net, activation_name(section, "logistic"), y), 2 * filters.shape.size * h * w)


def _spread(values: Array, stride: int, border: int) -> Array:
    c, h, w = values.shape
    spread = np.full((c, (h - 1) * stride + 1, (w - 1) * stride + 1), -1, values.dtype)
    spread[:, ::stride, ::stride] = values
    if border < 0:
        return spread[:, -border:border, -border:border]
    return np.pad(spread, [(0, 0), (border, border), (border, border)], constant_values=-1)


def local(section: Options, net: Builder) -> Layer:
    """Each output pixel has its own filters. Lowered as a grouped 1x1 convolution, with one group for each patch."""
    count, stride = section.integer("filters", 1, most=MOST_CHANNELS), section.integer("stride", 1, most=255)
    size = section.integer("size", 1, most=255)
    padding = size - 1 if section.flag("pad") else 0
    window = Window((size, size), (stride, stride), (padding, padding))
    _, h, w, c = window.output(net.x.shape)
    if min(h, w) < 1:
        raise ShapeMismatchError(f"its {size_of(net.x)} input is too small, and leaves no output")
    places, depth = h * w, c * size * size
    bias = net.parameters.take("bias", count * places)
    weights = net.parameters.take("weights", places * count * depth, depth)

    patches = net.rearranged(net.x, ("patches", window), (places * depth, 1, 1), partial(_patches, window=window))
    sums = net.add(
        Conv(Window((1, 1)), places),
        patches,
        deferred(weights, Shape(places * count, 1, 1, depth), weights.read),
        deferred((bias, count), Shape(1, 1, 1, places * count), lambda: bias.read().reshape(count, places).T),
    )
    y = net.rearranged(sums, "by filter", (count, h, w), lambda values: values.reshape(places, count).T)
    return Layer(activated(net, activation_name(section, "logistic"), y))


def _patches(values: Array, window: Window) -> Array:
    sides = [(lead, both - lead) for lead, both in zip(window.lead, window.padding, strict=True)]
    padded = np.pad(values, [(0, 0), *sides], constant_values=-1)
    return sliding_window_view(padded, (len(values), *window.size))[0, :: window.stride[0], :: window.stride[1]]


def convolve(net: Builder, x: Tensor, filters: Filters, window: Window, groups: int = 1) -> Tensor:
    if filters.binary:
        x = net.formula(lambda value: where_positive(value, 1, 0 if filters.reads_bits else -1), x)
    y = net.add(Conv(window, groups), x, *filters.tensors())
    net.filters[y] = filters
    return y


def padded_window(section: Options, size: int, same: bool = False) -> Window:
    """The window at stride 1. `size` is the default size. With `same`, the default padding keeps the input's size."""
    size, dilation = section.integer("size", size, most=255), section.integer("dilation", 1, most=255)
    dilation = 1 if size == 1 else dilation
    both_sides = 2 * dilation * _padding(section, size, size // 2 if same and "pad" not in section else 0)
    return Window((size, size), padding=(both_sides, both_sides), dilation=dilation)


def _padding(section: Options, size: int, default: int = 0) -> int:
    padding = section.integer("padding", default, least=0, most=255)
    return size // 2 if section.flag("pad") else padding


def group_count(section: Options, net: Builder, channels: int, filters: int) -> int:
    groups = max(1, section.integer("groups", 1, least=0))
    if groups > 1 and section.flag("xnor") and net.dialect == "alexeyab":
        section.warn("with xnor=1 there is one group, as in Darknet", "groups")
        return 1
    if filters % groups or channels % groups:
        raise section.error(
            f"groups={groups} must divide both the {channels} channels and the {filters} filters", "groups"
        )
    return groups


def take_filters(section: Options, net: Builder, shape: Shape, order: Order = "filters first") -> Filters:
    """A convolution's numbers, in the file's order."""
    bias = net.parameters.take("bias", shape.n)
    norm = _take_batch_norm(section, net, shape.n)
    return Filters(shape, net.parameters.take("weights", shape.size, shape.size // shape.n), bias, norm, order)


def take_connected(section: Options, net: Builder, x: Shape, outputs: int) -> Filters:
    """A fully connected layer's numbers, in the file's order, as filters that cover all of `x`."""
    shape, file = x._replace(n=outputs), net.parameters.file
    bias = net.parameters.take("bias", outputs)
    weights = net.parameters.take("weights", shape.size, shape.size // outputs)
    order: Order = "filters last" if file and file.header.transposed else "filters first"
    return Filters(shape, weights, bias, _take_batch_norm(section, net, outputs), order)


def _take_batch_norm(section: Options, net: Builder, channels: int) -> BatchNorm | None:
    if not (section.flag("batch_normalize") | section.flag("cbn")):
        return None
    return net.batch_norm(channels, stored=not section.flag("dontloadscales"))


def _shared(section: Options, net: Builder, shape: Shape) -> Filters:
    """Another layer's filters, with its batch norm."""
    section.accept("batch_normalize cbn")
    index, layer = net.one_earlier(section, "share_index")
    if layer.filters is None or layer.filters.shape != shape:
        wanted = f"{shape.n} filters of {shape.w}x{shape.h}x{shape.c}"
        raise section.error(
            f"share_index= names layer {index}, which is not a convolution with {wanted}", "share_index"
        )
    return layer.filters


def _with_coordinates(net: Builder, x: Tensor) -> Tensor:
    """The first three channels become each pixel's x, y and distance from the centre, with -1 and 1 at the edges."""
    _, h, w, c = x.shape

    def coordinates() -> Array:
        down, across = np.meshgrid(2 * np.arange(h) / h - 1, 2 * np.arange(w) / w - 1, indexing="ij")
        return np.stack([across, down, np.hypot(across, down)], axis=2)[..., np.arange(c).clip(max=2)]

    places = deferred("coordinates", Shape(1, h, w, c), coordinates)
    return net.formula(where_positive, literal(np.arange(c) < 3), places, x)
