"""A classifier's end: `[softmax]`, and the losses `[cost]` and `[contrastive]`, which pass their input on."""

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer
from darkcl.graph.ops.softmax import Softmax
from darkcl.graph.ops.trees import PathProducts

LEAST_TEMPERATURE = 1e-6


def softmax(section: Options, net: Builder) -> Layer:
    section.accept("noloss")
    groups, spatial, temperature = (
        section.integer("groups", 1, most=MOST_CHANNELS),
        section.flag("spatial"),
        section.number("temperature", 1),
    )
    if temperature < LEAST_TEMPERATURE:
        raise section.error("temperature= must be positive", "temperature")
    temperature = net.settings.temperature or temperature
    if (groups > 1) + spatial + ("tree" in section) > 1:
        raise section.error(f"[{section.name}] takes only one of groups=, spatial= and tree=")
    x = net.x if spatial else net.flattened(net.x)
    if tree := net.tree(section, x.shape.c):
        y = net.add(Softmax(tuple(tree.siblings), temperature), x)
        ranked = net.settings.ranked or (tree.leaves if net.dialect == "pjreddie" else range(x.shape.c))
        starts = tuple(node if node in ranked else -1 for node in range(x.shape.c))
        return Layer(y, flat=True, tree=tree, scores=net.add(PathProducts(tree.parents, starts), y))
    if x.shape.c % groups:
        raise section.error(f"groups={groups} must divide the {x.shape.c} inputs", "groups")
    length = x.shape.c // groups
    runs = tuple((start, length) for start in range(0, x.shape.c, length))
    return Layer(net.add(Softmax(runs, temperature), x), flat=True)


def cost(section: Options, net: Builder) -> Layer:
    section.accept("type scale ratio noobj thresh")
    return Layer(net.x, flat=True)


def contrastive(section: Options, net: Builder) -> Layer:
    section.accept("classes yolo_layer temperature cls_normalizer max_delta contrastive_neg_max")
    return Layer(net.x, flat=True)
