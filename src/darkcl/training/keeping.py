"""What a run keeps: its history, its scores and its checkpoints."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from darkcl.device.device import OutOfMemoryError
from darkcl.errors import DarkclError, FormatError, TrainingError
from darkcl.formats.weights import WeightsFile
from darkcl.layers.model import Model
from darkcl.training.checkpoints import Backups
from darkcl.training.history import History
from darkcl.training.learner import Learner
from darkcl.training.scoring import Scorer


class Keeper:
    def __init__(self, learner: Learner, backups: Backups, history: History, resumed: Path | None) -> None:
        self._learner, self._backups, self.history = learner, backups, history
        self._latest = resumed
        self._best: float | None = None if resumed else 0.0  # The score of the best weights' file, once it is known.

    @property
    def whereabouts(self) -> str:
        return f"The last good checkpoint is {self._latest}." if self._latest else "No checkpoint was saved yet."

    def diverged(self, sign: str) -> TrainingError:
        advice = "Lower learning_rate=, or raise burn_in=" + ", or train in FP32" * self._learner.half
        return TrainingError(
            f"training diverged at iteration {self._learner.iteration}: {sign}. {self.whereabouts} {advice}."
        )

    def save(self, suffixes: Iterable[object]) -> list[Path]:
        saved: list[Path] = []
        if not suffixes:
            return saved
        weights, state = self._sound_weights(), self._learner.state() | self.history.state()
        try:
            for suffix in suffixes:
                saved.append(self._backups.save(suffix, weights, state))
                self._latest = saved[0]
            if self._learner.optimizer.is_averaging:
                saved.append(self._backups.save("ema", self._learner.weights(averaged=True)))
        except FormatError as error:
            raise FormatError(f"{error}. {self.whereabouts}") from None
        return saved

    def score(self, scorer: Scorer) -> tuple[float, list[Path]]:
        """The score, and the best weights' file if these are they. A failure costs the run none of its work."""
        weights = self._sound_weights()
        try:
            score = self._score_of(WeightsFile(weights), scorer)
            if self._best is None:  # The run may have gone further before, or under Darknet.
                self._best = 0.0
                with suppress(FormatError):
                    self._best = self._score_of(WeightsFile(self._backups.path("best")), scorer)
            self.history.scores.append((self._learner.iteration, score))
            if score < self._best:
                return score, []
            self._best = score
            return score, [self._backups.save("best", weights)]
        except DarkclError as error:
            self.save(["last"])
            raise type(error)(f"{error}. {self.whereabouts}") from None

    def _score_of(self, weights: WeightsFile, scorer: Scorer) -> float:
        model = Model(self._learner.model.sections, weights)
        with suppress(OutOfMemoryError):
            return scorer.score(model, self._learner.device)
        self._learner.release()
        return scorer.score(model, self._learner.device)

    def _sound_weights(self) -> bytes:
        weights = self._learner.weights()
        if not np.isfinite(np.frombuffer(weights, "<f4")[-self._learner.model.native.parameter_count :]).all():
            raise self.diverged("a weight is not a number")
        return weights
