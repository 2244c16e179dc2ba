"""A segmenter's masks: for each box that is kept, a weighted sum of its picture's prototypes."""

from collections.abc import Iterator

import numpy as np

from darkcl.device.device import Buffer
from darkcl.graph.core import Array, Graph, Shape, Tensor
from darkcl.graph.expression import operand
from darkcl.graph.layout import Layout
from darkcl.graph.ops.strided import Lookup, Strided
from darkcl.inference.runner import Runner

_MASKS_AT_ONCE = 4


class MaskProduct:
    """It reads the prototypes where the network left them, so it must run before the next batch does."""

    def __init__(self, runner: Runner, prototypes: Buffer, shape: tuple[int, ...]) -> None:
        pictures, depth, *self._sides = shape
        area, graph = self._sides[0] * self._sides[1], Graph(label="masks")
        source = Tensor(Shape(1, pictures * depth, 1, area))
        picture, weights = Tensor(Shape(1, 1, 1, 1), "int32"), Tensor(Shape(1, _MASKS_AT_ONCE, 1, depth))
        strides = (0, 1, area), (0, 0, 0), (depth, 0, 1)
        op = Strided(
            operand(0) * operand(2),
            layouts=tuple(Layout((_MASKS_AT_ONCE, area, depth), each) for each in strides),
            integers=(False, True, False),
            result=Shape(1, _MASKS_AT_ONCE, 1, area),
            combine="add",
            run=depth,
            lookups=(Lookup(pictures, depth * area),),
        )
        logits = graph.add(op, source, picture, weights)
        self._device, self._plan = runner.device, runner.plan(graph, [logits], {source: prototypes})
        self._picture, self._weights, self._logits = map(self._plan.buffer, (picture, weights, logits))

    def logits(self, picture: int, weights: Array) -> Iterator[Array]:
        """One map of the network's whole input for each row of `weights`."""
        if len(weights):
            self._device.write(self._picture, np.array([picture], np.int32))
        for first in range(0, len(weights), _MASKS_AT_ONCE):
            own = weights[first : first + _MASKS_AT_ONCE]
            self._device.write(self._weights, np.ascontiguousarray(np.resize(own, (_MASKS_AT_ONCE, own.shape[1]))))
            self._plan.run()
            self._device.read(self._logits, maps := np.empty((len(own), *self._sides), np.float32))
            yield from maps
