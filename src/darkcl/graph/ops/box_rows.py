"""Every box of a detection head, as the row that cv2.dnn gives for it."""

from collections.abc import Callable

import numpy as np

from darkcl.graph.activations import logistic
from darkcl.graph.core import Graph, Tensor, literal
from darkcl.graph.expression import Expr, Pointwise, exp, operand, where_positive
from darkcl.graph.ops.decode import BoxCoding
from darkcl.graph.ops.movement import Concat, Slice

_SIZES: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "square": lambda x: x * x, "plain": lambda x: x}


def box_rows(graph: Graph, head: Tensor, coding: BoxCoding, floor: float | None = None) -> Tensor:
    """For each anchor, a pixel's channels become centre x, centre y, width, height, objectness and the scores.

    Boxes are fractions of the network's input. A score that is not over `floor` becomes zero.
    """
    _, h, w, c = head.shape
    cells = np.stack(np.meshgrid(np.arange(w), np.arange(h)), axis=2)
    corners = literal((cells - (coding.centre_scale - 1) / 2) / (w, h))
    reach = literal(coding.centre_scale / np.array([w, h]))

    def formula(function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        return graph.add(Pointwise(function(*map(operand, range(len(inputs))))), *inputs)

    def centre(x: Expr, reach: Expr, corner: Expr) -> Expr:
        return (logistic(x) if coding.raw_centres else x) * reach + corner

    def probability(x: Expr) -> Expr:
        return logistic(x) if coding.raw_scores else x

    def score(x: Expr, objectness: Expr, *least: Expr) -> Expr:
        whole = probability(x) if coding.gate_only else probability(x) * objectness
        return where_positive(whole - least[0], whole, 0) if least else whole

    floors = [] if floor is None else [literal(np.array(floor))]
    parts = []
    for first, anchor in zip(range(0, c, 5 + coding.classes), coding.anchors, strict=True):
        spans = (0, 2), (2, 2), (4, 1), (5, coding.classes)
        centres, sizes, raw_objectness, classes = (graph.add(Slice(first + at, count), head) for at, count in spans)
        objectness = formula(probability, raw_objectness)
        parts += [
            formula(centre, centres, reach, corners),
            formula(lambda x, scale: _SIZES[coding.sizes](x) * scale, sizes, literal(np.array(anchor))),
            objectness,
            formula(score, classes, objectness, *floors),
        ]
    return graph.add(Concat(), *parts)
