"""Detect in each frame, while the next ones are decoded."""

import numbers
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from darkcl.errors import ImageError, UsageError
from darkcl.extras import require
from darkcl.formats.text import StrPath
from darkcl.inference.detection import DetectionJob
from darkcl.inference.executor import execute
from darkcl.network import Network, predictor_of
from darkcl.threads import Items, prefetch
from darkcl.video.shots import Shot
from darkcl.vision.images import Picture, Pixels, to_pixels
from darkcl.vision.results import Detections, with_pictures

_FRAMES_AT_ONCE = 4  # Eight gain little more, and hold twice the memory.
_STALLED_SECONDS = 1  # How long to wait at the end for a source that gives nothing.


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a video, with what is in it."""

    index: int
    """Its place in the source, from 0. Gaps show what a live source dropped."""
    time: float | None
    """Seconds from the first frame. Pictures from an iterable have none."""
    pixels: Pixels
    """(height, width, 3): RGB, and upright."""
    found: Detections


def detect_video(
    net: Network,
    source: StrPath | int | Iterable[Picture],
    thresh: float = 0.25,
    nms: float = 0.45,
    *,
    hier: float = 0.5,
    letterbox: bool | None = None,
) -> Generator[Frame, None, None]:
    """Each frame of a video file, stream URL, camera (by its number) or iterable of pictures, with its detections.

    Decoding and detection run ahead of the caller, in threads. A file or iterable loses no frame; a live source
    gives the newest. The other arguments are those of `Network.detect`.
    """
    job = partial(frame_job, net, thresh=thresh, nms=nms, hier=hier, letterbox=letterbox)
    predictor_of(net)
    if isinstance(source, str | os.PathLike | numbers.Integral):
        require("av", "video", "darkcl[video]")
        from darkcl.video.source import Source

        video = Source(int(source) if isinstance(source, numbers.Integral) else source)
        return _frames(detected(video.shots(), video.live, job(batched=not video.live)))
    if not isinstance(source, Iterable):
        raise UsageError(f"a video is a path, a URL, a camera's number or pictures, not {type(source).__name__}")
    if isinstance(source, np.ndarray) and source.ndim != 4:
        raise UsageError(f"an array of frames is (count, height, width, 3), not {source.shape}; see Network.detect")
    # A copy, since capture loops often fill one array again and again.
    shots = (Shot(None, to_pixels(picture).copy()) for picture in source)
    return _frames(detected(shots, False, job(batched=False)))


def _frames(results: Items["Seen"]) -> Items[Frame]:
    with closing(results):
        for index, shot, found in results:
            yield Frame(index, shot.time, shot.pixels, found)


class Seen(NamedTuple):
    place: int  # In the source, from 0.
    shot: Shot
    found: Detections


def frame_job(net: Network, batched: bool, **options: Any) -> DetectionJob:
    """The options are those of `Network.detect`. With `batched`, a GPU waits for a few frames and runs them at once."""
    predictor = predictor_of(net)
    return predictor.detection(**options, batch=predictor.batch_size(_FRAMES_AT_ONCE if batched else 1))


def detected(
    shots: Items[Shot], live: bool, job: DetectionJob, stop: Callable[[], bool] = lambda: False
) -> Items[Seen]:
    """Once `stop` says so, no more pictures are taken, and the frames that are under way still come."""
    abandoned = False

    def numbered() -> Items[tuple[int, Shot]]:
        with closing(shots):
            yield from enumerate(shots)

    def results() -> Items[Seen]:
        decoded = prefetch(
            numbered(), newest_only=live, stop=lambda: abandoned or stop(), join_timeout=_STALLED_SECONDS
        )
        with closing(decoded):
            pictures = ((each, job.read(each[1].pixels)) for each in decoded)
            for (place, shot), found, _, _ in execute(job, pictures, live=job.shape.n == 1):
                assert not isinstance(found, ImageError)
                yield Seen(place, shot, with_pictures(found, shot.pixels, True))

    with closing(prefetch(results(), newest_only=live)) as ready:
        try:
            for seen in ready:  # noqa: UP028 (`yield from` would close it before `finally` has run)
                yield seen
        finally:
            abandoned = True
