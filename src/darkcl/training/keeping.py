"""What a run keeps: its history, its scores and its checkpoints."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from darkcl.errors import DarkclError, FormatError, TrainingError
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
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

    def with_whereabouts(self, error: DarkclError) -> DarkclError:
        if self.whereabouts not in str(error):
            error.args = (f"{str(error).rstrip('.')}. {self.whereabouts}",)
        return error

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
            raise self.with_whereabouts(error) from None
        return saved

    def score(self, scorer: Scorer) -> tuple[float, list[Path]]:
        """The score, and the best weights' file if these are they. A failure costs the run none of its work."""
        team = self._learner.team
        weights = team.from_leader(self._sound_weights)
        try:
            score = self._score_of(weights, scorer)
            if self._best is None:  # The run may have gone further before, or under Darknet.
                earlier = team.from_leader(self._earlier_best)
                self._best = self._score_of(earlier, scorer) if earlier else 0.0
            self.history.scores.append((self._learner.iteration, score))
            if score < self._best:
                return score, []
            self._best = score
            return score, [self._backups.save("best", weights)]
        except DarkclError as error:
            self.save(["last"])
            raise self.with_whereabouts(error) from None

    def _earlier_best(self) -> bytes | None:
        with suppress(OSError, FormatError):
            weights = self._backups.path("best").read_bytes()
            WeightsFile(weights).require(self._learner.model.native.parameter_count, self._learner.model.origin)
            return weights if self._is_finite(weights) else None
        return None

    def _score_of(self, weights: bytes, scorer: Scorer) -> float:
        return scorer.score(DarknetModel(self._learner.model.sections, WeightsFile(weights)), self._learner)

    def _is_finite(self, weights: bytes) -> bool:
        count = self._learner.model.native.parameter_count
        return bool(np.isfinite(np.frombuffer(weights, "<f4")[-count:]).all())

    def _sound_weights(self) -> bytes:
        weights = self._learner.weights()
        if not self._is_finite(weights):
            raise self.diverged("a weight is not a number")
        return weights
