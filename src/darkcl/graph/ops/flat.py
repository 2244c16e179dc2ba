"""Views of many tensors in one flat buffer, so that one launch can update them all. Neither op costs a launch."""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array, Op, Shape


@dataclass(frozen=True)
class Part(Op):
    """The values from `start` on, as a tensor of the shape `seen_as`."""

    start: int
    seen_as: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.seen_as

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].ravel()[self.start : self.start + self.seen_as.size].reshape(self.seen_as)


@dataclass(frozen=True)
class Join(Op):
    """Each input is written in place, at its start. What lies between them is left as it is, and should be zero."""

    starts: tuple[int, ...]
    whole: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.whole

    def evaluate(self, *inputs: Array) -> Array:
        joined = np.zeros(self.whole.size, inputs[0].dtype)
        for start, part in zip(self.starts, inputs, strict=True):
            joined[start : start + part.size] = part.ravel()
        return joined.reshape(self.whole)
