"""A whole run: from a `.data` file and a cfg to checkpoints."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from darkcl.device.device import OutOfMemoryError, open_device
from darkcl.errors import DarkclError, DarkclWarning, TrainingError, UsageError
from darkcl.evaluation import dataset
from darkcl.formats.data import read_data
from darkcl.formats.text import StrPath
from darkcl.formats.weights import WeightsFile
from darkcl.graph.core import Array, Shape
from darkcl.inference.runner import Runner
from darkcl.layers.model import Model
from darkcl.network import Network
from darkcl.training.checkpoints import Backups, state_beside
from darkcl.training.history import History
from darkcl.training.layout import Layout
from darkcl.training.learner import Learner
from darkcl.training.loading import ClassifierLoader, DetectorLoader, Loader
from darkcl.training.recipe import Recipe
from darkcl.training.scoring import Scorer
from darkcl.training.starting import checked_pictures, starting_model

MOST_SEED = (1 << 63) - 1

_LEAST_BETWEEN_SCORES = 100  # Iterations.
_SHOWN_PICTURES = 64


@dataclass(frozen=True)
class TrainingStep:
    """One iteration: a batch of pictures and an update."""

    iteration: int
    """It counts from 1, through any resumed runs."""
    iterations: int
    """The cfg's `max_batches`."""
    loss: float
    average_loss: float
    rate: float
    seconds: float
    images: int
    """How many pictures the weights have seen in all."""
    score: float | None
    """mAP, or a classifier's top-k accuracy, if it was measured after this iteration."""
    saved: tuple[Path, ...]
    """The weights files that were written after it."""


@dataclass(frozen=True)
class Choices:
    """What the caller, not the cfg, chooses."""

    clear: bool = False
    seed: int | None = None
    device: int | str | None = None
    half: bool = False
    exif: bool = True
    validate: bool = False
    iou_thresh: float = 0.5
    epochs_between_scores: int = 4
    show_in: Path | None = None  # Where the first augmented pictures are saved.


