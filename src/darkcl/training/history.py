"""A run's losses and validation scores so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from darkcl.graph.core import Array

_MOST_POINTS = 4000


@dataclass
class History:
    losses: list[tuple[float, float]] = field(default_factory=list)  # The iteration, and the running average.
    scores: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def restored(cls, state: Mapping[str, Array]) -> "History":
        return cls(*([(at, value) for at, value in state[name].tolist()] for name in ("losses", "scores")))

    def state(self) -> dict[str, Array]:
        return {"losses": np.reshape(self.losses, (-1, 2)), "scores": np.reshape(self.scores, (-1, 2))}

    @property
    def best(self) -> float | None:
        return max((score for _, score in self.scores), default=None)

    def add_loss(self, iteration: int, loss: float) -> float:
        """Returns the running average. A long history is thinned out evenly."""
        average = 0.9 * self.losses[-1][1] + 0.1 * loss if self.losses else loss
        if len(self.losses) > _MOST_POINTS:
            apart = 1 << int(2 * iteration // _MOST_POINTS).bit_length()
            self.losses = [(at, each) for at, each in self.losses if at % apart == 0]
        self.losses.append((iteration, average))
        return average
