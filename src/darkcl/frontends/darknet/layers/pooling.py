"""`[maxpool]`, `[avgpool]` and `[local_avgpool]`, and the blur of `antialiasing=`."""

from dataclasses import replace

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import Builder, Layer
from darkcl.graph.core import Array, Tensor, literal
from darkcl.graph.expression import where_positive
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Pair, Window
from darkcl.model import LONGEST_SIDE

_LARGEST_SINGLE_SUM = 256


def maxpool(section: Options, net: Builder) -> Layer:
    section.accept("out_channels maxpool_zero_nonmax")
    x, window = net.x, _window(section)
    if section.flag("maxpool_depth"):
        count = section.integer("out_channels", 1, most=x.shape.c)
        y = net.pooled_channels(x, _interleaved(x.shape.c, count), "max")
    else:
        y = net.add(Pool(replace(window, stride=(1, 1)) if section.flag("antialiasing") else window), x)
    if section.flag("maxpool_zero_nonmax"):
        if y.shape != x.shape:
            raise section.error("maxpool_zero_nonmax= needs an output of the input's size", "maxpool_zero_nonmax")
        y = net.formula(lambda value, largest: where_positive(largest - value, 0, value), x, y)
    return Layer(blurred(section, net, y), window.taps * x.shape.c * y.shape.h * y.shape.w)


def _interleaved(channels: int, count: int) -> Array:
    """Every `count`th channel in a row. A row that falls short repeats its last, which changes no maximum."""
    rows = np.arange(count)[:, None] + np.arange(0, channels, count)
    return np.where(rows < channels, rows, rows - count)


def local_avgpool(section: Options, net: Builder) -> Layer:
    window = _window(section)
    y = net.add(Pool(window, "mean"), net.x)
    return Layer(y, window.taps * y.shape.size // y.shape.n)


def avgpool(section: Options, net: Builder) -> Layer:
    x = net.x
    _, h, w, _ = x.shape
    if h * w <= _LARGEST_SINGLE_SUM:
        return Layer(net.add(Pool(Window((h, w)), "mean"), x))
    # Rows first: many short sums round less than one long one, and run in parallel.
    return Layer(net.add(Pool(Window((h, 1)), "mean"), net.add(Pool(Window((1, w)), "mean"), x)))


def _window(section: Options) -> Window:
    size = section.integer("size", section.integer("stride", 1, most=240), most=240)
    padding = section.integer("padding", size - 1, least=0, most=510)
    return Window((size, size), strides(section), (padding, padding))


def strides(section: Options) -> Pair:
    both = section.integer("stride", 1, most=LONGEST_SIDE)
    return section.integer("stride_y", both, most=LONGEST_SIDE), section.integer("stride_x", both, most=LONGEST_SIDE)


def blurred(section: Options, net: Builder, x: Tensor) -> Tensor:
    """With `antialiasing=`, a layer runs at stride 1 and a fixed blur then takes its stride."""
    if not section.flag("antialiasing"):
        return x
    line, padding = ([0.5, 0.5], 0) if section.number("antialiasing") == 2 else ([0.25, 0.5, 0.25], 2)
    channels, window = x.shape.c, Window((len(line), len(line)), strides(section), (padding, padding))
    weights = literal(np.tile(np.outer(line, line)[..., None], (channels, 1, 1, 1)))
    return net.add(Conv(window, channels), x, weights, literal(np.zeros(channels)))
