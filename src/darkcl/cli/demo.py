"""`detector demo`."""

import itertools
import math
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from PIL import Image

from darkcl.cli import reports
from darkcl.cli.grammar import Command, Fraction, model_flags
from darkcl.cli.names import names_in_data, refuse_overwriting
from darkcl.cli.terminal import tell
from darkcl.errors import DarkclWarning, FormatError, UsageError
from darkcl.extras import require
from darkcl.formats.text import file_errors
from darkcl.network import load
from darkcl.video.detection import Frame, detected
from darkcl.video.stages import Items, threaded
from darkcl.vision.drawing import painted
from darkcl.vision.images import Pixels

if TYPE_CHECKING:
    from darkcl.video.source import Source

Sink = Callable[[Frame, Pixels], None]  # Takes a frame, and its picture with the boxes on it.

_PORT = click.IntRange(0, 65535)
_BENCHMARK_FRAMES = 1000  # Where neither the video nor a time limit gives an end.


def _ignored(ctx: click.Context, flag: click.Parameter, value: int | None) -> None:
    if value is not None:
        warnings.warn(f"{flag.opts[0]} has no effect: each frame is detected by itself", DarkclWarning, stacklevel=1)


@click.command(cls=Command)
@click.argument("data")
@click.argument("cfg")
@click.argument("weights")
@click.argument("video", required=False)
@click.option("-c", "camera", type=click.IntRange(0), default=0, help="The camera to use if there is no VIDEO.")
@click.option("-thresh", type=Fraction(), default=0.25, show_default=True, help="Keep what scores above this.")
@click.option("-nms", type=Fraction(), default=0.45, show_default=True, help="The overlap that suppresses a box.")
@click.option("-letter_box", is_flag=True, help="Keep the video's proportions, with a grey border.")
@click.option("-ext_output", is_flag=True, help="Print each box's place in pixels.")
@click.option("-out_filename", metavar="FILE", help="Write the video with its boxes: .mp4, .mkv, .avi, .webm...")
@click.option("-prefix", metavar="PREFIX", help="Write each frame with its boxes as PREFIX_00000001.jpg.")
@click.option("-json_file_output", metavar="FILE", help="Write every frame's detections as JSON.")
@click.option("-mjpeg_port", type=_PORT, help="Serve a live page and an MJPEG stream. 0 picks a free port.")
@click.option("-json_port", type=_PORT, help="Serve the detections as an endless JSON array.")
@click.option("-host", default="127.0.0.1", show_default=True, help="Where to listen. 0.0.0.0 lets anyone watch.")
@click.option("-dontdraw_bbox", is_flag=True, help="Leave the boxes off the pictures.")
@click.option("-time_limit_sec", type=click.FloatRange(0), default=0, help="Stop after this many seconds.")
@click.option("-benchmark", is_flag=True, help="Time detection alone, by repeating the first frame.")
@click.option("-dont_show", is_flag=True, help="Accepted for Darknet's sake; no window opens.")
@click.option("-hier", type=Fraction(), default=0.5, help="In a tree of classes, how likely the chosen one must be.")
@click.option("-s", "-avg", "-avgframes", type=int, callback=_ignored, expose_value=False, hidden=True)
@model_flags
def demo(
    data: str,
    cfg: str,
    weights: str,
    video: str | None,
    camera: int,
    thresh: float,
    nms: float,
    hier: float,
    letter_box: bool,
    ext_output: bool,
    dontdraw_bbox: bool,
    time_limit_sec: float,
    benchmark: bool,
    dont_show: bool,
    loading: dict[str, Any],
    **outputs: Any,
) -> None:
    """Detect objects in a video file, a stream URL or a camera.

    A file loses no frame. A live source drops those that detection is too slow for.
    """
    require("av", "detector demo", "darkcl[video]")
    from darkcl.video.source import Source

    names = names_in_data(data)
    _check_files(
        outputs["out_filename"], outputs["json_file_output"], outputs["prefix"], [data, cfg, weights, names, video]
    )
    net = load(cfg, weights, names, **loading)
    detect = partial(net.detect, thresh=thresh, nms=nms, hier=hier, letterbox=letter_box or None)
    source = Source(camera if video is None else video)
    detect(np.zeros((1, 1, 3), np.uint8))  # Compiling is no part of the frame rate.
    net.reset()

    shows = outputs["out_filename"] or outputs["prefix"] or outputs["mjpeg_port"] is not None
    if not (shows or dont_show or benchmark):
        tell("No window opens. To watch, add -mjpeg_port 8090 or -out_filename result.mp4.")
    with _interruptions() as interrupted, ExitStack() as stack:
        sinks: list[Sink] = [*_sinks(stack, source, **outputs), _Printer(ext_output)]
        pictures = _repeated(source, endless=time_limit_sec > 0) if benchmark else source.pictures()
        deadline = time.monotonic() + (time_limit_sec or math.inf)
        live = source.live and not benchmark
        frames = detected(pictures, live, detect, lambda: interrupted.is_set() or time.monotonic() > deadline)
        drawn = threaded(_drawn(frames, shows and not (dontdraw_bbox or benchmark)), live)
        for frame, picture in stack.enter_context(closing(drawn)):
            for sink in sinks:
                sink(frame, picture)
    if interrupted.is_set():
        raise click.Abort


