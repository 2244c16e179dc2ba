"""Detect in a video and write it with its boxes. Decoding, detection, drawing and writing each have a thread."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from os.path import lexists, realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from darkcl.errors import FormatError, UsageError
from darkcl.formats.files import StrPath, file_errors, refuse_overwriting, same_file
from darkcl.inference.predictor import Predictor
from darkcl.interruptions import deferred_interruptions
from darkcl.threads import Items, prefetch
from darkcl.video.addresses import display_name, input_files, local_path, matching_files
from darkcl.video.detection import detect_frames, open_video, with_tracker
from darkcl.video.frames import DecodedFrame, Frame
from darkcl.vision.drawing import painted
from darkcl.vision.images import Pixels

if TYPE_CHECKING:
    from darkcl.video.source import VideoSource
    from darkcl.video.writer import VideoWriter

_BENCHMARK_FRAMES = 1000  # For a source of unknown length, when there is no time limit.

_Write = Callable[[], None]


@contextmanager
def process_video(
    predictor: Predictor,
    source: StrPath | int,
    *,
    out_video: StrPath | None = None,
    jpeg_prefix: str | None = None,
    draw_boxes: bool = True,
    time_limit: float | None = None,
    benchmark: bool = False,
    track: bool = False,
    other_inputs: Iterable[StrPath | None] = (),
    other_outputs: Iterable[StrPath | None] = (),
    **options: Any,
) -> Iterator[Iterator[Frame]]:
    """Gives the frames in order, each once it has been written. Whatever can be refused is refused on entry.

    After Ctrl-C, the frames under way still come. The outputs are then closed, and KeyboardInterrupt is raised.

    Args:
        source: A path, a URL or a camera's number.
        out_video: Write the frames as this video file.
        jpeg_prefix: Write each frame as PREFIX_00000001.jpg.
        time_limit: Stop after this many seconds.
        benchmark: Repeat the first frame, so that decoding takes no time.
        track: Give each object a number that it keeps from frame to frame.
        other_inputs: Files that no output may replace, such as the model's.
        other_outputs: Files that the caller will write. They are checked along with the outputs here.
        options: Those of `Network.detect`.
    """
    if out_video and (out_video := local_path(given := out_video)) is None:
        raise UsageError(f"the video can only be written to a file, not to {display_name(given)}")
    _check_outputs(source, jpeg_prefix, [path for path in (out_video, *other_outputs) if path], other_inputs)
    tracker, options = with_tracker(predictor, options) if track else (None, options)
    video, job = open_video(source, predictor, options)
    with ExitStack() as stack:
        job.prepare()  # Compiling must not count towards the frame rate or the time limit.
        interrupted = stack.enter_context(deferred_interruptions())
        writer = None
        if out_video:
            from darkcl.video.writer import VideoWriter

            writer = stack.enter_context(closing(VideoWriter(out_video, video)))
        decoded = _repeat_first(video, endless=bool(time_limit)) if benchmark else video.frames()
        live, deadline = video.live and not benchmark, time.monotonic() + (time_limit or math.inf)
        results = detect_frames(
            decoded, job, live, video.cancel, lambda: interrupted.is_set() or time.monotonic() > deadline, tracker
        )
        if writer or jpeg_prefix:
            drawn = prefetch(_draw(results, writer, jpeg_prefix, draw_boxes), newest_only=live)
            yield _write(stack.enter_context(closing(drawn)))
        else:
            yield (frame for frame, _ in stack.enter_context(closing(results)))
    if interrupted.is_set():
        raise KeyboardInterrupt


def _check_outputs(
    source: StrPath | int, jpeg_prefix: str | None, outputs: list[StrPath], other_inputs: Iterable[StrPath | None]
) -> None:
    # The video's length is not known yet, so every JPEG that the prefix could replace counts.
    jpegs = matching_files(f"{jpeg_prefix.replace('%', '%%')}_%08d.jpg") if jpeg_prefix else ()
    if existing := [path for path in itertools.chain(outputs, jpegs) if lexists(path)]:
        refuse_overwriting(existing, [*input_files(source), *other_inputs])
    for first, second in itertools.combinations(outputs, 2):
        if realpath(first) == realpath(second) or same_file(first, second):
            raise UsageError(f"two outputs both name {second}")
    for path in filter(None, [*outputs, jpeg_prefix and f"{jpeg_prefix}_00000001.jpg"]):
        if not Path(path).parent.is_dir():
            raise FormatError(f"cannot write {path}: there is no folder {Path(path).parent}")


def _draw(
    results: Items[tuple[Frame, DecodedFrame]], writer: "VideoWriter | None", jpeg_prefix: str | None, with_boxes: bool
) -> Items[tuple[Frame, list[_Write]]]:
    """Each frame, with the calls that will write its drawn pictures."""
    with closing(results):
        for frame, decoded in results:
            found = frame.found if with_boxes else None
            writes: list[_Write] = []
            if writer:
                writes.append(partial(writer.write, writer.draw(decoded, found)))
            if jpeg_prefix:
                picture = painted(frame.pixels, found) if found else frame.pixels
                writes.append(partial(_save_jpeg, f"{jpeg_prefix}_{frame.index + 1:08}.jpg", picture))
            yield frame, writes


def _write(drawn: Items[tuple[Frame, list[_Write]]]) -> Items[Frame]:
    for frame, writes in drawn:
        for write in writes:
            write()
        yield frame


def _save_jpeg(path: str, picture: Pixels) -> None:
    with file_errors("write", path):
        Image.fromarray(picture).save(path, quality=90)


def _repeat_first(video: "VideoSource", endless: bool) -> Items[DecodedFrame]:
    with closing(video.frames()) as frames:
        first = next(frames)
    for index in itertools.count() if endless else range(video.length or _BENCHMARK_FRAMES):
        yield first._replace(time=float(index / video.rate))
