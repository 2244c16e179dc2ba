"""Decode a detector's heads into candidate boxes."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape


@dataclass(frozen=True)
class BoxCoding:
    """How a head's channels become boxes. For each anchor they are the box, objectness, scores and extra channels."""

    anchors: tuple[tuple[float, float], ...]  # As fractions of the network's input.
    classes: int
    raw_centres: bool = True  # Whether x and y still need the logistic.
    raw_scores: bool = True  # Whether objectness and the classes do.
    centre_scale: float = 1.0
    sizes: Literal["exp", "square", "plain"] = "exp"
    gate_only: bool = False  # A class's score is its own; objectness only has to pass the threshold.
    # "cell": x and y count from the box's own cell. Otherwise the anchor is the unit of all four numbers, which are
    # the centre and the size, or left, top, right and bottom.
    boxes: Literal["cell", "centre", "corners"] = "cell"
    # Whether "every" class of a box is a candidate or only the "best". "labelled" boxes hold a score and a class id.
    scores: Literal["every", "best", "labelled"] = "every"
    objectness: bool = True
    extras: int = 0  # Passed on as they are: a mask's weights, keypoints or an angle.

    @property
    def channels(self) -> int:
        """For one anchor."""
        return 4 + self.objectness + (2 if self.scores == "labelled" else self.classes) + self.extras


# A row of Decode's output, before its extra channels. The box counts through the heads in Darknet's order.
CANDIDATE = ("x", "y", "w", "h", "score", "class", "box", "picture")


@dataclass(frozen=True)
class Decode(Op):
    """Every (box, class) of the heads that scores over a threshold, in any order.

    The inputs are the threshold, then the heads. The output has a CANDIDATE in each row after the first. That row
    starts with their number as int32 bits; if it is over `capacity`, the rest were dropped.
    """

    codings: tuple[BoxCoding, ...]
    capacity: int

    @property
    def columns(self) -> int:
        """All the heads have the same number of extra channels."""
        return len(CANDIDATE) + self.codings[0].extras

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(1, 1, 1 + self.capacity, self.columns)

    def operations(self, *inputs: Shape) -> int:
        return sum(shape.size for shape in inputs)

    def evaluate(self, *inputs: Array) -> Array:
        found, first_box = [], 0
        for coding, head in zip(self.codings, inputs[1:], strict=True):
            found.append(candidates_of(coding, head, inputs[0].item(), first_box))
            first_box += head.shape[1] * head.shape[2] * len(coding.anchors)
        rows = np.concatenate(found)
        output = np.zeros((1 + self.capacity, self.columns), np.float32)
        output.view(np.int32)[0, 0] = len(rows)
        output[1 : 1 + len(rows)] = rows[: self.capacity]
        return output[None, None]

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        codings = tuple(
            replace(each, classes=3, anchors=each.anchors[:2], extras=min(each.extras, 2)) for each in self.codings
        )
        # Values on a coarse grid, so that no score is within rounding of the threshold.
        heads = [
            np.round(sampler.noise(Shape(2, 3, 5, coding.channels * len(coding.anchors))) * 2) / 2 for coding in codings
        ]
        return Decode(codings, 180 * len(codings)), [np.full((1, 1, 1, 1), 0.3, np.float32), *heads]

    def comparable(self, output: Array) -> Array:
        table = np.ascontiguousarray(output[0, 0], np.float32)
        return in_order(table[1 : 1 + max(0, table.view(np.int32)[0, 0])])


def in_order(rows: Array) -> Array:
    """Candidates sorted by picture, box and class."""
    ordered: Array = rows[np.lexsort(rows[:, 5:8].T)]
    return ordered


def candidates_of(coding: BoxCoding, head: Array, threshold: float, first_box: int = 0) -> Array:
    n, h, w, _ = head.shape
    entries = head.reshape(n, h, w, len(coding.anchors), coding.channels)
    squashed = 1 / (1 + np.exp(-entries.clip(-87, 87)))
    centres, scores = (squashed if raw else entries for raw in (coding.raw_centres, coding.raw_scores))
    objectness = scores[..., 4:5] if coding.objectness else np.float32(1)
    first, end, class_ids = 4 + coding.objectness, coding.channels - coding.extras, np.arange(coding.classes)
    own = scores[..., first:end]
    if coding.scores == "best":
        own = np.where(entries[..., first:end].argmax(axis=-1, keepdims=True) == class_ids, own, -np.inf)
    elif coding.scores == "labelled":
        own = np.where(np.floor(entries[..., first + 1 : end]) == class_ids, own[..., :1], -np.inf)
    with np.errstate(invalid="ignore"):
        score = own * (1 if coding.gate_only else objectness)
    picture, row, column, anchor, class_id = np.nonzero((objectness > threshold) & (score > threshold))
    box, unit = (picture, row, column, anchor), np.array(coding.anchors)[anchor]
    centre, size = centres[box][:, :2], entries[box][:, 2:4]
    if coding.boxes == "corners":
        centre, size = (centre + size) / 2, size - centre
    centre = centre * coding.centre_scale
    if coding.boxes == "cell":
        centre = (centre - (coding.centre_scale - 1) / 2 + np.stack([column, row], axis=1)) / (w, h)
    else:
        centre = centre * unit
    size = {"exp": np.exp(size.clip(-87, 87)), "square": size * size, "plain": size}[coding.sizes]
    index = first_box + (row * w + column) * len(coding.anchors) + anchor
    return np.column_stack(
        [centre, size * unit, score[*box, class_id], class_id, index, picture, entries[box][:, end:]]
    )
