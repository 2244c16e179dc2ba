"""What a run has done so far. It is kept in the checkpoint, and shown in the report and in `metrics.json`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from darkcl.graph.core import Array
from darkcl.training.history import History


@dataclass
class Record:
    progress: float = 0.0
    seconds: float = 0.0
    unmixed_from: int | None = None  # The first step without mosaics, once it is known.
    scores: dict[int, dict[str, float]] = field(default_factory=dict)  # `Review.figures`, by iteration.
    history: History = field(default_factory=History)  # Of the losses.

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> "Record":
        own = json.loads(str(state["record"]))
        return cls(own["progress"], own["seconds"], own["unmixed_from"], dict(own["scores"]), History.restored(state))

    def state(self) -> dict[str, Array]:
        own = {"progress": self.progress, "seconds": self.seconds, "unmixed_from": self.unmixed_from}
        return self.history.state() | {"record": np.array(json.dumps(own | {"scores": list(self.scores.items())}))}

    @property
    def losses(self) -> list[tuple[int, float]]:
        return [(int(iteration), loss) for iteration, loss in self.history.losses]
