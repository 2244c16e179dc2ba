"""Ops that choose among values, and give their positions as int32."""

from dataclasses import dataclass, replace

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape


@dataclass(frozen=True)
class TopK(Op):
    """At each pixel, the channels of the `count` largest int32 keys, largest first. Of equal keys the earlier wins."""

    count: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(c=self.count)

    def operations(self, *inputs: Shape) -> int:
        return 256 * inputs[0].size

    def evaluate(self, *inputs: Array) -> Array:
        return np.argsort(~inputs[0], axis=3, kind="stable")[..., : self.count].astype(np.int32)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        return TopK(150), [sampler.rng.integers(-99, 99, (1, 2, 1, 300), np.int32)]


@dataclass(frozen=True)
class Suppress(Op):
    """Greedy non-maximum suppression, for each picture and class. It gives the boxes that are kept, then -1s.

    The inputs are the boxes (pictures, boxes, 1, 4) as low y, low x, high y, high x; the candidates
    (pictures, classes, 1, boxes), best first and ending at the first -1; and the IoU over which a box is suppressed.
    """

    most: int

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[1]._replace(c=self.most)

    def operations(self, *inputs: Shape) -> int:
        return 16 * inputs[1].size * self.most

    def evaluate(self, *inputs: Array) -> Array:
        boxes, candidates, limit = inputs
        result = np.full(self.shape(*(Shape(*each.shape) for each in inputs)), -1, np.int32)
        for picture, label in np.ndindex(candidates.shape[:2]):
            low, high, left = boxes[picture, :, 0, :2], boxes[picture, :, 0, 2:], candidates[picture, label, 0]
            areas, left = (high - low).prod(axis=1), left[np.logical_and.accumulate(left >= 0)]
            for place in range(self.most):
                if not len(left):
                    break
                best, left = left[0], left[1:]
                both = (np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])).clip(0).prod(axis=1)
                left = left[~(both > limit.item() * (areas[best] + areas[left] - both))]
                result[picture, label, 0, place] = best
        return result

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        corners = sampler.rng.integers(0, 4, (2, 20, 1, 2))
        boxes = np.concatenate([corners, corners + sampler.rng.integers(1, 5, corners.shape)], axis=3)
        candidates = sampler.rng.random((2, 3, 1, 20)).argsort().astype(np.int32)
        candidates[0, 1, 0, 4:] = -1
        return replace(self, most=9), [boxes.astype(np.float32), candidates, np.full((1, 1, 1, 1), 0.2578125, "f4")]
