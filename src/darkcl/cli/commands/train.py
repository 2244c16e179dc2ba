"""`detector train` and `classifier train`."""

import sys
import time
from pathlib import Path
from typing import Any

import click

from darkcl.cli.grammar import Fraction, device_flags, dont_show_flag, flags
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.terminal import printable, progress, progress_callback, tell
from darkcl.errors import UsageError
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.graph.precision import Precision
from darkcl.ranks.group import ProcessGroup
from darkcl.training.run import MAX_SEED, RunOptions, TrainingRun, TrainingStep

_SHOWN_IN = Path("augmented")

_shared = flags(
    click.argument("data"),
    click.argument("cfg"),
    click.argument("start", metavar="[WEIGHTS]", required=False),
    click.option("-clear", is_flag=True, help="Start a new run from WEIGHTS, at iteration 0."),
    click.option("-fp16", is_flag=True, help="Mixed precision, which is faster on GPUs."),
    click.option("-seed", type=click.IntRange(0, MAX_SEED), help="The default is the checkpoint's, or else 0."),
    click.option("-chart", metavar="FILE", help="Where to draw the loss, besides chart.png."),
    click.option("-show_imgs", is_flag=True, help=f"Save the first augmented pictures in {_SHOWN_IN}/."),
    click.option("-no_exif", is_flag=True, help="Do not turn photos the way that the camera says."),
    dont_show_flag,
    device_flags,
)


@click.command("train", cls=MpiCommand)
@click.option("-map", "validate", is_flag=True, help="Measure mAP on valid= now and then, and keep the best weights.")
@click.option("-mAP_epochs", "validate_every", type=click.IntRange(1), default=4, help="How often to measure.")
@click.option("-iou_thresh", type=Fraction(), default=0.5, show_default=True, help="The overlap that makes a match.")
@click.option("-thresh", type=Fraction(), expose_value=False, hidden=True)  # Darknet's; mAP does not depend on it.
@_shared
def detector(**options: Any) -> None:
    """Train a detector on DATA's train= list: from scratch, from a *.conv.N file, or from a checkpoint."""
    _train(True, **options)


@click.command("train", cls=MpiCommand)
@click.option("-topk", "validate", is_flag=True, help="Measure accuracy on valid= now and then, and keep the best.")
@_shared
def classifier(**options: Any) -> None:
    """Train a classifier on DATA's train= list. A picture's class is the label in its path."""
    _train(False, **options)


def _train(
    is_detector: bool,
    data: str,
    cfg: str,
    start: str | None,
    chart: str | None,
    show_imgs: bool,
    no_exif: bool,
    fp16: bool,
    process_group: ProcessGroup,
    **others: Any,
) -> None:
    model = DarknetModel(read_cfg(cfg))
    if bool(model.native.heads) != is_detector:
        kind = "classifier" if is_detector else "detector"
        raise UsageError(f"{cfg} is a {kind}; see `darkcl {kind} train --help`")
    options = RunOptions(
        precision=Precision.FP16 if fp16 else Precision.FP32,
        exif=not no_exif,
        chart=chart or None,
        default_charts=("chart.png", f"chart_{Path(cfg).stem}.png"),
        augmented=_SHOWN_IN if show_imgs else None,
        **others,
    )
    with progress_callback("Checking pictures") as on_checking:
        training = TrainingRun(data, model, start, options, on_checking, process_group)
    if process_group.is_root:
        _Reporter(training).run()
    else:
        training.run(lambda step: None)


class _Reporter:
    """Prints a progress bar on a terminal, and Darknet's log lines anywhere else."""

    def __init__(self, training: TrainingRun) -> None:
        self._training = training
        self._first, self._started = training.trainer.iteration, time.monotonic()
        self._plain = not (sys.stdout.isatty() and sys.stderr.isatty())

    def run(self) -> None:
        trainer = self._training.trainer
        span = f"iterations {self._first + 1} to {trainer.hyper.iterations}"
        where = trainer.device.target.name if trainer.process_group.size == 1 else f"{trainer.process_group.size} ranks"
        tell(f"Training on {where}: {len(self._training.pictures)} pictures, {span}.")
        try:
            with progress("Training", trainer.hyper.iterations, self._first) as self._show:
                final = self._training.run(self._report)
        except KeyboardInterrupt:
            tell(f"Interrupted. {self._training.checkpointer.resume_hint}")
            raise
        tell(f"Saved {final}")

    def _report(self, step: TrainingStep) -> None:
        training, now = self._training, time.monotonic()
        best = "" if training.history.best is None else f", best {training.history.best:.1%}"
        self._show(step.iteration, f"Loss {step.average_loss:.4f}{best}")
        if self._plain:
            hours = (now - self._started) / (step.iteration - self._first) * (step.iterations - step.iteration) / 3600
            rest = f"{step.rate:f} rate, {step.seconds:f} seconds, {step.images} images, {hours:f} hours left"
            if training.pictures.boxes:
                print(f" {step.iteration}: {step.loss:f}, {step.average_loss:f} avg loss, {rest}")
            else:
                epochs = step.images / len(training.pictures)
                print(f"{step.iteration}, {epochs:.3f}: {step.loss:f}, {step.average_loss:f} avg, {rest}")
        if training.validator and step.score is not None:
            name = training.validator.name
            print(f" {f'mean_average_precision ({name})' if training.pictures.boxes else name} = {step.score:f} ")
        for path in step.saved if self._plain else ():
            print(f"Saving weights to {printable(path)}", file=sys.stderr)
        sys.stdout.flush()