class Session:
    """Everything that can be checked is checked when it is made."""

    def __init__(
        self,
        data_file: StrPath,
        model: Model,
        weights: StrPath | None,
        choices: Choices,
        on_checking: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        data, self._choices, self._shown = read_data(data_file), choices, 0
        recipe, _ = Recipe(model.sections[0]), Layout(model)
        given = None if weights is None else WeightsFile(weights)
        state = state_beside(Path(weights)) if weights is not None and not choices.clear else None
        seed = choices.seed if choices.seed is not None else int(state["seed"]) if state else 0
        model = starting_model(model, given, choices.clear, seed)
        _require_unfinished(model, recipe, weights)
        self.backups = Backups(
            Path(data.text("backup", "backup").replace("\\", "/")).expanduser(), Path(model.origin).stem
        )
        self._last_every = data.integer("savelast", 100)
        self._numbered_every = data.integer("saveweights", 1000 if recipe.iterations < 10000 else 10000)
        device = open_device(choices.device)
        self.backups.prepare(4 * model.native.parameter_count)

        self.names, (self.pictures, *valid) = checked_pictures(
            data, model, ["train", "valid"][: 1 + choices.validate], on_checking
        )
        self.scorer = None
        if valid:
            difficult = (
                dataset.difficult(data, list(valid[0].boxes), len(self.names), lambda _: None) if valid[0].boxes else {}
            )
            self.scorer = Scorer(
                valid[0], difficult, choices.iou_thresh, min(data.integer("top", 1), len(self.names)), choices.exif
            )

        self._loader: Loader
        if heads := [layer.section for layer in model.native.layers if layer.head and layer.section]:
            self._loader, most_boxes = (
                DetectorLoader(device, model, self.pictures.boxes, seed, choices.exif),
                heads[-1].integer("max", 200, most=1 << 16),
            )
        else:
            self._loader, most_boxes = (
                ClassifierLoader(device, model, self.pictures.classes, seed, len(self.names), choices.exif),
                0,
            )
        shapes = [model.input_shape._replace(n=recipe.at_once, w=w, h=h) for w, h in self._loader.sizes()]
        for shape in shapes:
            model.lower(shape)
        self.learner = Learner(model, device, shapes[-1], most_boxes, choices.half, seed)
        self.history = History.restored(state) if state else History()
        if state and not self.learner.restore(state):
            message = (
                f"{model.origin} trains other layers, or by another rule, than {weights} did; momentum starts from zero"
            )
            warnings.warn(message, DarkclWarning, stacklevel=2)
        self._good = Path(weights) if weights is not None and self.learner.seen else None  # The latest checkpoint.
        if not self._good and (old := next(filter(Path.exists, map(self.backups.path, ("final", "last"))), None)):
            warnings.warn(
                f"this new run will replace {old}; give it as WEIGHTS to resume instead", DarkclWarning, stacklevel=2
            )

    def run(self, on_step: Callable[[TrainingStep], object]) -> Path:
        """Train to the end, and give the final weights' path. An interruption saves, and is then raised."""
        learner = self.learner
        with closing(self._loader), _held_interruptions() as interrupted:
            coming = self._load(learner.iteration, 0)
            while learner.iteration < learner.recipe.iterations:
                started, step, loss = time.perf_counter(), learner.iteration, 0.0
                for part in range(learner.recipe.parts):
                    learner.begin(*coming)
                    try:  # The host prepares the next part while the device works on this one.
                        coming = self._load(*divmod(step * learner.recipe.parts + part + 1, learner.recipe.parts))
                    except DarkclError as error:
                        raise type(error)(f"{error}. {self.kept()}") from None
                    loss += learner.finish()
                if not math.isfinite(loss):
                    raise self._diverged(f"the loss is {loss}")
                learner.update()
                done = self._account(loss, time.perf_counter() - started, stopping := interrupted.is_set())
                try:
                    on_step(done)
                except BaseException:  # Such as a closed pipe, or the caller's way to stop early.
                    self._save(["last"])
                    raise
                if stopping:
                    raise KeyboardInterrupt
        return self.backups.path("final")

    def _load(self, step: int, part: int) -> tuple[Shape, Array]:
        learner, (w, h) = self.learner, self._loader.size(step)
        shape = learner.model.input_shape._replace(n=learner.recipe.at_once, w=w, h=h)
        truths = learner.attempt(lambda: self._loader.load(step, part, shape, learner.input))
        if self._choices.show_in and self._shown < _SHOWN_PICTURES:
            self._loader.show(step, part, shape, learner.input, truths, self._choices.show_in, self.names)
            self._shown += shape.n
        return shape, truths

    def _account(self, loss: float, seconds: float, stopping: bool) -> TrainingStep:
        """Record an iteration, and score and save if it is time."""
        recipe, iteration = self.learner.recipe, self.learner.iteration
        average, is_final = self.history.add_loss(iteration, loss), iteration == recipe.iterations
        due: dict[object, bool] = {
            "last": iteration % self._last_every == 0 or stopping or is_final,
            iteration: iteration % self._numbered_every == 0,
            "final": is_final,
        }
        suffixes, saved, score = [suffix for suffix, is_due in due.items() if is_due], [], None
        between = max(_LEAST_BETWEEN_SCORES, self._choices.epochs_between_scores * len(self.pictures) // recipe.batch)
        if self.scorer and (is_final or (iteration % between == 0 and iteration >= recipe.burn_in)):
            weights = self._sound_weights()
            try:
                score = self._score(self.scorer, weights)
            except DarkclError:
                self._save([*suffixes, "last"])
                raise
            if score >= (self.history.best or 0):
                saved.append(self.backups.save("best", weights))
            self.history.scores.append((iteration, score))
        saved += self._save(suffixes)
        rate = recipe.rate(iteration)
        return TrainingStep(
            iteration, recipe.iterations, loss, average, rate, seconds, self.learner.seen, score, tuple(saved)
        )

    def _score(self, scorer: Scorer, weights: bytes) -> float:
        model = Model(self.learner.model.sections, WeightsFile(weights))
        runner = Runner(model, self.learner.device)
        try:
            return scorer.score(Network(runner, model.input_shape, self.names))
        except OutOfMemoryError:
            self.learner.release()
            return scorer.score(Network(Runner(model, self.learner.device), model.input_shape, self.names))
        finally:
            runner.release()

    def _save(self, suffixes: list[object]) -> list[Path]:
        if not suffixes:
            return []
        weights, state, saved = self._sound_weights(), self.learner.state() | self.history.state(), []
        try:
            for suffix in dict.fromkeys(suffixes):
                saved.append(self.backups.save(suffix, weights, state))
                self._good = saved[0]
            if self.learner.optimizer.is_averaging:
                saved.append(self.backups.save("ema", self.learner.weights(averaged=True)))
        except DarkclError as error:
            raise type(error)(f"{error}. {self.kept()}") from None
        return saved

    def _sound_weights(self) -> bytes:
        weights = self.learner.weights()
        if not np.isfinite(np.frombuffer(weights, "<f4")[-self.learner.model.native.parameter_count :]).all():
            raise self._diverged("a weight is not a number")
        return weights

    def _diverged(self, sign: str) -> TrainingError:
        advice = "Lower learning_rate=, or raise burn_in=" + ", or train in FP32" * self.learner.half
        return TrainingError(
            f"training diverged: {sign} at iteration {self.learner.iteration}. {self.kept()} {advice}."
        )

    def kept(self) -> str:
        return f"The last good checkpoint is {self._good}." if self._good else "No checkpoint was saved yet."


def _require_unfinished(model: Model, recipe: Recipe, weights: StrPath | None) -> None:
    assert model.weights
    if (done := model.weights.header.seen // recipe.batch) >= recipe.iterations:
        raise UsageError(
            f"{weights} has seen {model.weights.header.seen} pictures, which is {done} batches of {recipe.batch}, and "
            f"{model.origin} has max_batches={recipe.iterations}, so there is nothing left to do. "
            "Raise max_batches to go on, or add -clear to start a new run from these weights."
        )


@contextmanager
def _held_interruptions() -> Iterator[threading.Event]:
    """The first Ctrl-C, or request to terminate, only sets the event. A second acts at once."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM) if is_main}

    def restore() -> None:
        for each, handler in before.items():
            signal.signal(each, signal.SIG_DFL if handler is None else handler)

    def hold(*_: object) -> None:
        interrupted.set()
        restore()

    for each in before:
        signal.signal(each, hold)
    try:
        yield interrupted
    finally:
        restore()
