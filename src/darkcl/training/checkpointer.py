"""Saves a run's checkpoints and its best weights, and never saves weights that have diverged."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from darkcl.errors import FormatError, TrainingError
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.training.backup_folder import BackupFolder
from darkcl.training.history import History
from darkcl.training.trainer import Trainer
from darkcl.training.validation import Validator


class Checkpointer:
    """Every rank calls these methods, and only rank 0 writes."""

    def __init__(self, trainer: Trainer, backups: BackupFolder, history: History, resumed_from: Path | None) -> None:
        self._trainer, self._backups, self._history = trainer, backups, history
        self._latest, self._saved_at = resumed_from, trainer.iteration
        self._best: float | None = None  # The score of the best weights' file, once it is known.

    @property
    def resume_hint(self) -> str:
        return f"The last good checkpoint is {self._latest}." if self._latest else "No checkpoint was saved yet."

    def diverged(self, symptom: str) -> TrainingError:
        return TrainingError(
            f"training diverged at iteration {self._trainer.iteration}: {symptom}. {self.resume_hint} "
            "Lower learning_rate=, or raise burn_in=."
        )

    def save(self, suffixes: Sequence[object]) -> list[Path]:
        saved: list[Path] = []
        if not suffixes or not self._trainer.process_group.is_root:
            return saved
        weights, state = self._finite_weights(), self._trainer.state() | self._history.state()
        for suffix in suffixes:
            saved.append(self._backups.save(suffix, weights, state))
            self._latest = saved[0]
            if suffix == "last":
                self._saved_at = self._trainer.iteration
        if self._trainer.optimizer.is_averaging:
            saved.append(self._backups.save("ema", self._trainer.weights(averaged=True)))
        return saved

    def save_after_error(self) -> None:
        """Save the iterations since the last checkpoint, if the device and the disk still allow it."""
        if self._trainer.can_save and self._trainer.iteration > self._saved_at:
            with suppress(Exception):  # The error that ended the run is the one to report.
                self.save(self._backups.due(self._trainer.iteration, stopping=True))

    def validate(self, validator: Validator) -> tuple[float, list[Path]]:
        """The weights' score, and the best weights' file if they have just become the best."""
        trainer = self._trainer
        weights = trainer.process_group.broadcast(self._finite_weights)
        score = validator.score(weights, trainer)
        if self._best is None:  # The history may not know the best weights: they may be newer, or Darknet's.
            earlier = trainer.process_group.broadcast(self._earlier_best)
            self._best = validator.score(earlier, trainer) if earlier else 0.0
        self._history.scores.append((trainer.iteration, score))
        if score < self._best:
            return score, []
        self._best = score
        return score, [self._backups.save("best", weights)] if trainer.process_group.is_root else []

    def _earlier_best(self) -> bytes | None:
        if self._backups.is_resumed:
            with suppress(OSError, FormatError):
                weights = self._backups.path("best").read_bytes()
                WeightsFile(weights).require(self._trainer.model.native.parameter_count, self._trainer.model.origin)
                return weights if self._is_finite(weights) else None
        return None

    def _is_finite(self, weights: bytes) -> bool:
        count = self._trainer.model.native.parameter_count
        return bool(np.isfinite(np.frombuffer(weights, "<f4")[-count:]).all())

    def _finite_weights(self) -> bytes:
        weights = self._trainer.weights()
        if not self._is_finite(weights):
            raise self.diverged("a weight is not a number")
        return weights
