"""Pictures through a model whose shapes depend on computed values, as they do after a built-in NMS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from darkcl.graph.core import Array, Shape
from darkcl.graph.layout import Dims
from darkcl.graph.stage import Lower, Stage
from darkcl.inference.runner import Runner
from darkcl.inference.tensors import StagePlan, run_tensors
from darkcl.inference.upload import Crops, Uploader
from darkcl.model import Lowered
from darkcl.vision.geometry import Fit
from darkcl.vision.images import Pixels


@dataclass(frozen=True, eq=False)
class _LaterStages:
    origin: str
    first: Lower

    def lower(self, shapes: Mapping[str, Dims], values: Mapping[str, Array], wanted: Sequence[str]) -> Stage:
        return self.first(shapes, values)


class StagedRun:
    """The pictures are resized straight into the first stage. Later stages are planned as their shapes are met."""

    def __init__(self, runner: Runner, shape: Shape, lowered: Lowered) -> None:
        assert lowered.stage and lowered.stage.rest
        self._stage, self._later = lowered.stage, _LaterStages(runner.model.origin, lowered.stage.rest)
        self._first = StagePlan(runner, replace(lowered.stage, inputs={}))
        assert self._first.plan
        self.uploader = Uploader(runner, shape, self._first.plan.buffer(lowered.input))

    def run(
        self, runner: Runner, pictures: Sequence[Pixels] | Crops, fits: Sequence[Fit], wanted: Sequence[str]
    ) -> list[Array]:
        self.uploader.send(runner, pictures, fits)
        arrays = self._first.run({})
        for name, port in self._stage.inputs.items():
            if name in self._stage.carried:
                runner.device.read(self.uploader.into, held := np.empty(port.shape, np.float32))
                arrays[name] = held.astype(port.dtype, copy=False)
        return run_tensors(runner, self._later, {name: arrays[name] for name in self._stage.carried}, wanted)
