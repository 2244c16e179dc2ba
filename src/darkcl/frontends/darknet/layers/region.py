"""The detection layers before YOLOv3: `[region]` (YOLOv2 and YOLO9000) and `[detection]` (YOLOv1)."""

from dataclasses import replace
from functools import partial

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer, ShapeMismatchError
from darkcl.frontends.darknet.layers.yolo import anchors, of_each_box, require_filters, squash_entries
from darkcl.frontends.darknet.trees import Tree
from darkcl.graph.core import Array, literal
from darkcl.graph.expression import where_positive
from darkcl.graph.ops.decode import BoxCoding
from darkcl.graph.ops.softmax import Softmax
from darkcl.graph.ops.trees import BOX_ENTRIES, Descend, PathProducts
from darkcl.model import Head

_TRAINING_KEYS = "max jitter resize random rescore coord_scale object_scale noobject_scale class_scale"


def region(section: Options, net: Builder) -> Layer:
    section.accept(f"{_TRAINING_KEYS} map log sqrt thresh absolute bias_match focal_loss mask_scale")
    x, every, pjreddie = net.x, anchors(section), net.dialect == "pjreddie"
    _, h, w, c = x.shape
    coords, background = section.integer("coords", 4, least=4, most=1024), section.flag("background")
    classes = require_filters(section, net, len(every), "anchors", coords + 1)
    entries, tree = coords + 1 + classes, net.tree(section, classes)
    if tree and background:
        raise section.error("background= cannot go with tree=", "background")

    # With background=1, "no object" is one more class, in the place of the objectness.
    runs = [(-background, classes + background)] if section.flag("softmax") else []
    if runs := tree.siblings if tree else runs:
        firsts = range(coords + 1, c, entries)
        x = net.add(Softmax(tuple((first + start, length) for first in firsts for start, length in runs)), x)
    squashes_classes = (pjreddie or background) and not runs
    squashed = [pjreddie, pjreddie, 0, 0, *[1] * (coords - 4), not background, *[squashes_classes] * classes]
    y = squash_entries(net, x, squashed, [1] * entries)

    source = y if coords == 4 else net.picked(y, of_each_box([*range(4), *range(coords, entries)], entries, len(every)))
    is_objectness = literal(np.arange(source.shape.c) % (BOX_ENTRIES + classes) == 4)
    if background:
        source = net.formula(lambda value, chosen: where_positive(chosen, 1, value), source, is_objectness)
    if section.integer("classfix", 0, least=-1) == -1:
        source = net.formula(
            lambda value, chosen: where_positive(chosen * (0.5 - value), 0, value), source, is_objectness
        )
    head = Head(source, BoxCoding(tuple((wide / w, high / h) for wide, high in every), classes, not pjreddie, False))
    # AlexeyAB's fork gives this layer's output pixel by pixel.
    shown = y if pjreddie else net.rearranged(y, "by pixel", (c, h, w), lambda values: values.transpose(1, 2, 0))
    return Layer(shown, flat=True, head=_through_tree(net, head, tree) if tree else head, tree=tree)


def _through_tree(net: Builder, head: Head, tree: Tree) -> Head:
    """Each box takes the most exact class that is likely enough or, given a map, a score for each class in that."""
    if (mapped := net.settings.class_map) is None:
        pjreddie = net.dialect == "pjreddie"
        source = net.add(Descend(tree.parents, net.settings.hier, compound=pjreddie), head.source)
        return Head(source, replace(head.coding, gate_only=not pjreddie))
    layout = BOX_ENTRIES + len(tree.parents), len(head.coding.anchors)
    parents = [*[-1] * BOX_ENTRIES, *(-1 if parent < 0 else BOX_ENTRIES + parent for parent in tree.parents)]
    starts = [*range(BOX_ENTRIES), *(BOX_ENTRIES + node for node in mapped)]
    source = net.add(PathProducts(of_each_box(parents, *layout), of_each_box(starts, *layout)), head.source)
    return Head(source, replace(head.coding, classes=len(mapped)))


def detection(section: Options, net: Builder) -> Layer:
    section.accept(f"{_TRAINING_KEYS} forced reorg")
    side, boxes = section.integer("side", 7, most=1024), section.integer("num", 1, most=1024)
    classes = section.integer("classes", 1, most=MOST_CHANNELS)
    section.integer("coords", 4, least=4, most=4)
    y = net.flattened(net.x)
    if y.shape.c != (wanted := side * side * (classes + BOX_ENTRIES * boxes)):
        need = f"{side} x {side} cells x ({classes} classes + 5 x {boxes} boxes)"
        if not net.flat:
            raise ShapeMismatchError(f"it needs {wanted} inputs, {need}, but gets {y.shape.c}")
        net.require_channels(section, wanted, need)
    if section.flag("softmax"):
        y = net.add(Softmax(tuple((cell * classes, classes) for cell in range(side * side))), y)
    size = (boxes * (BOX_ENTRIES + classes), side, side)
    source = net.rearranged(y, ("by box", boxes), size, partial(_by_box, cells=side * side, boxes=boxes))
    coding = BoxCoding(((1, 1),) * boxes, classes, False, False, sizes="square" if section.flag("sqrt") else "plain")
    return Layer(y, flat=True, head=Head(source, coding))


def _by_box(values: Array, cells: int, boxes: int) -> Array:
    """YOLOv1 gives each cell's classes, which its boxes share, then each box's objectness, then their places."""
    classes, objectness, places = np.split(values.ravel(), [-5 * cells * boxes, -4 * cells * boxes])
    shared = classes.reshape(cells, 1, -1).repeat(boxes, axis=1)
    entries = np.concatenate([places.reshape(cells, boxes, 4), objectness.reshape(cells, boxes, 1), shared], axis=2)
    return entries.transpose(1, 2, 0)
