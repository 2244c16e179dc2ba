"""`train`."""

import shlex
from typing import Any

import click

from darkcl.cli.grammar import Size, device_flags
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.terminal import printable, progress, progress_callback, tell
from darkcl.evaluation.scores import DetectionScores
from darkcl.graph.precision import Precision
from darkcl.ranks.group import ProcessGroup
from darkcl.training.auto.choices import Choices
from darkcl.training.auto.request import DEFAULT_MINUTES, Request
from darkcl.training.auto.results import duration
from darkcl.training.auto.run import RESUME_HINT, Run
from darkcl.training.auto.start import open_run
from darkcl.training.run import TrainingStep

_MOST_CLASSES_SHOWN = 20
_FEW_ITERATIONS = 100


@click.command(cls=MpiCommand)
@click.option("-minutes", type=float, help=f"How long the whole command may take. The default is {DEFAULT_MINUTES:g}.")
@click.option("-iterations", type=int, help="Train for this many batches instead, so that the run can be repeated.")
@click.option("-out", metavar="FOLDER", help="The run's folder. The default is runs/ and the data set's name.")
@click.option("-size", type=Size(), help="The input size, such as 640 or 640x480. The default suits the data set.")
@click.option("-seed", type=int, default=0, help="It decides all that is random.")
@click.option("-fp16", is_flag=True, help="Mixed precision, which is faster on GPUs.")
@click.option("-no_exif", is_flag=True, help="Do not turn photos the way that the camera says.")
@device_flags
@click.argument("data", metavar="DATASET")
@click.argument("model", required=False)
@click.argument("weights", required=False)
def train(fp16: bool, no_exif: bool, process_group: ProcessGroup, **options: Any) -> None:
    """Train a model on a labelled data set, with every setting chosen for it. The same command resumes a run.

    DATASET is a .data file, a data.yaml, COCO JSON, or a folder or zip that holds one of those, Pascal VOC XML, YOLO
    label files or a folder for each class.

    MODEL is nano, small or medium, to train that size from scratch. Or it is a published name, an earlier run's folder,
    or a cfg and perhaps its WEIGHTS, to fine-tune.
    """
    request = Request(precision=Precision.FP16 if fp16 else Precision.FP32, exif=not no_exif, **options)
    with (
        progress_callback("Checking pictures") as on_checking,
        open_run(request, on_checking, _print_choices, process_group) as run,
    ):
        if not process_group.is_root:
            run.train(lambda step: None)
            return
        where = run.trainer.device.target.name if process_group.size == 1 else f"{process_group.size} ranks"
        start = f"Resuming from iteration {run.trainer.iteration}" if run.trainer.iteration else "Training"
        tell(f"{start} on {where}. Follow it in {run.folder.report}")
        try:
            _train(run)
        except KeyboardInterrupt:
            tell(f"Interrupted. {RESUME_HINT}")
            raise
    _print_result(run)


def _print_choices(choices: Choices) -> None:
    for title, line in choices.described().items():
        print(f"{title + ':':<14}{printable(line)}", flush=True)
    if choices.minutes and choices.iterations < _FEW_ITERATIONS:
        tell("darkcl: warning: so few iterations will learn little. Give more -minutes, or a smaller -size or MODEL.")


def _train(run: Run) -> None:
    with progress("Training", 100, int(100 * run.record.progress)) as show:

        def on_step(step: TrainingStep) -> None:
            record = run.record
            show(100 * record.progress, f"Loss {step.average_loss:.3f}")
            if step.score is not None:
                scores = "  ".join(f"{name} {value:.3f}" for name, value in record.scores[step.iteration].items())
                when = f"{record.progress:4.0%}  {duration(record.seconds)}  iteration {step.iteration}"
                print(f"{when}  loss {step.average_loss:.3f}  {scores}", flush=True)

        run.train(on_step)


def _print_result(run: Run) -> None:
    assert run.best
    scores, folder = run.best.review.scores, shlex.quote(str(run.folder.path))
    print(f"\n{scores.summary(_MOST_CLASSES_SHOWN)}\n", flush=True)
    verb = "detect" if isinstance(scores, DetectionScores) else "classify"
    tell(f"Saved the best model and report.html in {run.folder.path}. Try it:\n  darkcl {verb} {folder} photo.jpg")
