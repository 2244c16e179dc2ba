"""A classifier's end: `[softmax]` and `[cost]`."""

from darkcl.formats.options import Options
from darkcl.graph.softmax import Softmax
from darkcl.layers.builder import Builder, Layer, refuse


def softmax(section: Options, net: Builder) -> Layer:
    refuse(section, "tree spatial")
    section.accept("noloss")
    x = net.flattened(net.x)
    groups, temperature = section.integer("groups", 1), section.number("temperature", 1)
    if x.shape.c % groups:
        raise section.error(f"groups={groups} must divide the {x.shape.c} inputs", "groups")
    if temperature < 1e-6:
        raise section.error("temperature= must be positive", "temperature")
    length = x.shape.c // groups
    runs = tuple((start, length) for start in range(0, x.shape.c, length))
    return Layer(net.add(Softmax(runs, temperature), x), flat=True)


def cost(section: Options, net: Builder) -> Layer:
    section.accept("type scale ratio noobj thresh")
    return Layer(net.x, flat=True)
