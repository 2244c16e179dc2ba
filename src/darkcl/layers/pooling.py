"""`[maxpool]` and `[avgpool]`."""

from darkcl.formats.options import Options
from darkcl.graph.windows import Pool, Window
from darkcl.layers.builder import Builder, Layer, refuse
from darkcl.layers.convolutional import strides

_LARGEST_SINGLE_SUM = 256


def maxpool(section: Options, net: Builder) -> Layer:
    refuse(section, "maxpool_depth antialiasing maxpool_zero_nonmax")
    section.accept("out_channels")
    size = section.integer("size", section.integer("stride", 1, most=240), most=240)
    padding = section.integer("padding", size - 1, least=0, most=510)
    y = net.add(Pool(Window((size, size), strides(section), (padding, padding))), net.x)
    return Layer(y, size * size * y.shape.size // y.shape.n)


def avgpool(section: Options, net: Builder) -> Layer:
    x = net.x
    _, h, w, _ = x.shape
    if h * w <= _LARGEST_SINGLE_SUM:
        return Layer(net.add(Pool(Window((h, w)), "mean"), x))
    # Rows first: the sums are short, so they are precise and there are many to share out.
    return Layer(net.add(Pool(Window((h, 1)), "mean"), net.add(Pool(Window((1, w)), "mean"), x)))
