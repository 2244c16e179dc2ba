"""The op that a chain computes. It is made from sites after placement, so it never appears in a graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.launch import Operand, Site

PARAMETERS = 0  # The slot of all the layers' weights and biases, end to end.
ARENA = "arena"  # The slot of one buffer for the tensors that only the chain uses. None overwrites another.
TIMED_OUT = "it timed out, because its work-groups could not all run at once (is the GPU shared?)"


@dataclass(frozen=True)
class Chain(Op):
    """The layers, in order. After PARAMETERS, its inputs are the other buffers that they read or write."""

    layers: tuple[Site[Any], ...]

    @property
    def arena_bytes(self) -> int:
        return max((layer.output.bytes for layer in self.layers if layer.output.slot == ARENA), default=0)

    def shape(self, *inputs: Shape) -> Shape:
        return self.layers[-1].output.shape

    def operations(self, *inputs: Shape) -> int:
        return sum(layer.operations for layer in self.layers)

    def evaluate(self, *inputs: Array) -> Array:
        """The inputs must be dense."""
        stored = {each.slot: each for layer in self.layers for each in (*layer.inputs, layer.output)}
        last = self.layers[-1].output
        buffers = {ARENA: np.zeros(self.arena_bytes, np.uint8), last.slot: np.zeros(last.bytes, np.uint8)}
        buffers |= {slot: array.astype(stored[slot].dtype).ravel() for slot, array in enumerate(inputs)}

        def view(operand: Operand) -> Array:
            return operand.within(buffers[operand.slot].view(operand.dtype))

        for layer in self.layers:
            view(layer.output)[:] = layer.op.evaluate(*(view(each).astype(np.float32) for each in layer.inputs))
        return view(last)

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        arrays = [sampler.noise(shape) for shape in inputs]
        for layer in self.layers:
            if isinstance(layer.op, Conv):
                weights = layer.inputs[1].within(arrays[PARAMETERS].ravel())
                weights[:] = (weights * weights[0].size ** -0.5).astype(np.float16)
        return self, arrays
