"""`classify` and `classifier predict`."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import click

from darkcl.cli.feed import Feed
from darkcl.cli.grammar import flags, model_flags, picture_flags
from darkcl.cli.mpi import TeamCommand
from darkcl.cli.names import implied_names, names_in_data
from darkcl.cli.reports import class_lines, timing_line
from darkcl.formats.data import read_data
from darkcl.frontends.darknet.model import as_darknet
from darkcl.inference.predictor import Predictor
from darkcl.network import load, predictor_of
from darkcl.ranks.team import Team

_shared = flags(
    click.argument("cfg"),
    click.argument("weights"),
    click.argument("images", nargs=-1),
    click.option("-t", "-top", "top", type=click.IntRange(0), default=0, help="How many classes to print."),
    picture_flags,
    model_flags,
)


@click.command(cls=TeamCommand)
@click.argument("data")
@_shared
def predict(data: str, cfg: str, weights: str, top: int, loading: dict[str, Any], **options: Any) -> None:
    """Classify pictures, folders or a .txt list, or paths read from stdin. -t defaults to DATA's top=."""
    net = predictor_of(load(cfg, weights, names_in_data(data), **loading))
    _classify_all(net, top or read_data(data).integer("top", 1), **options)


@click.command(cls=TeamCommand)
@click.option("-names", metavar="FILE", help="Class names. The default is CFG's .names file, else ImageNet's.")
@_shared
def classify(cfg: str, weights: str, names: str | None, top: int, loading: dict[str, Any], **options: Any) -> None:
    """Print the five likeliest classes, with no .data file."""
    net = predictor_of(load(cfg, weights, names, **loading))
    if names is None:
        net = replace(net, names=implied_names(cfg, weights, "cfg/imagenet1k.data", len(net.names)) or net.names)
    _classify_all(net, top or 5, **options)


def _classify_all(
    net: Predictor, top: int, images: tuple[str, ...], letter_box: bool, no_exif: bool, team: Team
) -> None:
    feed, dialect = Feed(images, net, not no_exif, team), as_darknet(net.model).dialect
    for name, best, seconds, _ in feed.each(partial(net.classification, top, letterbox=letter_box or None)):
        timing = timing_line(name, seconds, dialect)
        print(timing, file=sys.stderr if dialect == "pjreddie" else sys.stdout)
        print("\n".join(class_lines(best, dialect, as_darknet(net.model).native.tree, net.names)), flush=True)
    if feed.failures:
        sys.exit(1)