def _check_files(out_filename: str | None, json_file: str | None, prefix: str | None, inputs: list[Any]) -> None:
    refuse_overwriting([out_filename, json_file], inputs)
    if out_filename and json_file and Path(out_filename).resolve() == Path(json_file).resolve():
        raise UsageError(f"-out_filename and -json_file_output both name {json_file}")
    for path in filter(None, [out_filename, json_file, prefix and f"{prefix}_00000001.jpg"]):
        if not Path(path).parent.is_dir():
            raise FormatError(f"cannot write {path}: there is no folder {Path(path).parent}")


def _sinks(
    stack: ExitStack,
    source: "Source",
    out_filename: str | None,
    prefix: str | None,
    json_file_output: str | None,
    mjpeg_port: int | None,
    json_port: int | None,
    host: str,
) -> Iterator[Sink]:
    """What may be refused comes first, so that no file is emptied for a run that never starts."""
    from darkcl.video.recording import Recording
    from darkcl.video.serving import LiveView

    if mjpeg_port is not None or json_port is not None:
        view = stack.enter_context(LiveView(host, mjpeg_port, json_port))
        for what, url in (("Live view", view.page_url), ("Detections", view.json_url)):
            if url:
                tell(f"{what}: {url}")
        yield lambda frame, picture: view.publish(picture, _json(frame))
    if out_filename:
        recording = stack.enter_context(closing(Recording(out_filename, source)))
        yield lambda frame, picture: recording.write(frame.time or 0, picture)
    if json_file_output:
        append = stack.enter_context(reports.json_array(json_file_output))
        yield lambda frame, picture: append(_json(frame))
    if prefix:
        yield lambda frame, picture: _save(f"{prefix}_{frame.index + 1:08}.jpg", picture)


def _json(frame: Frame) -> str:
    return reports.frame_json(frame.found, frame.index + 1, None)


def _save(path: str, picture: Pixels) -> None:
    with file_errors("write", path):
        Image.fromarray(picture).save(path, quality=90)


class _Printer:
    """Darknet's lines for each frame. FPS is over the last second or so, and AVG_FPS over the whole run."""

    def __init__(self, with_boxes: bool) -> None:
        self._with_boxes, self._count = with_boxes, 0
        self._start = time.perf_counter()
        self._recent = deque([self._start])

    def __call__(self, frame: Frame, picture: Pixels) -> None:
        self._count += 1
        self._recent.append(now := time.perf_counter())
        while self._recent[1] < now - 1:
            self._recent.popleft()
        recent, overall = (len(self._recent) - 1) / (now - self._recent[0]), self._count / (now - self._start)
        objects = reports.detection_lines(frame.found, self._with_boxes)
        print("\n".join(["Objects:", "", *objects, "", f"FPS:{recent:.1f} \t AVG_FPS:{overall:.1f}"]), flush=True)


def _drawn(frames: Items[Frame], with_boxes: bool) -> Items[tuple[Frame, Pixels]]:
    with closing(frames):
        for frame in frames:
            yield frame, painted(frame.pixels, frame.found) if with_boxes and frame.found else frame.pixels


def _repeated(source: "Source", endless: bool) -> Items[tuple[float, Pixels]]:
    with closing(source.pictures()) as pictures:
        _, first = next(pictures)
    for index in itertools.count() if endless else range(source.length or _BENCHMARK_FRAMES):
        yield float(index / source.rate), first


@contextmanager
def _interruptions() -> Iterator[threading.Event]:
    """Ctrl-C or `kill` only sets the event, so that it cannot land in the middle of a write. A second one is obeyed."""
    interrupted = threading.Event()

    def note(number: int, frame: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                undo.callback(signal.signal, number, signal.signal(number, note))
        yield interrupted
