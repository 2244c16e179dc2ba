"""A video file, camera or stream as upright RGB pictures. A camera or stream that drops is reconnected."""

import itertools
import logging
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from darkcl.errors import DarkclWarning, FormatError
from darkcl.formats.files import StrPath
from darkcl.threads import Items
from darkcl.video.addresses import camera_number, display_name, is_local
from darkcl.video.decoder import Decoder
from darkcl.video.frames import DecodedFrame
from darkcl.video.opening import opener_for, reason_for
from darkcl.vision.images import Pixels

_log = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 8  # The wait before a reconnection doubles after each failure.
_GIVE_UP_SECONDS = 300  # A camera can take minutes to reboot.

_TimedFrames = Iterator[tuple[float | None, av.VideoFrame]]


class VideoSource:
    """`address` is a path, a URL or a camera's number. It is opened at once, and `frames` can be read once."""

    def __init__(self, address: StrPath | int) -> None:
        self.name = display_name(address)
        self._is_camera = camera_number(address) is not None
        self._is_local = is_local(address)
        self._cancelled = threading.Event()
        try:
            self._open = opener_for(address)
            self._decoder = decoder = self._connect()
        except (av.FFmpegError, ValueError) as error:
            raise FormatError(f"cannot open the video {self.name}: {reason_for(error)}") from None
        self.live, self.timed_by_arrival = decoder.live, decoder.timed_by_arrival
        self.rate, self.length, self.pixel_aspect = decoder.rate, decoder.length, decoder.pixel_aspect
        # A file with no stated length or duration looks like a live stream, until a reconnection gets its start again.
        self._may_be_file = str(address).startswith("http") and decoder.format != "mpjpeg"

    def cancel(self) -> None:
        """Makes `frames` end soon. Any thread may call it."""
        self._cancelled.set()

    def frames(self) -> Items[DecodedFrame]:
        """Times start at 0 and always rise. An error comes after all that can be decoded. The source is then closed."""
        converter, matrix = VideoReformatter(), None
        count, step, seconds, last_arrival = 0, 1 / float(self.rate), 0.0, 0.0
        frames: _TimedFrames | None = self._decoder.frames(self._cancelled)
        try:
            while frames is not None:
                offset = None  # From the connection's clock to `seconds`.
                for position, (clock, frame) in enumerate(frames):
                    if matrix is None:
                        matrix = _display_matrix(frame)
                        self.pixel_aspect **= -1 if _lies_sideways(matrix) else 1
                    if offset is not None and clock is not None and clock + offset > seconds:
                        seconds = clock + offset
                    else:  # The clock is new, or missing, or has jumped back as it does in joined recordings.
                        if count:
                            seconds += step if position else max(step, time.monotonic() - last_arrival)
                        offset = offset if clock is None else seconds - clock
                    count, last_arrival = count + 1, time.monotonic()
                    pixels = _upright(converter.reformat(frame, format="rgb24").to_ndarray(), matrix)
                    yield DecodedFrame(seconds, pixels, frame if _is_upright(matrix) else None)
                frames = self._after_end(count)
        finally:
            self._decoder.close()

    def _connect(self) -> Decoder:
        return Decoder(self._open(), self.name, self._is_local, self._is_camera)

    def _after_end(self, count: int) -> _TimedFrames | None:
        """The frames of a new connection, or None if the video is over. Raises if it ended too soon."""
        failure, damaged = self._decoder.failure, self._decoder.damaged
        if self._cancelled.is_set():
            return None
        if count and (self.live or not self._decoder.has_known_end):
            return self._reconnect(count)
        if failure or not count:
            raise FormatError(f"{self.name} ends after {count} frames: {failure or 'none can be decoded'}")
        if damaged:
            message = f"{self.name} is damaged or cut short: {damaged} of its frames could not be read whole"
            warnings.warn(message, DarkclWarning, stacklevel=1)
        return None

    def _reconnect(self, count: int) -> _TimedFrames | None:
        """A connection counts only once it has given a frame. None if the video turns out to be over."""
        lost, start = self._decoder, time.monotonic()
        reason = lost.failure or "the connection was closed"
        # What may be a file is asked again at once and in silence, since it has probably just ended.
        wait = 0 if self._may_be_file and not lost.failure else _FIRST_WAIT_SECONDS
        while time.monotonic() - start < _GIVE_UP_SECONDS:
            self._decoder.close()
            if wait:
                _log.warning("lost %s: %s. Reconnecting in %g s", self.name, reason, wait)
            if self._cancelled.wait(wait):
                return None
            wait = min(2 * wait or _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
            try:
                self._decoder = decoder = self._connect()
            except (av.FFmpegError, FormatError) as error:
                reason = reason_for(error)
                continue
            if self._is_camera and decoder.size != lost.size:
                # When a camera is unplugged, its number can pass to another device. On macOS, that may be the screen.
                reason = "another device has taken its number"
                continue
            frames: _TimedFrames = decoder.frames(self._cancelled)
            first = next(frames, None)
            if first and decoder.format == "hls" and decoder.has_known_end:  # The broadcast is now a recording.
                return None
            is_replay = self._may_be_file and decoder.first_packet == lost.first_packet
            if is_replay:  # It is a file. If it gives the same frames again and no more, it was whole.
                last_seen = first if count == 1 else next(itertools.islice(frames, count - 2, None), None)
                first = next(frames, None)
                if last_seen and not first and not decoder.failure:
                    return None
            if not first:
                reason = decoder.failure or "it sent no new frame"
                continue
            self._may_be_file = is_replay
            _log.warning("reconnected to %s after losing it for %.1f s", self.name, time.monotonic() - start)
            return itertools.chain([first], frames)
        gave_up = f"gave up reconnecting after {time.monotonic() - start:.0f} s"
        raise FormatError(f"lost {self.name} after {count} frames, and {gave_up}: {reason}")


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
