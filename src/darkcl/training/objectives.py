"""A cfg's loss layers: the delta that each sends into the backward pass, and the cost that Darknet prints for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import Layer
from darkcl.frontends.darknet.layers import yolo
from darkcl.frontends.darknet.model import LoweredLayers
from darkcl.frontends.darknet.trees import Tree
from darkcl.graph.autodiff.iou import KINDS
from darkcl.graph.autodiff.losses import NO_LIMIT, TALLIES, BoxLoss, DenseLoss, RegionLoss, YoloLoss
from darkcl.graph.core import Array, Graph, Shape, Tensor, literal
from darkcl.graph.expression import Expr, Pointwise, apply, maximum, minimum, operand, where_positive
from darkcl.graph.ops.batch_norm import Moments
from darkcl.graph.ops.movement import Slice

UNKNOWN = -1.0  # A truth that gives no gradient, such as that of a class outside the picture's branch of a tree.


@dataclass(frozen=True)
class Objective:
    source: Tensor
    delta: Tensor  # The negative gradient: the direction in which `source` should move.
    means: Tensor  # The Moments of the cost's terms, which have a channel each.
    cost: Callable[[Array], float]  # The cost, from each term's total.
    pixels: int


class Objectives:
    """Adds the losses' nodes to a graph. `truth` and `early` are inputs of it."""

    def __init__(self, graph: Graph, lowered: LoweredLayers, max_boxes: int, dense_loss: bool) -> None:
        self._graph, self._lowered, self._dense_loss = graph, lowered, dense_loss
        detects, last = bool(lowered.heads), lowered.results[0].tensor.shape
        self.truth = Tensor(Shape(last.n, 1, max_boxes, 5) if detects else last)
        self.early = Tensor(Shape(1, 1, 1, 1))  # Positive until a [region] has seen enough pictures.
        self.each = list(self._objectives(detects))

    def truths(self, loaded: Array) -> Array:
        """The value of `truth`, from a loader's."""
        if self._lowered.heads:
            return loaded
        n, h, w, c = self.truth.shape
        shares = _through_tree(loaded, self._lowered.tree) if self._lowered.tree else loaded
        return shares.reshape(n, c, h, w).transpose(0, 2, 3, 1)

    def _objectives(self, detects: bool) -> Iterator[Objective]:
        layers = self._lowered.layers
        for index, layer in enumerate(layers):
            section, self._graph.label = layer.section, f"layer {index} [{layer.type}]"
            assert section
            if layer.head:
                yield self._boxes(layer, section, layers[index - 1].tensor)
            elif layer.type == "cost" or (layer.type == "softmax" and not section.flag("noloss")):
                if detects or layer.tensor.shape != self.truth.shape:
                    raise section.error(f"this [{section.name}] cannot be trained: the labels do not fit it")
                yield self._classes(layer, section)

    def _formula(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        return self._graph.add(Pointwise(function(*map(operand, range(len(inputs))))), *inputs)

    def _scaled(self, delta: Tensor, scale: float) -> Tensor:
        return delta if scale == 1 else self._formula(lambda a, b: a * b, delta, literal(np.array(scale)))

    def _classes(self, layer: Layer, section: Options) -> Objective:
        kind = "softmax" if layer.type == "softmax" else section.choice("type", "sse", ("sse", "masked", "smooth"))
        delta, error = (self._formula(partial(each, kind), layer.tensor, self.truth) for each in (_delta, _error))
        delta = self._scaled(delta, section.number("scale", 1) if layer.type == "cost" else 1)
        return Objective(layer.tensor, delta, self._graph.add(Moments(), error), np.sum, error.shape.pixels)

    def _boxes(self, layer: Layer, section: Options, x: Tensor) -> Objective:
        op: BoxLoss
        if "map" in section:
            raise section.error("a layer with map= can be run but not trained", "map")
        if layer.type == "region":
            op = _region(section, x.shape)
            both = self._graph.add(op, x, self.truth, self.early)
        else:
            op = _yolo(section, self._lowered.input.shape, layer.type == "Gaussian_yolo")
            if self._dense_loss and _suits_dense_loss(op):
                op = DenseLoss(op.anchors, op.mask, op.classes)
            both = self._graph.add(op, x, self.truth)
        delta = self._scaled(self._graph.add(Slice(0, x.shape.c), both), section.number("delta_normalizer", 1))
        means = self._graph.add(Moments(), self._graph.add(Slice(x.shape.c, both.shape.c - x.shape.c), both))
        return Objective(x, delta, means, partial(_box_cost, op, section.integer("show_details", 1, 0)), x.shape.pixels)


def _through_tree(shares: Array, tree: Tree) -> Array:
    """A class's ancestors are true too, and nothing is known of the groups outside its branch."""
    truths = shares.copy()
    for node, parent in reversed(list(enumerate(tree.parents))):
        if parent >= 0:
            truths[:, parent] += truths[:, node]
    for start, length in tree.siblings:
        group = truths[:, start : start + length]
        total = group.sum(axis=1, keepdims=True)
        group[:] = np.where(total > 0, group / np.maximum(total, 1e-30), UNKNOWN)
    return truths


def _residual(value: Expr, truth: Expr) -> Expr:
    return where_positive(truth - UNKNOWN, truth - value, 0)


def _delta(kind: str, value: Expr, truth: Expr) -> Expr:
    return minimum(maximum(_residual(value, truth), -1), 1) if kind == "smooth" else _residual(value, truth)


def _error(kind: str, value: Expr, truth: Expr) -> Expr:
    if kind == "softmax":
        # Darknet's counts every class whose truth is not 0 in full; for one-hot truths the two agree.
        return maximum(truth, 0) * -apply("log", maximum(value, 1e-37))
    delta = _delta(kind, value, truth)
    return delta * (2 * _residual(value, truth) - delta)


def _box_cost(op: BoxLoss, details: int, totals: Array) -> float:
    of_boxes, of_rest, iou_shortfall, matches = totals.reshape(-1, TALLIES).sum(axis=0)
    if isinstance(op, YoloLoss) and details and not op.gaussian and op.iou_loss != "mse":
        return float(op.iou_normalizer * iou_shortfall / max(round(matches), 1) + op.obj_normalizer * of_rest)
    return float(of_boxes + of_rest)


def _numbers(kind: type[BoxLoss], section: Options) -> dict[str, Any]:
    """The op's fields that this section sets, leaving out those that are lists or words."""
    given = [each for each in fields(kind) if each.name in section and isinstance(each.default, bool | float)]
    return {each.name: section.flag(each.name) if each.type is bool else section.number(each.name) for each in given}


def _positive(section: Options, anchors: list[tuple[float, float]], across: int, down: int) -> Any:
    if min(map(min, anchors)) <= 0:
        raise section.error("every number in anchors= must be above 0 for training", "anchors")
    return tuple((wide / across, high / down) for wide, high in anchors)


def _yolo(section: Options, picture: Shape, gaussian: bool) -> YoloLoss:
    mask = section.integers("mask", list(range(section.integer("num", 1))))
    anchors = _positive(section, yolo.anchors(section, max(mask) + 1), picture.w, picture.h)
    classes, options = section.integer("classes", 20), _numbers(YoloLoss, section)
    options["gaussian"] = gaussian
    options["to_centre"] = yolo.to_centre(section) if gaussian else 0.0
    if gaussian:
        options |= {"new_coords": False, "focal_loss": False}
    if counts := section.integers("counters_per_class", []):
        if len(counts) != classes or min(counts) < 1:
            raise section.error(f"counters_per_class= needs {classes} counts, each above 0", "counters_per_class")
        options["class_weights"] = tuple(min(max(counts) / n, options.get("max_delta", NO_LIMIT)) for n in counts)
    options["iou_loss"] = section.choice("iou_loss", "mse", KINDS)
    options["iou_thresh_kind"] = section.choice("iou_thresh_kind", "iou", KINDS[1:])
    return YoloLoss(anchors, tuple(mask), classes, **options)


def _suits_dense_loss(op: YoloLoss) -> bool:
    """Whether its boxes are coded as DenseLoss takes them. Other heads keep the loss that their cfg was tuned to."""
    return op.scale_x_y == 2 and not (op.gaussian or op.new_coords)


def _region(section: Options, grid: Shape) -> RegionLoss:
    for key, odd in (
        ("tree", True),
        ("background", section.flag("background")),
        ("coords", section.integer("coords", 4) > 4),
    ):
        if key in section and odd:
            raise section.error(f"a [region] with {key}={section.text(key)[:60]} can be run but not trained", key)
    anchors = _positive(section, yolo.anchors(section), grid.w, grid.h)
    options = _numbers(RegionLoss, section)
    options["classfix"] = section.integer("classfix", 0, least=-1)
    return RegionLoss(anchors, tuple(range(len(anchors))), section.integer("classes", 20), **options)
