"""`detect` and `detector test`."""

import os
import sys
import time
from contextlib import ExitStack
from typing import Any

import click

from darkcl.cli import reports
from darkcl.cli.feed import Feed
from darkcl.cli.grammar import Command, Fraction, flags, model_flags, picture_flags
from darkcl.cli.names import implied_names, names_in_data
from darkcl.cli.terminal import tell
from darkcl.errors import FormatError, UsageError
from darkcl.formats.text import file_errors
from darkcl.network import Network, load
from darkcl.vision.drawing import draw
from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections

PICTURE = "predictions.jpg"

_output_flags = flags(
    click.option("-nms", type=Fraction(), default=0.45, show_default=True, help="The overlap that suppresses a box."),
    click.option("-hier", type=Fraction(), default=0.5, expose_value=False, hidden=True),
    click.option("-ext_output", is_flag=True, help="Print each box's place in pixels."),
    click.option("-out", metavar="FILE", help="Write every picture's detections as JSON."),
    click.option("-save_labels", is_flag=True, help="Write each picture's label file, unless it has another."),
    click.option("-overwrite_labels", is_flag=True, help="Let -save_labels replace label files."),
    picture_flags,
    model_flags,
)


@click.command("test", cls=Command)
@click.argument("data")
@click.argument("cfg")
@click.argument("weights")
@click.argument("images", nargs=-1)
@click.option("-thresh", type=Fraction(), default=0.25, show_default=True, help="Keep what scores above this.")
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
@click.option("-thresh", type=Fraction(), default=0.24, show_default=True, help="Keep what scores above this.")
@click.option("-names", metavar="FILE", help="Class names. The default is CFG's .names file, else cfg/coco.data's.")
@_output_flags
def detect(
    cfg: str, weights: str, images: tuple[str, ...], names: str | None, loading: dict[str, Any], **options: Any
) -> None:
    """Detect objects, with no .data file. Otherwise as `detector test`."""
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
    ext_output: bool,
    out: str | None,
    save_labels: bool,
    overwrite_labels: bool,
    letter_box: bool,
    no_exif: bool,
) -> None:
    feed = Feed(images, net._shape.c, not no_exif)
    if out and any(_same_file(out, given) for given in [*model_files, *feed.names]):
        raise UsageError(f"-out names the JSON file to write, and {out} is one of the inputs")
    undrawn: tuple[Pixels, Detections] | None = None
    draws = not any(_same_file(PICTURE, name) for name in feed.names)
    with ExitStack() as closing:
        append = None
        for frame_id, (name, pixels) in enumerate(feed, 1):
            if frame_id == 1:  # Compiling and planning are no part of a picture's time.
                net._prepare()
                append = closing.enter_context(reports.json_array(out)) if out else None
            start = time.perf_counter()
            found = net.detect(pixels, thresh, nms, letterbox=letter_box or None)
            lines = [
                reports.timing_line(name, time.perf_counter() - start),
                *reports.detection_lines(found, ext_output),
            ]
            print("\n".join(lines), flush=True)
            if append:
                append(reports.frame_json(found, frame_id, name))
            if save_labels:
                try:
                    reports.save_labels(name, found, overwrite_labels)
                except FormatError as error:
                    feed.fail(error)
            # Each picture would overwrite the one before, so only draw when somebody could look.
            undrawn = (pixels, found) if draws else None
            if undrawn and feed.is_waiting:
                _save_picture(*undrawn)
                undrawn = None
        if out and not append and not os.path.exists(out):  # noqa: PTH110
            closing.enter_context(reports.json_array(out))
    if undrawn:
        _save_picture(*undrawn)
        tell(f"Saved {PICTURE}")
    if feed.failures:
        sys.exit(1)


def _save_picture(pixels: Pixels, found: Detections) -> None:
    with file_errors("write", PICTURE):
        draw(pixels, found).save(PICTURE, quality=90)


def _same_file(a: str, b: str) -> bool:
    try:
        return os.path.samefile(a, b)  # noqa: PTH121
    except (OSError, ValueError):
        return False
