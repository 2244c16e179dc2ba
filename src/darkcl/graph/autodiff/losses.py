"""The detection layers' deltas: the direction in which Darknet moves each raw output. They are not exact gradients.

The inputs are the layer's input, and the truths as (pictures, 1, boxes, 5): x, y, width, height and class, ended by a
row whose x is 0. The output has a delta for each input channel, and then TALLIES for each anchor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, takewhile
from typing import ClassVar

import numpy as np

from darkcl.graph.autodiff.iou import iou_step, overlap
from darkcl.graph.core import Array, Op, Sampler, Shape

# For the printed loss: the summed squares of the box's deltas and of the others, the sum of 1 - IoU, and the matches.
TALLIES = 4

NO_LIMIT = 1e38


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def focal_factor(probability: float) -> float:
    return float(-0.5 * (1 - probability) * (2 * probability * np.log(probability + 1e-15) + probability - 1))


@dataclass(frozen=True)
class BoxLoss(Op):
    anchors: tuple[tuple[float, float], ...]  # Every layer's, as fractions of the network's input.
    mask: tuple[int, ...]  # This layer's.
    classes: int

    @property
    def coordinates(self) -> int:
        return 4

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(c=inputs[0].c + TALLIES * len(self.mask))

    def operations(self, *inputs: Shape) -> int:
        return inputs[0].size + 30 * inputs[0].pixels * len(self.mask) * inputs[1].w

    def evaluate(self, *inputs: Array) -> Array:
        x, truths, *others = inputs
        raw = x.reshape(*x.shape[:3], len(self.mask), -1).astype(np.float64)
        deltas, tallies = np.zeros_like(raw), np.zeros((*raw.shape[:4], TALLIES))
        for picture, rows in enumerate(truths[:, 0]):
            kept = [row for row in takewhile(lambda row: row[0] != 0, rows) if 0 <= row[4] < self.classes]
            self.fill_deltas(raw[picture], np.reshape(kept, (-1, 5)), deltas[picture], tallies[picture], *others)
        tallies[..., 0] = np.square(deltas[..., : self.coordinates]).sum(axis=4)
        tallies[..., 1] = np.square(deltas[..., self.coordinates :]).sum(axis=4)
        return np.concatenate([each.reshape(*x.shape[:3], -1) for each in (deltas, tallies)], axis=3).astype(x.dtype)

    def fill_deltas(self, raw: Array, truths: Array, deltas: Array, tallies: Array, *others: Array) -> None:
        """Fill in one picture's deltas, as (rows, columns, anchors, entries), and the last two tallies."""
        raise NotImplementedError

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        x, rng = sampler.shrunk(inputs[0])._replace(c=inputs[0].c), sampler.rng
        count = sampler.shrunk(inputs[1]).w
        sizes = np.array(self.anchors)[rng.choice(self.mask, (x.n, 1, count))] * rng.uniform(
            0.7, 1.4, (x.n, 1, count, 2)
        )
        places, classes = rng.uniform(0.05, 0.95, sizes.shape), rng.integers(0, self.classes, (x.n, 1, count, 1))
        truths = np.concatenate([places, sizes.clip(0.01, 1), classes], axis=3).astype(np.float32)
        truths[0, 0, count // 2 :] = 0
        return self, [sampler.noise(x, 0.5), truths, *(np.ones(shape, np.float32) for shape in inputs[2:])]


def _cell(point: Array, grid: Array) -> tuple[int, int]:
    column, row = (point.astype(np.float32) * grid.astype(np.float32)).astype(int).clip(0, grid - 1)
    return row, column


def _corners(raw: Array) -> Array:
    return np.stack(np.meshgrid(np.arange(raw.shape[1]), np.arange(raw.shape[0])), axis=2)[:, :, None]


def _best(boxes: Array, truths: Array) -> tuple[Array, Array]:
    """Each box's best overlap with a truth, and which truth that is."""
    overlaps = np.stack([np.zeros(boxes.shape[:-1]), *(overlap(boxes, truth[:4]) for truth in truths)])
    return overlaps.max(axis=0), overlaps.argmax(axis=0) - 1


def _centred(sizes: Array) -> Array:
    return np.concatenate([np.zeros_like(sizes), sizes], axis=-1)


@dataclass(frozen=True)
class YoloLoss(BoxLoss):
    """For `[yolo]` and `[Gaussian_yolo]`. Most fields have the names of their cfg keys."""

    class_weights: tuple[float, ...] = ()
    gaussian: bool = False
    iou_loss: str = "mse"
    iou_thresh_kind: str = "iou"
    to_centre: float = 0.0  # The offset from the predicted point to the box's centre, over the box's size.
    scale_x_y: float = 1.0
    new_coords: bool = False
    objectness_smooth: bool = False
    focal_loss: bool = False
    ignore_thresh: float = 0.5
    truth_thresh: float = 1.0
    iou_thresh: float = 1.0
    iou_normalizer: float = 0.75
    obj_normalizer: float = 1.0
    cls_normalizer: float = 1.0
    uc_normalizer: float = 1.0
    label_smooth_eps: float = 0.0
    max_delta: float = NO_LIMIT

    @property
    def coordinates(self) -> int:
        return 8 if self.gaussian else 4

    def fill_deltas(self, raw: Array, truths: Array, deltas: Array, tallies: Array, *others: Array) -> None:
        first, grid = self.coordinates, np.array(raw.shape[1::-1])
        out = raw.copy() if self.new_coords else _logistic(raw)
        codes = out[..., : first : first // 4]
        codes[..., :2] = codes[..., :2] * self.scale_x_y - (self.scale_x_y - 1) / 2
        codes[..., 2:] = raw[..., first // 2 : first : first // 4]
        growth = 4 * np.square(codes[..., 2:]) if self.new_coords else np.exp(codes[..., 2:])
        sizes = growth * np.array(self.anchors)[list(self.mask)]
        boxes = np.concatenate([(_corners(raw) + codes[..., :2]) / grid + self.to_centre * sizes, sizes], axis=3)

        def move(at: tuple[int, ...], truth: Array) -> None:
            point = (truth[:2] - self.to_centre * truth[2:4]) * grid - at[1::-1]
            deltas[at][:first] += self._box_deltas(out[at], boxes[at], truth, point, self.mask[at[2]])

        best, which = _best(boxes, truths)
        for at in np.ndindex(best.shape):
            truth = truths[which[at]] if which[at] >= 0 else None
            if (
                self._unmatched_deltas(out[at][first:], deltas[at][first:], float(best[at]), truth)
                and truth is not None
            ):
                move(at, truth)
        for truth in truths:
            for anchor in self._anchors_for(truth):
                at = (*_cell(truth[:2] - self.to_centre * truth[2:4], grid), anchor)
                move(at, truth)
                if self.gaussian or not self.objectness_smooth or deltas[at][first] == 0:
                    deltas[at][first] = self._weight(truth) * self.obj_normalizer * (1 - out[at][first])
                self._class_deltas(out[at][first + 1 :], deltas[at][first + 1 :], truth)
                tallies[at][2:] += 1 - overlap(boxes[at], truth[:4], "giou" if self.iou_loss == "giou" else "iou"), 1
        shared = self.gaussian | ((deltas[..., first] != 0) & (self.iou_thresh < 1))
        deltas[..., :first] /= np.maximum((deltas[..., first + 1 :] > 0).sum(axis=3) * shared, 1)[..., None]

    def _weight(self, truth: Array) -> float:
        return self.class_weights[int(truth[4])] if self.class_weights else 1.0

    def _anchors_for(self, truth: Array) -> Iterator[int]:
        shapes, wanted = _centred(np.array(self.anchors)), _centred(truth[2:4])
        best, fits = overlap(shapes, wanted).argmax(), overlap(shapes, wanted, self.iou_thresh_kind)
        return (index for index, n in enumerate(self.mask) if n == best or self.iou_thresh < min(1, fits[n]))

    def _unmatched_deltas(self, scores: Array, deltas: Array, best: float, truth: Array | None) -> bool:
        """`scores` and `deltas` start at the objectness. True if `truth_thresh` makes the box a match."""
        deltas[0] = -self.obj_normalizer * scores[0]
        if truth is None:
            return False
        if best > self.ignore_thresh and (scores[1:] > 0.25).any():
            deltas[0] = self.objectness_smooth * self.obj_normalizer * (best ** (1 + self.gaussian) - scores[0])
            if self.objectness_smooth and self.gaussian:
                self._class_deltas(scores[1:], deltas[1:], truth)
        if best <= self.truth_thresh:
            return False
        deltas[0] = self.obj_normalizer * ((best**2 if self.objectness_smooth else 1) - scores[0])
        self._class_deltas(scores[1:], deltas[1:], truth)
        if self.objectness_smooth:
            deltas[1 + int(truth[4])] = self._weight(truth) * (best**2 - scores[1 + int(truth[4])])
        return True

    def _class_deltas(self, scores: Array, deltas: Array, truth: Array) -> None:
        wanted, smooth = int(truth[4]), self.label_smooth_eps
        is_wanted = np.arange(self.classes) == wanted
        if deltas[0 if self.gaussian else wanted]:
            deltas[wanted] = (1 - smooth / 2 - scores[wanted]) * self._weight(truth)
        elif self.focal_loss:
            deltas[:] = (is_wanted - scores) * focal_factor(scores[wanted])
        else:
            deltas[:] = is_wanted * (1 - smooth) + smooth / 2 - scores
            deltas[wanted] *= self._weight(truth) * self.cls_normalizer if self.class_weights else 1

    def _box_deltas(self, out: Array, box: Array, truth: Array, point: Array, anchor: int) -> Array:
        codes = out[: self.coordinates : self.coordinates // 4]
        growth, scale = truth[2:4] / self.anchors[anchor], 2 - truth[2] * truth[3]
        errors = np.concatenate([point, np.sqrt(growth / 4) if self.new_coords else np.log(growth)]) - codes
        steps, sigma_step = scale * errors, np.zeros(4)
        if self.gaussian:
            sigma = out[1:8:2]
            density = np.exp(-np.square(errors / sigma) / 2) / (np.sqrt(2 * np.pi) * (sigma + 0.3))
            force = density / (density + 1e-9) * scale / 2
            steps, sigma_step = (
                force * errors / sigma**2,
                force * (np.square(errors / sigma) / sigma - 1 / (sigma + 0.3)),
            )
        if self.iou_loss != "mse":
            steps = iou_step(box, truth[:4], self.iou_loss)
            steps[:2] -= self.to_centre * steps[2:]
            steps[2:] *= 1 if self.new_coords else np.exp(codes[2:])
        steps *= self.iou_normalizer * self._weight(truth)
        if self.gaussian:
            steps = np.column_stack([steps, sigma_step * self.uc_normalizer]).ravel()
        limit = self.max_delta if self.gaussian or self.iou_loss != "mse" else NO_LIMIT
        return np.asarray(steps.clip(-limit, limit))


@dataclass(frozen=True)
class RegionLoss(BoxLoss):
    """For `[region]`. A third input is positive while all boxes are still pulled toward their anchors."""

    softmax: bool = False
    bias_match: bool = False
    rescore: bool = False
    focal_loss: bool = False
    classfix: int = 0
    thresh: float = 0.5
    coord_scale: float = 1.0
    object_scale: float = 1.0
    noobject_scale: float = 1.0
    class_scale: float = 1.0

    def fill_deltas(self, raw: Array, truths: Array, deltas: Array, tallies: Array, *others: Array) -> None:
        grid, anchors = np.array(raw.shape[1::-1]), np.array(self.anchors)
        centres, objectness, scores = _logistic(raw[..., :2]), _logistic(raw[..., 4]), raw[..., 5:]
        if self.softmax:
            scores = np.exp(scores) / np.exp(scores).sum(axis=3, keepdims=True)
        boxes = np.concatenate([(_corners(raw) + centres) / grid, np.exp(raw[..., 2:4]) * anchors], axis=3)
        slope = objectness * (1 - objectness)

        def move(at: tuple[int, ...], point: Array, size: Array, scale: float) -> None:
            deltas[at][:2] = scale * (point - centres[at]) * centres[at] * (1 - centres[at])
            deltas[at][2:4] = scale * (np.log(size / anchors[at[2]]) - raw[at][2:4])

        def class_deltas(at: tuple[int, ...], wanted: int, scale: float) -> None:
            focus = focal_factor(scores[at][wanted]) if self.focal_loss else 1
            deltas[at][5:] = scale * focus * ((np.arange(self.classes) == wanted) - scores[at])

        best, which = _best(boxes, truths)
        deltas[..., 4] = self.noobject_scale * (best * (self.classfix == -1) - objectness) * slope
        for at in np.ndindex(best.shape):
            if self.classfix != -1 and best[at] > max(self.thresh, 0):
                deltas[at][4] = 0
                if self.classfix > 0:
                    class_deltas(
                        at,
                        int(truths[which[at], 4]),
                        self.class_scale * (float(objectness[at]) if self.classfix == 2 else 1),
                    )
            if others[0].item() > 0:
                move(at, np.full(2, 0.5), anchors[at[2]], 0.01)
        for truth in truths:
            cell = _cell(truth[:2], grid)
            shapes = _centred(anchors if self.bias_match else boxes[cell][:, 2:])
            at = (*cell, int(overlap(shapes, _centred(truth[2:4])).argmax()))
            move(at, truth[:2] * grid - cell[::-1], truth[2:4], self.coord_scale)
            fit = overlap(boxes[at], truth[:4])
            deltas[at][4] = self.object_scale * ((fit if self.rescore else 1) - objectness[at]) * slope[at]
            class_deltas(at, int(truth[4]), self.class_scale)
            tallies[at][2:] += 1 - fit, 1


@dataclass(frozen=True)
class DenseLoss(BoxLoss):
    """`darkcl train`'s loss for a `[yolo]` with `scale_x_y=2`. It gives each truth more predictions than Darknet's.

    A truth is offered to the cells around its centre, at every anchor that suits its shape. Each prediction takes the
    offer that it overlaps most. That overlap is the target of its objectness, and its box has a Huber loss.
    """

    REACH: ClassVar = 0.9  # In cells. A centre can move up to 1, but only with an infinite output.
    LEAST_FIT: ClassVar = 0.3
    BOX_SLOPE: ClassVar = 4.0
    BOX_LIMIT: ClassVar = 1.5

    def fill_deltas(self, raw: Array, truths: Array, deltas: Array, tallies: Array, *others: Array) -> None:
        out, grid, anchors = _logistic(raw), np.array(raw.shape[1::-1]), np.array(self.anchors)
        middles = _corners(raw) + 0.5
        centres = middles + 2 * out[..., :2] - 1
        boxes = np.concatenate([centres / grid, np.exp(raw[..., 2:4]) * anchors[list(self.mask)]], axis=3)
        taken: dict[tuple[int, ...], tuple[float, Array]] = {}
        for truth in truths:
            fits = overlap(_centred(anchors), _centred(truth[2:4]))
            suited = [index for index, n in enumerate(self.mask) if n == fits.argmax() or fits[n] > self.LEAST_FIT]
            cells = np.argwhere((abs(truth[:2] * grid - middles[:, :, 0]) < self.REACH).all(axis=2))
            for (row, column), index in product(cells.tolist(), suited):
                iou = float(overlap(boxes[at := (row, column, index)], truth[:4]))
                if at not in taken or iou > taken[at][0]:
                    taken[at] = iou, truth
        deltas[..., 4] = -out[..., 4]
        for place, (iou, truth) in taken.items():
            size = np.log(truth[2:4] / anchors[self.mask[place[2]]])
            errors = np.concatenate([truth[:2] * grid - centres[place], size - raw[place][2:4]])
            deltas[place][:4] = np.clip(self.BOX_SLOPE * errors, -self.BOX_LIMIT, self.BOX_LIMIT)
            deltas[place][4] += iou
            deltas[place][5:] = (np.arange(self.classes) == int(truth[4])) - out[place][5:]
            tallies[place][2:] = 1 - iou, 1
