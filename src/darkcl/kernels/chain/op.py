"""What a chain computes. Its links are sites that have already been placed, so it is no part of any graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.kernels.launch import Operand, Site

PARAMETERS = 0  # The slot of all the links' weights and biases, end to end.
ARENA = "arena"  # The slot of every tensor that only the links use. Nothing in it is overwritten.


@dataclass(frozen=True)
class Chain(Op):
    """The links, in order. After PARAMETERS, its inputs are the other buffers that they read or write."""

    links: tuple[Site[Any], ...]

    @property
    def arena_bytes(self) -> int:
        return max((link.output.bytes for link in self.links if link.output.slot == ARENA), default=0)

    def shape(self, *inputs: Shape) -> Shape:
        return self.links[-1].output.shape

    def operations(self, *inputs: Shape) -> int:
        return sum(link.operations for link in self.links)

    def evaluate(self, *inputs: Array) -> Array:
        """The inputs must be dense."""
        stored = {each.slot: each for link in self.links for each in (*link.inputs, link.output)}
        last = self.links[-1].output
        buffers = {ARENA: np.zeros(self.arena_bytes, np.uint8), last.slot: np.zeros(last.bytes, np.uint8)}
        buffers |= {slot: array.astype(stored[slot].dtype).ravel() for slot, array in enumerate(inputs)}

        def view(operand: Operand) -> Array:
            return operand.within(buffers[operand.slot].view(operand.dtype))

        for link in self.links:
            view(link.output)[:] = link.op.evaluate(*(view(each).astype(np.float32) for each in link.inputs))
        return view(last)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        arrays = [sampler.noise(shape) for shape in inputs]
        for link in self.links:
            for each in link.inputs[1:2]:
                weights = each.within(arrays[PARAMETERS].ravel())
                weights[:] = (weights * weights[0].size ** -0.5).astype(np.float16)
        return self, arrays
