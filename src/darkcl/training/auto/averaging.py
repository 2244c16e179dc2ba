"""A moving average of the weights, which scores better and more steadily than the weights of any one step."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from darkcl.frontends.darknet.weights import Header
from darkcl.graph.core import Array
from darkcl.runtime.engine import engine_for
from darkcl.training.optimizer import InPlace, toward
from darkcl.training.trainer import Trainer

# The average's mean age is the steps so far over this, so it suits a run of any length without knowing that length.
_SPAN = 20


class WeightAverage:
    """Batch norm's rolling statistics are averaged too, so that they go with the weights."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, optimizer = trainer, trainer.optimizer
        live = {"average_weights": optimizer.trainable, "average_statistics": optimizer.statistics}
        self._buffers = {name: trainer.device.upload(optimizer.read(buffer)) for name, buffer in live.items()}
        self._moves = [InPlace(engine_for(trainer.device), toward, self._buffers[name], live[name], 1) for name in live]

    def update(self) -> None:
        for move in self._moves:
            move.run(_SPAN / (_SPAN + self._trainer.iteration - 1))

    def weights(self) -> bytes:
        """A whole weights file."""
        model, layout = self._trainer.model, self._trainer.layout
        assert model.weights
        stored = model.weights.read(0, model.parameter_count).copy()
        for flat, values in zip((layout.trainable, layout.statistics), self.state().values(), strict=True):
            flat.put_into(stored, values)
        return replace(Header(), seen=self._trainer.seen).pack() + stored.astype("<f4", copy=False).tobytes()

    def state(self) -> dict[str, Array]:
        return {name: self._trainer.optimizer.read(buffer) for name, buffer in self._buffers.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        for name, buffer in self._buffers.items():
            self._trainer.device.write(buffer, np.ascontiguousarray(state[name]))
