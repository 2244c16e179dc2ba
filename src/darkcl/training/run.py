"""A whole training run: from a `.data` file and a cfg to checkpoints."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from darkcl.device.device import open_device
from darkcl.errors import DarkclError, DarkclWarning, UsageError
from darkcl.formats.data import read_data
from darkcl.formats.files import StrPath, refuse_overwriting
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Array, Shape
from darkcl.graph.precision import Precision
from darkcl.interruptions import deferred_interruptions
from darkcl.ranks.group import SINGLE_PROCESS, ProcessGroup, StoppedTogether
from darkcl.training.backup_folder import BackupFolder
from darkcl.training.chart import Charts
from darkcl.training.checkpointer import Checkpointer
from darkcl.training.checkpoints import read_state
from darkcl.training.dataset import checked_pictures, files_named_by
from darkcl.training.history import History
from darkcl.training.hyperparameters import Hyperparameters
from darkcl.training.initialization import initial_weights
from darkcl.training.layout import Layout
from darkcl.training.loaders import ClassifierLoader, DetectorLoader, Loader
from darkcl.training.shards import shard_of
from darkcl.training.trainer import RepeatBatchError, Trainer
from darkcl.training.validation import Validator

MAX_SEED = (1 << 63) - 1

_MIN_VALIDATION_INTERVAL = 100  # Iterations.
_SHOWN_PICTURES = 64
_MAX_IMBALANCE = 1.15  # The largest shard over an even one, without a warning.
_SLOW_DISK_BYTES_PER_SECOND = 50e6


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
    """The learning rate."""
    seconds: float
    images: int
    """How many pictures the weights have seen in all."""
    score: float | None
    """mAP, or a classifier's top-k accuracy, if it was measured after this iteration."""
    saved: tuple[Path, ...]
    """The weights files that were written after it."""


@dataclass(frozen=True)
class RunOptions:
    """The settings that are not in the cfg. `darkcl.train` describes them."""

    clear: bool = False
    seed: int | None = None
    device: int | str | None = None
    precision: Precision = Precision.FP32
    exif: bool = True
    validate: bool = False
    iou_thresh: float = 0.5
    validate_every: int | None = None
    chart: StrPath | None = None
    augmented: StrPath | None = None
    default_charts: tuple[str, ...] = ()  # Unlike `chart`, one of these is only skipped if it is an input.


