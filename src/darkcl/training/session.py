"""A whole run: from a `.data` file and a cfg to checkpoints."""

import math
import time
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from darkcl.device.device import Device, open_device
from darkcl.errors import DarkclWarning, ImageError, UsageError
from darkcl.formats.data import read_data
from darkcl.formats.text import StrPath
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Array, Shape
from darkcl.interruptions import held_interruptions
from darkcl.ranks.team import ALONE, RankError, StoppedTogether, Team
from darkcl.training.checkpoints import Backups, state_beside
from darkcl.training.history import History
from darkcl.training.keeping import Keeper
from darkcl.training.layout import Layout
from darkcl.training.learner import Learner
from darkcl.training.loading import ClassifierLoader, DetectorLoader, Loader
from darkcl.training.recipe import Recipe
from darkcl.training.scoring import Scorer
from darkcl.training.shares import share_of
from darkcl.training.starting import checked_pictures, starting_weights

MOST_SEED = (1 << 63) - 1

_LEAST_BETWEEN_SCORES = 100  # Iterations.
_SHOWN_PICTURES = 64
_MOST_OVER_EVEN = 1.15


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
        model: DarknetModel,
        weights: StrPath | None,
        choices: Choices,
        on_checking: Callable[[int, int], None] = lambda done, total: None,
        team: Team = ALONE,
    ) -> None:
        data, self._choices, self._shown, self._team = read_data(data_file), choices, 0, team
        recipe, _ = Recipe(model.sections[0]), Layout(model)  # The quick checks come first.
        self._share = share_of(recipe.parts, recipe.at_once, team.rank, team.size)
        team.require_same(f"the checksum of {model.origin}", model.checksum())
        _warn_if_uneven(recipe, team.size)
        start, state, seed = team.from_leader(lambda: _start(model, weights, choices))
        model = DarknetModel(model.sections, WeightsFile(start))
        _require_unfinished(model, recipe, weights)
        device = open_device(choices.device)
        self._backups = Backups(data, model, recipe.iterations, team.leads)

        lists = ["train", "valid"] if choices.validate else ["train"]
        self._names, (self.pictures, *valid) = checked_pictures(data, model, lists, on_checking, team)
        self.scorer = Scorer(data, valid[0], self._names, choices.iou_thresh, choices.exif) if valid else None
        self._loader = self._open_loader(device, model, seed)
        self.learner = self._open_learner(device, model, recipe, seed)

        if state and not self.learner.restore(state):
            _warn(f"{model.origin} trains other layers, or by another rule, than {weights}; momentum starts from zero")
        resumed = Path(weights) if weights is not None and self.learner.seen else None
        if not resumed and (old := self._backups.earlier_run()):
            _warn(f"this new run will replace {old}; give it as WEIGHTS to resume instead")
        self.keeper = Keeper(self.learner, self._backups, History.restored(state) if state else History(), resumed)

    def _open_loader(self, device: Device, model: DarknetModel, seed: int) -> Loader:
        if model.native.heads:
            return DetectorLoader(device, model, self.pictures.boxes, seed, self._choices.exif, self._team)
        classes = self.pictures.classes
        return ClassifierLoader(device, model, classes, seed, len(self._names), self._choices.exif, self._team)

    def _open_learner(self, device: Device, model: DarknetModel, recipe: Recipe, seed: int) -> Learner:
        heads = [layer.section for layer in model.native.layers if layer.head and layer.section]
        shapes = [model.input_shape._replace(n=len(self._share.pictures), w=w, h=h) for w, h in self._loader.sizes()]
        try:
            for shape in shapes:
                model.lower_layers(shape)
            most_boxes = heads[-1].integer("max", 200) if heads else 0
            return Learner(model, device, shapes[-1], most_boxes, self._choices.half, seed, self._team)
        except BaseException:
            self._loader.close()
            raise

    def run(self, on_step: Callable[[TrainingStep], object]) -> Path:
        """Train to the end, and give the final weights' path. An interruption saves, and is then raised."""
        # One Ctrl-C reaches a rank more than once. The launcher obeys a second.
        with closing(self._loader), held_interruptions(for_good=self._team.size > 1) as interrupted:
            try:
                self._iterate(on_step, interrupted.is_set)
            except (ImageError, RankError) as error:
                raise self.keeper.with_whereabouts(error) from None
        return self._backups.path("final")

    def _iterate(self, on_step: Callable[[TrainingStep], object], wishes_to_stop: Callable[[], bool]) -> None:
        learner = self.learner
        order = self._share.after(learner.iteration, -1)
        coming = self._load(*next(order))
        while learner.iteration < learner.recipe.iterations:
            started = time.perf_counter()
            for _ in self._share.parts:
                learner.begin(*coming)
                coming = self._load(*next(order))  # While the device works on this part.
                learner.finish()
            loss, stopping = learner.conclude(wishes_to_stop())
            if not math.isfinite(loss):
                raise self.keeper.diverged(f"the loss is {loss}")
            learner.update()
            step = self._account(loss, time.perf_counter() - started, stopping)
            try:
                on_step(step)
            except BaseException:  # Such as a closed pipe, or the caller's way to stop early.
                self.keeper.save(["last"])
                raise
            if stopping:
                raise KeyboardInterrupt if self._team.size == 1 else StoppedTogether

    def _load(self, step: int, part: int) -> tuple[Shape, Array]:
        learner, (w, h) = self.learner, self._loader.size(step)
        shape = learner.model.input_shape._replace(n=len(self._share.pictures), w=w, h=h)
        truths = learner.attempt(lambda: self._loader.load(step, part, shape, learner.input))
        if self._choices.show_in and self._shown < _SHOWN_PICTURES:
            self._loader.show(step, part, shape, learner.input, truths, self._choices.show_in, self._names)
            self._shown += shape.n
        return shape, truths

    def _account(self, loss: float, seconds: float, stopping: bool) -> TrainingStep:
        """Record an iteration, and score and save if it is time."""
        recipe, iteration = self.learner.recipe, self.learner.iteration
        average, score, saved = self.keeper.history.add_loss(iteration, loss), None, list[Path]()
        between = max(_LEAST_BETWEEN_SCORES, self._choices.epochs_between_scores * len(self.pictures) // recipe.batch)
        is_due = iteration == recipe.iterations or (iteration % between == 0 and iteration >= recipe.burn_in)
        if self.scorer and is_due:
            score, saved = self.keeper.score(self.scorer)
        saved += self.keeper.save(self._backups.due(iteration, stopping))
        progress = iteration, recipe.iterations, loss, average, recipe.rate(iteration), seconds, self.learner.seen
        return TrainingStep(*progress, score, tuple(saved))


def _warn(message: str) -> None:
    warnings.warn(message, DarkclWarning, stacklevel=4)


def _start(
    model: DarknetModel, weights: StrPath | None, choices: Choices
) -> tuple[bytes, dict[str, Array] | None, int]:
    """The first weights, the state that goes with them, and the seed."""
    given = None if weights is None else WeightsFile(weights)
    state = state_beside(Path(weights)) if weights is not None and not choices.clear else None
    seed = choices.seed if choices.seed is not None else int(state["seed"]) if state else 0
    return starting_weights(model, given, choices.clear, seed), state, seed


def _warn_if_uneven(recipe: Recipe, ranks: int) -> None:
    sizes = [share_of(recipe.parts, recipe.at_once, rank, ranks).size for rank in range(ranks)]
    if max(sizes) > _MOST_OVER_EVEN * recipe.batch / ranks:
        _warn(
            f"the ranks get from {min(sizes)} to {max(sizes)} pictures of a batch, and wait for the one with most. "
            f"For even shares, make batch= a multiple of {ranks}, and subdivisions= a multiple or divisor of it."
        )


def _require_unfinished(model: DarknetModel, recipe: Recipe, weights: StrPath | None) -> None:
    assert model.weights
    if (done := model.weights.header.seen // recipe.batch) >= recipe.iterations:
        raise UsageError(
            f"{weights} has seen {model.weights.header.seen} pictures, which is {done} batches of {recipe.batch}, and "
            f"{model.origin} has max_batches={recipe.iterations}, so there is nothing left to do. "
            "Raise max_batches to go on, or add -clear to start a new run from these weights."
        )
