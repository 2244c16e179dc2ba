"""`detect` and `detector test`."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from darkcl import zoo
from darkcl.cli import reports
from darkcl.cli.feed import Done, Feed
from darkcl.cli.grammar import Fraction, flags, model_flags, picture_flags
from darkcl.cli.mpi import TeamCommand
from darkcl.cli.names import implied_names, names_in_data, refuse_overwriting
from darkcl.cli.resume import Earlier, read_earlier
from darkcl.cli.terminal import counted, tell
from darkcl.errors import FormatError, UsageError
from darkcl.formats.text import replacing, same_file
from darkcl.frontends.darknet.builder import Dialect
from darkcl.frontends.darknet.model import as_darknet
from darkcl.inference.predictor import Predictor
from darkcl.network import load, predictor_of
from darkcl.ranks.team import Team
from darkcl.vision.drawing import draw
from darkcl.vision.images import SUFFIXES
from darkcl.vision.results import Detections

PICTURE = "predictions.jpg"

_output_flags = flags(
    click.option("-nms", type=Fraction(), default=0.45, show_default=True, help="The overlap that suppresses a box."),
    click.option(
        "-hier", type=Fraction(), default=0.5, show_default=True, help="How sure a step down a class tree must be."
    ),
    click.option("-ext_output", is_flag=True, help="Print each box's place in pixels."),
    click.option("-out", metavar="FILE", help="Write the detections as JSON. In -dialect pjreddie, name the picture."),
    click.option("-resume", is_flag=True, help="Keep the pictures that -out already has, and add the rest."),
    click.option("-fullscreen", is_flag=True, expose_value=False, hidden=True),
    click.option("-save_labels", is_flag=True, help="Write each picture's label file, unless it has another."),
    click.option("-overwrite_labels", is_flag=True, help="Let -save_labels replace label files."),
    picture_flags,
    model_flags,
)


def _thresh_flag(usual: float) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def by_dialect(ctx: click.Context, _: click.Parameter, given: float | None) -> float:
        return (0.5 if ctx.params["dialect"] == "pjreddie" else usual) if given is None else given

    about = f"Keep what scores above this. The default is {usual}, or 0.5 in -dialect pjreddie."
    return click.option("-thresh", type=Fraction(), callback=by_dialect, help=about)


@click.command("test", cls=TeamCommand)
@click.argument("data")
@click.argument("cfg")
@click.argument("weights")
@click.argument("images", nargs=-1)
@_thresh_flag(0.25)
@_output_flags
def test(data: str, cfg: str, weights: str, images: tuple[str, ...], loading: dict[str, Any], **options: Any) -> None:
    """Detect objects in pictures, folders or a .txt list, or in paths read from stdin.

    The last picture is saved with its boxes as predictions.jpg.
    """
    names = names_in_data(data)
    _detect_all(predictor_of(load(cfg, weights, names, **loading)), images, [data, cfg, weights, str(names)], **options)


@click.command(cls=TeamCommand)
@click.argument("cfg")
@click.argument("weights")
@click.argument("images", nargs=-1)
@_thresh_flag(0.24)
@click.option("-names", metavar="FILE", help="Class names. The default is CFG's .names file, else cfg/coco.data's.")
@_output_flags
def detect(
    cfg: str, weights: str, images: tuple[str, ...], names: str | None, loading: dict[str, Any], **options: Any
) -> None:
    """Detect objects, with no .data file. Otherwise as `detector test`.

    A model's name stands for CFG and WEIGHTS. Try `darkcl detect starter sample`, which needs no download.
    """
    if cfg.endswith(".data") and images:  # The OpenCL fork's form.
        names, cfg, weights, images = names or str(names_in_data(cfg)), weights, images[0], images[1:]
    net = predictor_of(load(cfg, weights, names, **loading))
    if names is None:
        net = replace(net, names=implied_names(cfg, weights, "cfg/coco.data", len(net.names)) or net.names)
    _detect_all(net, images, [cfg, weights, names or cfg], **options)


def _detect_all(
    net: Predictor,
    images: tuple[str, ...],
    model_files: list[str],
    thresh: float,
    nms: float,
    hier: float,
    ext_output: bool,
    out: str | None,
    save_labels: bool,
    overwrite_labels: bool,
    letter_box: bool,
    no_exif: bool,
    resume: bool,
    team: Team,
) -> None:
    dialect = as_darknet(net.model).dialect
    if net.model.task != "detect":
        raise UsageError(f"{net.model.origin} has no detection layer; for a classifier, use `darkcl classify`")
    json_path, picture_path = _outputs(out, dialect)
    if not save_labels:  # They would be saved inside the package.
        images = tuple(map(zoo.picture, images))
    if resume and not json_path:
        raise UsageError("-resume needs -out FILE.json, which is where a run keeps its place")
    feed, earlier = Feed(images, net, not no_exif, team, own_output=picture_path), Earlier()
    results = feed.each(partial(net.detection, thresh, nms, hier=hier, letterbox=letter_box or None))
    if not team.leads:
        list(results)
        return
    if resume:
        feed.read_all()
    refuse_overwriting([json_path], [*model_files, *images, *feed.names])
    if resume and json_path and (earlier := read_earlier(json_path)).names:
        feed.names = earlier.remaining(feed.names)
        tell(f"{json_path} has {counted(len(earlier.names), 'picture')} already, which leaves {len(feed.names)}.")
    picture = _Picture(picture_path, feed, earlier.names)
    with ExitStack() as closing:
        append = None
        for frame_id, done in enumerate(results, len(earlier.names) + 1):
            name, found, seconds, _ = done
            if json_path and not append:
                append = closing.enter_context(reports.json_array(json_path, earlier.size))
            timing = reports.timing_line(name, seconds, dialect)
            print("\n".join([timing, *reports.detection_lines(found, ext_output, dialect)]), flush=True)
            if save_labels:
                try:
                    reports.save_labels(name, found, overwrite_labels)
                except FormatError as error:
                    feed.fail(error)
            if append:  # Last, since a resumed run takes this for the end of a picture's work.
                append(reports.frame_json(found, frame_id, name))
            picture.set(done)
            # Each picture would overwrite the one before, so only draw when somebody could look.
            if feed.is_waiting:
                picture.save()
        if json_path and not append and (resume or not os.path.exists(json_path)):  # noqa: PTH110
            closing.enter_context(reports.json_array(json_path, earlier.size))
    if picture.save():
        tell(f"Saved {picture_path}")
    if feed.failures:
        sys.exit(1)


def _outputs(out: str | None, dialect: Dialect) -> tuple[str | None, str]:
    """The JSON file and the picture to write. The forks disagree on which of them -out names."""
    suffix = Path(out or "").suffix.lower()
    if out and dialect == "pjreddie" and suffix != ".json":
        return None, f"{out}.jpg"
    if suffix in SUFFIXES:
        raise UsageError(f"-out names a JSON file, not {out}; the picture is {PICTURE}, except in -dialect pjreddie")
    return out, PICTURE


class _Picture:
    """The latest picture with its boxes. It is never saved over one of the inputs."""

    def __init__(self, path: str, feed: Feed, earlier_inputs: list[str]) -> None:
        self._path, self._feed = path, feed
        self._is_input = any(same_file(path, name) for name in earlier_inputs)
        self._unsaved: Done[Detections] | None = None

    def set(self, done: Done[Detections]) -> None:
        if not self._is_input and same_file(done.name, self._path):
            self._is_input = True
            tell(f"darkcl: warning: {done.name} is one of the inputs, so no boxes are drawn over it")
        self._unsaved = None if self._is_input else done

    def save(self) -> bool:
        unsaved, self._unsaved = self._unsaved, None
        if unsaved:
            image = draw(self._feed.pixels_of(unsaved), unsaved.result)
            with replacing(self._path) as file:
                image.save(file, "JPEG", quality=90)
        return unsaved is not None
