"""`detect` and `detector test`."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from darkcl import zoo
from darkcl.cli import reports
from darkcl.cli.feed import Feed
from darkcl.cli.grammar import Command, Fraction, flags, model_flags, picture_flags
from darkcl.cli.names import implied_names, names_in_data, refuse_overwriting
from darkcl.cli.terminal import tell
from darkcl.errors import FormatError, UsageError
from darkcl.formats.text import replacing, same_file
from darkcl.layers.builder import Dialect
from darkcl.network import Network, load
from darkcl.vision.drawing import draw
from darkcl.vision.images import SUFFIXES, Pixels
from darkcl.vision.results import Detections

PICTURE = "predictions.jpg"

_output_flags = flags(
    click.option("-nms", type=Fraction(), default=0.45, show_default=True, help="The overlap that suppresses a box."),
    click.option(
        "-hier", type=Fraction(), default=0.5, show_default=True, help="How sure a step down a class tree must be."
    ),
    click.option("-ext_output", is_flag=True, help="Print each box's place in pixels."),
    click.option("-out", metavar="FILE", help="Write the detections as JSON. In -dialect pjreddie, name the picture."),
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


@click.command("test", cls=Command)
@click.argument("data")
@click.argument("cfg")
@click.argument("weights")
@click.argument("images", nargs=-1)
@_thresh_flag(0.25)
@_output_flags
def test(data: str, cfg: str, weights: str, images: tuple[str, ...], loading: dict[str, Any], **options: Any) -> None:
    """Detect objects in pictures or folders, or in paths read from stdin.

    The last picture is saved with its boxes as predictions.jpg.
    """
    names = names_in_data(data)
    _detect_all(load(cfg, weights, names, **loading), images, [data, cfg, weights, str(names)], **options)


@click.command(cls=Command)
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
    net = load(cfg, weights, names, **loading)
    if names is None:
        net._names = implied_names(cfg, weights, "cfg/coco.data", len(net._names)) or net._names
    _detect_all(net, images, [cfg, weights, names or cfg], **options)


def _detect_all(
    net: Network,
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
) -> None:
    dialect = net._runner.model.dialect
    if not net._runner.model.native.heads:
        raise UsageError(f"{net._runner.model.origin} has no detection layer; for a classifier, use `darkcl classify`")
    json_path, picture_path = _outputs(out, dialect)
    if not save_labels:  # They would be saved inside the package.
        images = tuple(map(zoo.picture, images))
    feed = Feed(images, net._shape.c, not no_exif, own_output=picture_path)
    refuse_overwriting([json_path], [*model_files, *feed.names])
    picture = _Picture(picture_path)
    with ExitStack() as closing:
        append = None
        for frame_id, (name, pixels) in enumerate(feed, 1):
            if frame_id == 1:  # Compiling and planning are no part of a picture's time.
                net._prepare()
                append = closing.enter_context(reports.json_array(json_path)) if json_path else None
            start = time.perf_counter()
            found = net.detect(pixels, thresh, nms, hier=hier, letterbox=letter_box or None)
            timing = reports.timing_line(name, time.perf_counter() - start, dialect)
            print("\n".join([timing, *reports.detection_lines(found, ext_output, dialect)]), flush=True)
            if append:
                append(reports.frame_json(found, frame_id, name))
            if save_labels:
                try:
                    reports.save_labels(name, found, overwrite_labels)
                except FormatError as error:
                    feed.fail(error)
            picture.set(name, pixels, found)
            # Each picture would overwrite the one before, so only draw when somebody could look.
            if feed.is_waiting:
                picture.save()
        if json_path and not append and not os.path.exists(json_path):  # noqa: PTH110
            closing.enter_context(reports.json_array(json_path))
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

    def __init__(self, path: str) -> None:
        self._path, self._is_input = path, False
        self._unsaved: tuple[Pixels, Detections] | None = None

    def set(self, name: str, pixels: Pixels, found: Detections) -> None:
        if not self._is_input and same_file(name, self._path):
            self._is_input = True
            tell(f"darkcl: warning: {name} is one of the inputs, so no boxes are drawn over it")
        self._unsaved = None if self._is_input else (pixels, found)

    def save(self) -> bool:
        unsaved, self._unsaved = self._unsaved, None
        if unsaved:
            with replacing(self._path) as file:
                draw(*unsaved).save(file, "JPEG", quality=90)
        return unsaved is not None