class TrainingRun:
    """Making one checks all that can be checked, and locks the backup folder. `run` must follow, and unlocks it."""

    def __init__(
        self,
        data_file: StrPath,
        model: DarknetModel,
        weights: StrPath | None,
        options: RunOptions,
        on_checking: Callable[[int, int], None] = lambda done, total: None,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        data, self._options, self._process_group = read_data(data_file), options, process_group
        hyper, _ = Hyperparameters(model.sections[0]), Layout(model)  # The quick checks come first.
        self._shard = shard_of(hyper.subdivisions, hyper.mini_batch, process_group.rank, process_group.size)
        process_group.require_same(f"the checksum of {model.origin}", model.checksum())
        _warn_if_uneven(hyper, process_group.size)
        start, state, seed = process_group.broadcast(lambda: _starting_point(model, weights, options))
        model = DarknetModel(model.sections, WeightsFile(start))
        _require_unfinished(model, hyper, weights)
        device = open_device(options.device)
        self._backups = BackupFolder(data, model, hyper.iterations)

        with ExitStack() as resources:
            self._charts = Charts()
            self._shown_in: Path | None = None
            self._shown, self._warned_of_clipping = 0, False
            if process_group.is_root:
                resources.enter_context(self._backups.locked())
                self._prepare_outputs(data, model, weights)
            lists = ["train", "valid"] if options.validate else ["train"]
            self._names, (self.pictures, *valid) = checked_pictures(data, model, lists, on_checking, process_group)
            self.validator = (
                Validator(data, model, valid[0], self._names, options.iou_thresh, options.exif) if valid else None
            )
            self._loader: Loader = (
                DetectorLoader(device, model, self.pictures.boxes, seed, options.exif, process_group)
                if model.native.heads
                else ClassifierLoader(
                    device, model, self.pictures.classes, seed, len(self._names), options.exif, process_group
                )
            )
            resources.enter_context(closing(self._loader))
            shapes = [self._shape(model, size) for size in self._loader.sizes()]
            for shape in shapes:
                model.lower_layers(shape)
            self.trainer = Trainer(
                model, device, shapes[-1], self._loader.max_boxes, options.precision, seed, process_group
            )

            if state and not self.trainer.restore(state):
                _warn(f"{model.origin} has other layers or another optimizer than {weights}; momentum starts from zero")
            resumed_from = Path(weights) if weights is not None and self.trainer.seen else None
            if process_group.is_root:
                self._backups.start_from(resumed_from, hyper.batch)
            self.history = History.restored(state) if state else History()
            self.checkpointer = Checkpointer(self.trainer, self._backups, self.history, resumed_from)
            self._resources = resources.pop_all()

    def _prepare_outputs(self, data: Options, model: DarknetModel, weights: StrPath | None) -> None:
        """Check that no output is an input. Only WEIGHTS may be, since a resumed run replaces its last checkpoint."""

        def inputs(*others: StrPath | None) -> Iterator[StrPath | None]:
            yield from (model.origin, *others)
            yield from files_named_by(data)

        options = self._options
        refuse_overwriting(self._backups.existing(), inputs())
        self._charts = Charts(options.chart, options.default_charts, lambda: inputs(weights))
        if options.augmented is not None:
            self._shown_in = Path(options.augmented)
            refuse_overwriting(self._shown_in.glob("aug_*_*_*.jpg"), inputs(weights))

    def _shape(self, model: DarknetModel, size: tuple[int, int]) -> Shape:
        return model.input_shape._replace(n=len(self._shard.pictures), w=size[0], h=size[1])

    def run(self, on_step: Callable[[TrainingStep], object]) -> Path:
        """Train to the end, and return the final weights' path. Ctrl-C or an error is raised after a save."""
        # One Ctrl-C reaches a rank several times, so ranks ignore repeats. mpiexec itself acts on a second one.
        with self._resources, deferred_interruptions(ignore_repeats=self._process_group.size > 1) as interrupted:
            try:
                while self.trainer.iteration < self.trainer.hyper.iterations:
                    with suppress(RepeatBatchError):
                        self._iterate(on_step, interrupted.is_set)
            except BaseException as error:
                self.checkpointer.save_after_error()
                hint = self.checkpointer.resume_hint
                if isinstance(error, DarkclError) and self._process_group.is_root and hint not in str(error):
                    error.args = (f"{str(error).rstrip('.')}. {hint}",)
                raise
            finally:
                self._draw_charts()
        return self._backups.path("final")

    def _iterate(self, on_step: Callable[[TrainingStep], object], stop_requested: Callable[[], bool]) -> None:
        trainer = self.trainer
        order = self._shard.after(trainer.iteration, -1)
        coming = self._load(*next(order))
        while trainer.iteration < trainer.hyper.iterations:
            started = time.perf_counter()
            for _ in self._shard.parts:
                trainer.begin(*coming)
                step, part = next(order)
                if step < trainer.hyper.iterations:
                    coming = self._load(step, part)  # While the device works on this subdivision.
                trainer.finish()
            loss, stopping = trainer.conclude(stop_requested())
            if not math.isfinite(loss):
                raise self.checkpointer.diverged(f"the loss is {loss}")
            average = self.history.add_loss(trainer.iteration, loss)
            trainer.update()
            seconds = time.perf_counter() - started
            self._process_group.seconds_to_save = (
                2 * seconds + self._backups.checkpoint_bytes / _SLOW_DISK_BYTES_PER_SECOND
            )
            on_step(self._end_iteration(loss, average, seconds, stopping))
            if stopping:
                raise KeyboardInterrupt if self._process_group.size == 1 else StoppedTogether

    def _load(self, step: int, part: int) -> tuple[Shape, Array]:
        trainer = self.trainer
        shape = self._shape(trainer.model, self._loader.size(step))
        truths = trainer.attempt(lambda: self._loader.load(step, part, shape, trainer.input))
        if self._shown_in and self._shown < _SHOWN_PICTURES:
            self._loader.show(step, part, shape, trainer.input, truths, self._shown_in, self._names)
            self._shown += shape.n
        return shape, truths

    def _end_iteration(self, loss: float, average: float, seconds: float, stopping: bool) -> TrainingStep:
        """Validate, save and draw, if it is time."""
        hyper, iteration = self.trainer.hyper, self.trainer.iteration
        score, saved = None, list[Path]()
        epochs = self._options.validate_every or (4 if self.pictures.boxes else 2)
        interval = max(_MIN_VALIDATION_INTERVAL, epochs * len(self.pictures) // hyper.batch)
        is_due = iteration == hyper.iterations or (iteration % interval == 0 and iteration >= hyper.burn_in)
        if self.validator and is_due:
            score, saved = self.checkpointer.validate(self.validator)
        saved += self.checkpointer.save(self._backups.due(iteration, stopping))
        if self._charts.are_due:
            self._draw_charts()
        if self.trainer.optimizer.has_clipped and not self._warned_of_clipping:
            self._warned_of_clipping = True
            _warn(f"burn_in={hyper.burn_in} is too short for this network, so its largest early updates are clipped")
        rate, seen = hyper.learning_rate(iteration), self.trainer.seen
        return TrainingStep(iteration, hyper.iterations, loss, average, rate, seconds, seen, score, tuple(saved))

    def _draw_charts(self) -> None:
        self._charts.draw(
            self.history, self.trainer.hyper.iterations, self.validator.name if self.validator else "score"
        )


def _warn(message: str) -> None:
    warnings.warn(message, DarkclWarning, stacklevel=4)


def _starting_point(
    model: DarknetModel, weights: StrPath | None, options: RunOptions
) -> tuple[bytes, dict[str, Array] | None, int]:
    """The first weights, the state that goes with them, and the seed."""
    given = None if weights is None else WeightsFile(weights)
    state = read_state(Path(weights)) if weights is not None and not options.clear else None
    seed = options.seed if options.seed is not None else int(state["seed"]) if state else 0
    return initial_weights(model, given, options.clear, seed), state, seed


def _warn_if_uneven(hyper: Hyperparameters, ranks: int) -> None:
    sizes = [shard_of(hyper.subdivisions, hyper.mini_batch, rank, ranks).size for rank in range(ranks)]
    if max(sizes) > _MAX_IMBALANCE * hyper.batch / ranks:
        _warn(
            f"the ranks get from {min(sizes)} to {max(sizes)} pictures of a batch, and wait for the one with most. "
            f"For even shares, make batch= a multiple of {ranks}, and subdivisions= a multiple or divisor of it."
        )


def _require_unfinished(model: DarknetModel, hyper: Hyperparameters, weights: StrPath | None) -> None:
    assert model.weights
    if (done := model.weights.header.seen // hyper.batch) >= hyper.iterations:
        raise UsageError(
            f"{weights} has seen {model.weights.header.seen} pictures, which is {done} batches of {hyper.batch}, and "
            f"{model.origin} has max_batches={hyper.iterations}, so there is nothing left to do. "
            "Raise max_batches to go on, or add -clear to start a new run from these weights."
        )
