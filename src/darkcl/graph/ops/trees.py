"""Ops on a tree of classes, where each class has a probability given its parent. A root's parent is -1."""

from dataclasses import dataclass, replace

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape

BOX_ENTRIES = 5  # x, y, w, h and objectness come before a box's classes.

SAMPLE_PARENTS = (-1, -1, 0, 0, 0, 1, 1, 3, 3, 8, 8)
SAMPLE_STARTS = (10, 0, -1, 4, 7, 6)


def depth(parents: tuple[int, ...]) -> int:
    """The number of nodes on the longest path. Each node must come after its parent."""
    levels = {-1: 0}
    for node, parent in enumerate(parents):
        levels[node] = levels[parent] + 1
    return max(levels.values())


def children(parents: tuple[int, ...]) -> Array:
    """The first child and the number of children of -1, and then of each node. Siblings must be neighbours."""
    table = np.zeros((1 + len(parents), 2), np.int32)
    having, first, count = np.unique(parents, return_index=True, return_counts=True)
    table[having + 1] = np.column_stack([first, count])
    return table


@dataclass(frozen=True)
class PathProducts(Op):
    """Channel i is the product of the channels from `starts[i]` up to its root, or zero if that is -1."""

    parents: tuple[int, ...]
    starts: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]._replace(c=len(self.starts))

    def evaluate(self, *inputs: Array) -> Array:
        (x,), nodes, parents = inputs, np.array(self.starts), np.array([*self.parents, -1])
        y = np.where(nodes < 0, 0, x[..., nodes])
        while (nodes := parents[nodes]).max() >= 0:
            y *= np.where(nodes < 0, 1, x[..., nodes])
        return y

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        shape = sampler.shrunk(inputs[0])._replace(c=len(SAMPLE_PARENTS))
        return PathProducts(SAMPLE_PARENTS, SAMPLE_STARTS), [sampler.rng.random(shape, np.float32)]


@dataclass(frozen=True)
class Descend(Op):
    """Picks one class for each box, descending to the likeliest child while its probability is over `threshold`.

    Probabilities are absolute, not relative to the parent. The chosen class keeps its own, and the others become zero.
    `compound` is pjreddie's rule: the product of the probabilities along the path is compared with the threshold, a
    root is always chosen at least, and the chosen class gets 1.
    """

    parents: tuple[int, ...]
    threshold: float
    compound: bool

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        boxes, table = inputs[0].reshape(-1, BOX_ENTRIES + len(self.parents)).copy(), children(self.parents)
        for classes in boxes[:, BOX_ENTRIES:]:
            node, probability = self._reach(classes, table)
            classes[:] = 0
            if node >= 0:
                classes[node] = 1 if self.compound else probability
        return boxes.reshape(inputs[0].shape)

    def _reach(self, classes: Array, table: Array) -> tuple[int, float]:
        node, probability, tested = -1, 1.0, 1.0
        while table[node + 1, 1]:
            first, count = table[node + 1]
            best = int(first + classes[first : first + count].argmax())
            tested = probability * classes[best] * (tested if self.compound else 1)
            if not tested > self.threshold:
                return best if self.compound and node < 0 else node, probability
            node, probability = best, probability * classes[best]
        return node, probability

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        shape = sampler.shrunk(inputs[0])._replace(c=2 * (BOX_ENTRIES + len(SAMPLE_PARENTS)))
        # Eighths multiply exactly, so no device's rounding moves a product across the threshold.
        eighths = sampler.rng.integers(1, 9, shape).astype(np.float32) / 8
        return replace(self, parents=SAMPLE_PARENTS, threshold=0.5), [eighths]
