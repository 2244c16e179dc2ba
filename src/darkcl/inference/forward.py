"""Arrays in, layers' outputs out, both in Darknet's layout."""

import numpy as np

from darkcl.graph.core import Array, Shape
from darkcl.inference.runner import Runner


class ForwardPass:
    """A plan for one input shape. It gives the layers with these indices, or else the model's results."""

    def __init__(self, runner: Runner, shape: Shape, indices: tuple[int, ...] = ()) -> None:
        lowered = runner.model.lower(shape)
        self._layers = [lowered.layers[index] for index in indices] or lowered.results
        self._outputs = [lowered.planar(layer) for layer in self._layers]
        self._device, self._half = runner.device, runner.half
        self.plan = runner.plan(lowered.graph, self._outputs)
        self.input = self.plan.buffer(lowered.input)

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

    def run(part: Array) -> list[Array]:
        ready = runner.prepared(ForwardPass, Shape(len(part), h, w, c), indices)
        runner.device.write(ready.input, part)
        ready.plan.run()
        return ready.read()

    def run_all() -> list[Array]:
        step = runner.largest_batch(Shape(n, h, w, c))
        parts = [run(x[start : start + step]) for start in range(0, n, step)]
        return parts[0] if len(parts) == 1 else [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    return runner.attempt(run_all)
