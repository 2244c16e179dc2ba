"""A video file, camera or stream as upright RGB pictures."""

import errno
import os
import re
import sys
import warnings
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.text import StrPath
from darkcl.threads import Items
from darkcl.video.frames import DecodedFrame
from darkcl.vision.images import Pixels

_TIMEOUT_SECONDS = 15  # To open a stream, and for each read from it.
_MISSING_SECONDS = 0.5  # A whole file may end this much before its header says.
# Before version 19, PyAV refused a title that is not UTF-8 unless it was told otherwise.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
_CAMERAS = {
    "linux": ("v4l2", "/dev/video{}", {}),
    "darwin": ("avfoundation", "{}", {"framerate": "30"}),
    "win32": ("vfwcap", "{}", {}),
}


class VideoSource:
    """`what` is a path, a URL, or a camera's number."""

    def __init__(self, what: StrPath | int) -> None:
        if not isinstance(what, int) and (device := re.fullmatch(r"/dev/video(\d+)", str(what))):
            what = int(device[1])
        # A camera's address often holds its password.
        self.name = f"camera {what}" if isinstance(what, int) else re.sub(r"://[^/]*@", "://", str(what))
        try:
            self._container = _open(what)
        except (av.FFmpegError, ValueError) as error:
            raise FormatError(f"cannot open the video {self.name}: {_reason(error)}") from None
        stream = self._container.streams.best("video")
        # FFmpeg would play a text file, as a terminal shows it.
        if not isinstance(stream, av.VideoStream) or not stream.codec_context or self._container.format.name == "tty":
            self.close()
            raise FormatError(f"{self.name} holds no video that can be decoded")
        self._stream = stream
        self.live = isinstance(what, int) or ("://" in str(what) and not self._container.duration)
        self.rate = _fraction(stream.average_rate) or _fraction(stream.guessed_rate) or Fraction(25)
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio) or Fraction(1)
        self._declared_seconds = (self._container.duration or 0) / av.time_base
        if self._container.format.name == "avi":  # FFmpeg fits a cut file's duration to what is left.
            self._declared_seconds = float(stream.frames / self.rate)
        self.length = stream.frames or round(self._declared_seconds * self.rate) or None
        if not self.live:  # Threads hold frames back.
            stream.codec_context.thread_type = "AUTO"

    def close(self) -> None:
        self._container.close()

    def frames(self) -> Items[DecodedFrame]:
        """The source is closed at the end."""
        converter, matrix, start, time = VideoReformatter(), None, None, -1 / float(self.rate)
        with self._container:
            for frame in self._frames():
                if matrix is None:
                    matrix = _display_matrix(frame)
                    self.pixel_aspect **= -1 if _lies_sideways(matrix) else 1
                # Some streams have no clock, and that of joined recordings jumps back.
                clock, expected = self._clock(frame), time + 1 / float(self.rate)
                if clock is not None and (start is None or clock - start <= time):
                    start = clock - expected
                time = expected if clock is None or start is None else clock - start
                pixels = _upright(converter.reformat(frame, format="rgb24").to_ndarray(), matrix)
                yield DecodedFrame(time, pixels, frame if _is_upright(matrix) else None)

    def _clock(self, frame: av.VideoFrame) -> float | None:
        # AVI stores no times to show frames at, and FFmpeg's guesses come out of order.
        ticks = frame.dts if self._container.format.name == "avi" else frame.pts
        return None if ticks is None or not self._stream.time_base else float(ticks * self._stream.time_base)

    def _frames(self) -> Items[av.VideoFrame]:
        """Whatever can be decoded comes first, and then the complaint."""
        count, damaged, reached, failure = 0, 0, 0.0, ""
        try:
            for packet in self._container.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream and packet.size:
                    frames = self._decoded(packet)
                    damaged += frames is None or packet.is_corrupt
                    count += len(frames or [])
                    yield from frames or []
        except av.FFmpegError as error:
            hung_up = self.live and error.errno == errno.EIO  # That is how an MJPEG stream ends.
            failure = "" if hung_up else _reason(error)
        last = self._decoded(None) or []
        yield from last
        count += len(last)
        if not self.live and self._declared_seconds - reached > max(_MISSING_SECONDS, 3 / float(self.rate)):
            failure = failure or f"it is cut short at {reached:.1f} of {self._declared_seconds:.1f} seconds"
        if failure or not count:
            raise FormatError(f"{self.name} ends after {count} frames: {failure or 'none can be decoded'}")
        if damaged and not self.live:
            message = f"{self.name} is damaged or cut short: {damaged} of its frames could not be read whole"
            warnings.warn(message, DarkclWarning, stacklevel=1)

    def _decoded(self, packet: Any) -> list[av.VideoFrame] | None:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            return None


def _open(what: StrPath | int) -> InputContainer:
    if isinstance(what, int):
        kind, address, options = _CAMERAS.get(sys.platform, _CAMERAS["linux"])
        return av.open(address.format(what), "r", kind, options)
    address = os.fspath(what)
    # Without the prefix, FFmpeg takes what stands before a colon for a protocol.
    address, timeout = (address, _TIMEOUT_SECONDS) if "://" in address else (f"file:{address}", None)
    container: InputContainer = av.open(address, "r", timeout=timeout, **_ANY_METADATA)
    return container


def _fraction(ratio: Any) -> Fraction | None:
    """PyAV 19 has a type of its own, with less arithmetic."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio.denominator else None


def _reason(error: Exception) -> str:
    if isinstance(error, av.error.InvalidDataError):
        return "it is not in a known format, or it is damaged or cut short"
    if isinstance(error, av.error.ExitError):
        return f"nothing came for {_TIMEOUT_SECONDS} seconds"
    return getattr(error, "strerror", None) or str(error)


Matrix = tuple[int, int, int, int]  # A stored pixel (x, y) is shown at (a x + c y, b x + d y).


def _display_matrix(frame: av.VideoFrame) -> Matrix:
    stored = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d, *_ = np.frombuffer(bytes(stored), np.int32).tolist() if stored else (1, 0, 0, 0, 1)
    return a, b, c, d


def _lies_sideways(matrix: Matrix) -> bool:
    return abs(matrix[1]) > abs(matrix[0])


def _is_upright(matrix: Matrix) -> bool:
    return not _lies_sideways(matrix) and min(matrix[0], matrix[3]) >= 0


def _upright(pixels: Any, matrix: Matrix) -> Pixels:
    a, b, c, d = matrix
    whole = pixels.view("V3")  # NumPy moves whole pixels much faster than their bytes.
    whole, across, down = (whole.swapaxes(0, 1), c, b) if _lies_sideways(matrix) else (whole, a, d)
    return np.ascontiguousarray(whole[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]).view(np.uint8)
