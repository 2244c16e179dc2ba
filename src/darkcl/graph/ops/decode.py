"""Decode a detector's heads into candidate boxes."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape


@dataclass(frozen=True)
class BoxCoding:
    """How a head's channels, `x y w h objectness classes...` for each anchor, become boxes."""

    anchors: tuple[tuple[float, float], ...]  # As fractions of the network's input.
    classes: int
    raw_centres: bool = True  # Whether x and y still need the logistic.
    raw_scores: bool = True  # Whether objectness and the classes do.
    centre_scale: float = 1.0
    sizes: Literal["exp", "square", "plain"] = "exp"
    gate_only: bool = False  # A class's score is its own; objectness only has to pass the threshold.


# A row of Decode's output. The box counts through the heads in Darknet's order.
CANDIDATE = ("x", "y", "w", "h", "score", "class", "box", "picture")


@dataclass(frozen=True)
class Decode(Op):
    """Every (box, class) of the heads that scores over a threshold, in any order.

    The inputs are the threshold, then the heads. The output has a CANDIDATE in each row after the first. That row
    starts with their number as int32 bits; if it is over `capacity`, the rest were dropped.
    """

    codings: tuple[BoxCoding, ...]
    capacity: int

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, 1 + self.capacity, len(CANDIDATE))

    def operations(self, *inputs: Shape) -> int:
        return sum(shape.size for shape in inputs)

    def evaluate(self, *inputs: Array) -> Array:
        found, first_box = [], 0
        for coding, head in zip(self.codings, inputs[1:], strict=True):
            found.append(_candidates(coding, head, inputs[0].item(), first_box))
            first_box += head.shape[1] * head.shape[2] * len(coding.anchors)
        rows = np.concatenate(found)
        output = np.zeros((1 + self.capacity, len(CANDIDATE)), np.float32)
        output.view(np.int32)[0, 0] = len(rows)
        output[1 : 1 + len(rows)] = rows[: self.capacity]
        return output[None, None]

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        codings = tuple(replace(coding, classes=3, anchors=coding.anchors[:2]) for coding in self.codings)
        # Values on a coarse grid, so that no score is within rounding of the threshold.
        heads = [np.round(sampler.noise(Shape(2, 3, 5, 8 * len(coding.anchors))) * 2) / 2 for coding in codings]
        return Decode(codings, 180 * len(codings)), [np.full((1, 1, 1, 1), 0.3, np.float32), *heads]

    def comparable(self, output: Array) -> Array:
        table = np.ascontiguousarray(output[0, 0], np.float32)
        rows = table[1 : 1 + max(0, table.view(np.int32)[0, 0])]
        ordered: Array = rows[np.lexsort(rows[:, 5:].T)]
        return ordered


def _candidates(coding: BoxCoding, head: Array, threshold: float, first_box: int) -> Array:
    n, h, w, _ = head.shape
    entries = head.reshape(n, h, w, len(coding.anchors), 5 + coding.classes)
    squashed = 1 / (1 + np.exp(-entries.clip(-87, 87)))
    centres, scores = (squashed if raw else entries for raw in (coding.raw_centres, coding.raw_scores))
    objectness = scores[..., 4:5]
    score = scores[..., 5:] * (1 if coding.gate_only else objectness)
    picture, row, column, anchor, class_id = np.nonzero((objectness > threshold) & (score > threshold))
    box = picture, row, column, anchor
    centre = centres[box][:, :2] * coding.centre_scale - (coding.centre_scale - 1) / 2
    centre = (centre + np.stack([column, row], axis=1)) / (w, h)
    size = entries[box][:, 2:4]
    size = {"exp": np.exp(size.clip(-87, 87)), "square": size * size, "plain": size}[coding.sizes]
    index = first_box + (row * w + column) * len(coding.anchors) + anchor
    return np.column_stack(
        [centre, size * np.array(coding.anchors)[anchor], score[*box, class_id], class_id, index, picture]
    )
