"""Arrays in, layers' outputs out, both in Darknet's layout."""

import numpy as np

from darkcl.graph.core import Array, Shape
from darkcl.inference.runner import Runner
from darkcl.inference.sequences import StateBuffers
from darkcl.layers.builder import Layer
from darkcl.layers.model import Lowered


class ForwardPass:
    """A plan for one input shape. It gives the layers with these indices, or else the model's results."""

    def __init__(self, runner: Runner, shape: Shape, indices: tuple[int, ...] = ()) -> None:
        lowered = runner.model.lower(shape)
        self._layers = [lowered.layers[index] for index in indices] or self._results(lowered)
        self._outputs = [lowered.planar(layer) for layer in self._layers]
        self._device, self._half = runner.device, runner.half
        self.plan = runner.plan(lowered.graph, [*self._outputs, *(state.after for state in lowered.states)])
        self.input = self.plan.buffer(lowered.input)
        self._states = StateBuffers(runner.sequences, runner.device, self.plan, lowered)

    def _results(self, lowered: Lowered) -> list[Layer]:
        return lowered.results

    def run(self, first_row: int = 0) -> list[Array]:
        """Run on what is in `input`, as the next step of the sequences from `first_row` on."""
        self._states.recall(first_row)
        self.plan.run()
        results = self.read()
        self._states.keep(first_row)
        return results

    def read(self) -> list[Array]:
        results = []
        for layer, tensor in zip(self._layers, self._outputs, strict=True):
            n, h, w, c = tensor.shape
            results.append(np.empty((n, c * h * w) if layer.flat else (n, c, h, w), np.float32))
            self._device.read(self.plan.buffer(tensor), results[-1])
        if self._half:
            self._device.read(self.plan.overflow, flag := np.empty(1, np.int32))
            if flag[0]:
                raise OverflowError
        return results


def forward(runner: Runner, x: Array, indices: tuple[int, ...] = ()) -> list[Array]:
    """`x` is float32 NCHW. A batch too large for the device runs in parts."""
    n, c, h, w = x.shape

    def run(part: Array, first_row: int) -> list[Array]:
        ready = runner.prepared(ForwardPass, Shape(len(part), h, w, c), indices)
        runner.device.write(ready.input, part)
        return ready.run(first_row)

    def run_all() -> list[Array]:
        step = runner.fitting_batch(Shape(n, h, w, c))
        parts = [run(x[start : start + step], start) for start in range(0, n, step)]
        return parts[0] if len(parts) == 1 else [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    return runner.attempt(run_all)
