"""`detector demo`."""

import itertools
import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from PIL import Image

from darkcl.cli import reports
from darkcl.cli.grammar import Command, Fraction, model_flags
from darkcl.cli.names import names_in_data, refuse_overwriting
from darkcl.cli.terminal import tell
from darkcl.errors import DarkclWarning, FormatError, UsageError
from darkcl.extras import require
from darkcl.formats.text import file_errors
from darkcl.interruptions import held_interruptions
from darkcl.network import load
from darkcl.threads import Items, prefetch
from darkcl.video.detection import Seen, detected, frame_job
from darkcl.video.shots import Shot
from darkcl.vision.drawing import painted
from darkcl.vision.images import Pixels

if TYPE_CHECKING:
    from darkcl.video.source import Source

_PORT = click.IntRange(0, 65535)
_BENCHMARK_FRAMES = 1000  # Where neither the video nor a time limit gives an end.


class _Sink(NamedTuple):
    """One output. A frame is prepared in one thread while an earlier one is written in another."""

    prepare: Callable[[Seen], Any]
    write: Callable[[Any], None]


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
    source = Source(camera if video is None else video)
    job = frame_job(net, not source.live, thresh=thresh, nms=nms, hier=hier, letterbox=letter_box or None)
    job.prepare()  # Compiling is no part of the frame rate.
    shows = outputs["out_filename"] or outputs["prefix"] or outputs["mjpeg_port"] is not None
    if not (shows or dont_show or benchmark):
        tell("No window opens. To watch, add -mjpeg_port 8090 or -out_filename result.mp4.")
    with held_interruptions() as interrupted, ExitStack() as stack:
        sinks = [*_sinks(stack, source, not (dontdraw_bbox or benchmark), **outputs), _Printer(ext_output).sink]
        shots = _repeated(source, endless=time_limit_sec > 0) if benchmark else source.shots()
        deadline = time.monotonic() + (time_limit_sec or math.inf)
        live = source.live and not benchmark
        results = detected(shots, live, job, lambda: interrupted.is_set() or time.monotonic() > deadline)
        for prepared in stack.enter_context(closing(prefetch(_prepared(results, sinks), newest_only=live))):
            for sink, item in zip(sinks, prepared, strict=True):
                sink.write(item)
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
    with_boxes: bool,
    out_filename: str | None,
    prefix: str | None,
    json_file_output: str | None,
    mjpeg_port: int | None,
    json_port: int | None,
    host: str,
) -> Iterator[_Sink]:
    """What may be refused comes first, so that no file is emptied for a run that never starts."""
    from darkcl.video.recording import Recording
    from darkcl.video.serving import LiveView

    def picture(seen: Seen) -> Pixels:
        return painted(seen.shot.pixels, seen.found) if with_boxes and seen.found else seen.shot.pixels

    if mjpeg_port is not None or json_port is not None:
        view = stack.enter_context(LiveView(host, mjpeg_port, json_port))
        for what, url in (("Live view", view.page_url), ("Detections", view.json_url)):
            if url:
                tell(f"{what}: {url}")
        yield _Sink(
            lambda seen: (seen.shot.pixels if mjpeg_port is None else picture(seen), _json(seen)),
            lambda both: view.publish(*both),
        )
    if out_filename:
        recording = stack.enter_context(closing(Recording(out_filename, source)))
        yield _Sink(lambda seen: recording.framed(seen.shot, seen.found if with_boxes else None), recording.write)
    if json_file_output:
        yield _Sink(_json, stack.enter_context(reports.json_array(json_file_output)))
    if prefix:
        yield _Sink(lambda seen: (f"{prefix}_{seen.place + 1:08}.jpg", picture(seen)), lambda both: _save(*both))


def _json(seen: Seen) -> str:
    return reports.frame_json(seen.found, seen.place + 1, None)


def _save(path: str, picture: Pixels) -> None:
    with file_errors("write", path):
        Image.fromarray(picture).save(path, quality=90)


class _Printer:
    """Darknet's lines for each frame. FPS is over the last second or so, and AVG_FPS over the whole run."""

    def __init__(self, with_boxes: bool) -> None:
        self.sink = _Sink(lambda seen: list(reports.detection_lines(seen.found, with_boxes)), self._print)
        self._count, self._start = 0, time.perf_counter()
        self._recent = deque([self._start])

    def _print(self, objects: list[str]) -> None:
        self._count += 1
        self._recent.append(now := time.perf_counter())
        while self._recent[1] < now - 1:
            self._recent.popleft()
        recent, overall = (len(self._recent) - 1) / (now - self._recent[0]), self._count / (now - self._start)
        print("\n".join(["Objects:", "", *objects, "", f"FPS:{recent:.1f} \t AVG_FPS:{overall:.1f}"]), flush=True)


def _prepared(results: Items[Seen], sinks: list[_Sink]) -> Items[list[Any]]:
    with closing(results):
        for seen in results:
            yield [sink.prepare(seen) for sink in sinks]


def _repeated(source: "Source", endless: bool) -> Items[Shot]:
    with closing(source.shots()) as shots:
        first = next(shots)
    for index in itertools.count() if endless else range(source.length or _BENCHMARK_FRAMES):
        yield first._replace(time=float(index / source.rate))
