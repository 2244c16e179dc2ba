"""The forward pass: an array in, and arrays out."""

from collections.abc import Callable

import numpy as np

from darkcl.graph.core import Array, Shape
from darkcl.inference.recurrent import StateBuffers
from darkcl.inference.runner import Runner
from darkcl.model import Lowered
from darkcl.runtime.flags import flagged_error

# Stands in for `Model.lower`, to read a model at other places than its outputs. Plans are cached by it.
Lowering = Callable[[Shape], Lowered]


class ForwardPass:
    """The plan for one input shape."""

    def __init__(self, runner: Runner, shape: Shape, lower: Lowering | None = None) -> None:
        lowered = (lower or runner.model.lower)(shape)
        self._device, self._can_overflow, self._outputs = runner.device, runner.precision.can_overflow, lowered.outputs
        wanted = [*(output.tensor for output in lowered.outputs), *(state.after for state in lowered.states)]
        self.plan = runner.plan(lowered.graph, wanted)
        self.input = self.plan.buffer(lowered.input)
        self._states = StateBuffers(runner.states, runner.device, self.plan, lowered)

    def run(self, first_row: int = 0) -> list[Array]:
        """Run on what is in `input`. `first_row` says which of a recurrent network's sequences the batch starts at."""
        self._states.upload(first_row)
        self.plan.run()
        results = self.read()
        self._states.download(first_row)
        return results

    def read(self) -> list[Array]:
        results = [np.empty(output.shape, output.tensor.dtype) for output in self._outputs]
        for output, values in zip(self._outputs, results, strict=True):
            self._device.read(self.plan.buffer(output.tensor), values)
        if self._can_overflow:
            self._device.read(self.plan.overflow, flag := np.empty(1, np.int32))
            if flag[0]:
                raise flagged_error(self._device, self.plan)
        return results


def forward(runner: Runner, x: Array, lower: Lowering | None = None) -> list[Array]:
    """`x` is float32 NCHW. A batch too large for the device runs in parts."""
    n, c, h, w = x.shape

    def run(part: Array, first_row: int) -> list[Array]:
        ready = runner.prepared(ForwardPass, Shape(len(part), h, w, c), lower)
        runner.device.write(ready.input, part)
        return ready.run(first_row)

    def run_all() -> list[Array]:
        step = runner.fitting_batch(Shape(n, h, w, c))
        parts = [run(x[start : start + step], start) for start in range(0, n, step)]
        return parts[0] if len(parts) == 1 else [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    return runner.attempt(run_all)
