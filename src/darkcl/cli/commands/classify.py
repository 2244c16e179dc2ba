"""`classify` and `classifier predict`."""

import sys
from typing import Any

import click

from darkcl.bulk.classification import classify_all
from darkcl.cli.darknet_lines import class_lines, timing_line
from darkcl.cli.grammar import flags, picture_flags, runs_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.mpi import MpiCommand
from darkcl.cli.sources import reporting_failures, showing_progress, sources_of
from darkcl.formats.data import read_data
from darkcl.frontends.loader import Dialect
from darkcl.network import Network, predictor_of
from darkcl.ranks.group import ProcessGroup
from darkcl.vision.results import Classification

_shared = flags(
    click.option("-t", "-top", "top", type=click.IntRange(0), default=0, help="How many classes to print."),
    picture_flags,
    runs_model(),
    click.argument("images", nargs=-1),
)


@click.command(cls=MpiCommand)
@click.argument("data")
@_shared
def predict(data: str, model: ModelArgument, top: int, **options: Any) -> None:
    """Classify pictures, folders or a .txt list, or paths read from stdin. -t defaults to DATA's top=."""
    _classify(model.load_with_data(data), model.dialect, top or read_data(data).integer("top", 1), **options)


@click.command(cls=MpiCommand)
@click.option("-names", metavar="FILE", help="Class names. The default is CFG's .names file, else ImageNet's.")
@_shared
def classify(model: ModelArgument, names: str | None, top: int, **options: Any) -> None:
    """Print the five likeliest classes, with no .data file."""
    _classify(model.load(names), model.dialect, top or 5, **options)


def _classify(
    network: Network,
    dialect: Dialect,
    top: int,
    images: tuple[str, ...],
    letter_box: bool,
    no_exif: bool,
    process_group: ProcessGroup,
) -> None:
    net, sources = predictor_of(network), sources_of(images, process_group)

    def show(name: str, best: Classification, seconds: float) -> None:
        print(timing_line(name, seconds, dialect), file=sys.stderr if dialect == "pjreddie" else sys.stdout)
        print("\n".join(class_lines(best, dialect, net.model.class_parents, net.names)), flush=True)

    with reporting_failures() as on_error, showing_progress(on_stdin=not images) as on_progress:
        letterbox = letter_box or None
        classify_all(
            net, sources, show, on_error, on_progress, process_group, top=top, letterbox=letterbox, exif=not no_exif
        )
