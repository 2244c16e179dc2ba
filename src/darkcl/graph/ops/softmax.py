"""Softmax over runs of channels."""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape

LONG_RUN = 128  # From this length, a GPU shares a run among several work-items.


@dataclass(frozen=True)
class Softmax(Op):
    """At each pixel, a softmax over each `(start, length)` run. Channels in no run pass through."""

    runs: tuple[tuple[int, int], ...]
    temperature: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        y = inputs[0].copy()
        for start, length in self.runs:
            run = y[..., start : start + length]
            run[:] = np.exp((run - run.max(axis=3, keepdims=True)) / self.temperature)
            run /= run.sum(axis=3, keepdims=True)
        return y

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        last = 401 if max(length for _, length in self.runs) >= LONG_RUN else 5  # Long runs stay long.
        x = sampler.noise(sampler.shrunk(inputs[0])._replace(c=12 + last), 3)
        return Softmax(((1, 1), (2, 7), (11, last)), self.temperature), [x]
