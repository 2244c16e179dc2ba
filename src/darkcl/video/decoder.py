"""Decode one opened file, or one connection to a stream or camera."""

import errno
import threading
import time
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

from darkcl.errors import FormatError
from darkcl.threads import Items
from darkcl.video import opening

_MISSING_SECONDS = 0.5  # A whole file may end this much earlier than its header says.
_EAGAIN_WAIT_SECONDS = 0.002
_HIGHEST_LIVE_RATE = 1000  # For a stream whose rate it cannot tell, FFmpeg gives that of its clock, such as 90,000.
_AVFMT_NOTIMESTAMPS = 0x80
_PLAYLISTS = ("hls", "dash", "sdp")  # Their size in bytes is not the video's.


class Decoder:
    """Owns the container. Once `frames` has ended, `failure` and `damaged` tell how it went."""

    def __init__(self, container: InputContainer, name: str, is_local: bool, is_camera: bool) -> None:
        self._container, self.format = container, container.format.name
        stream = container.streams.best("video")
        # The "tty" format plays any text file, as a terminal would show it.
        if not isinstance(stream, av.VideoStream) or not stream.codec_context or self.format == "tty":
            container.close()
            raise FormatError(f"{name} holds no video that can be decoded")
        self._stream, self.size = stream, (stream.codec_context.width, stream.codec_context.height)

        self._has_size = is_local or (not is_camera and self.format not in _PLAYLISTS and (container.size or 0) > 0)
        self.live = is_camera or not (self._has_size or container.duration)
        # A fragmented MP4 is often a live stream. Its duration is then only that of the first fragment.
        is_fragmented = "mp4" in self.format and not stream.frames
        self.has_known_end = self._has_size or not (self.live or is_fragmented)
        # FFmpeg makes up times for formats that store none, such as MJPEG: 25 frames a second.
        is_untimed = bool(container.format.flags & _AVFMT_NOTIMESTAMPS) or self.format.endswith("_pipe")
        self.timed_by_arrival = self.live and is_untimed

        rates = filter(None, map(_fraction, (stream.average_rate, stream.guessed_rate)))
        self.rate = next((rate for rate in rates if not self.live or rate < _HIGHEST_LIVE_RATE), Fraction(25))
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio) or Fraction(1)
        self._declared_seconds = (container.duration or 0) / av.time_base
        if self.format == "avi":  # FFmpeg shortens a cut AVI's duration to match what is left.
            self._declared_seconds = float(stream.frames / self.rate)
        self.length = stream.frames or round(self._declared_seconds * self.rate) or None
        if not self.live:  # Decoding in several threads delays each frame.
            stream.codec_context.thread_type = "AUTO"

        self.failure, self.damaged = "", 0
        self.first_packet: tuple[int | None, bytes] | None = None

    def close(self) -> None:
        self._container.close()

    def frames(self, cancelled: threading.Event) -> Items[tuple[float | None, av.VideoFrame]]:
        """Every frame that can be decoded, with its time in seconds from an arbitrary start."""
        reached = 0.0
        try:
            for packet in self._packets(cancelled):
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream and packet.size:
                    self.first_packet = self.first_packet or (packet.pts, bytes(packet))
                    frames = self._decode(packet)
                    self.damaged += frames is None or packet.is_corrupt
                    yield from frames or []
        except av.FFmpegError as error:
            # EIO is also how FFmpeg reports the normal end of an HTTP response that has no stated length.
            if error.errno != errno.EIO or self._has_size:
                self.failure = opening.reason_for(error)
        yield from self._decode(None) or []
        if self.has_known_end and self._declared_seconds - reached > max(_MISSING_SECONDS, 3 / float(self.rate)):
            self.failure = self.failure or f"it is cut short at {reached:.1f} of {self._declared_seconds:.1f} seconds"

    def _packets(self, cancelled: threading.Event) -> Items[Any]:
        """macOS cameras answer EAGAIN until the next frame is ready. That ends PyAV's iterator, but not the stream."""
        latest = time.monotonic()
        while not cancelled.is_set():
            try:
                for packet in self._container.demux():
                    if cancelled.is_set():
                        break
                    yield packet
                    latest = time.monotonic()
                return
            except av.error.BlockingIOError:
                if time.monotonic() - latest > opening.TIMEOUT_SECONDS:
                    raise
                cancelled.wait(_EAGAIN_WAIT_SECONDS)

    def _decode(self, packet: Any) -> list[tuple[float | None, av.VideoFrame]] | None:
        """None if the packet is damaged. Given None, the decoder returns the frames that it still holds."""
        arrival = time.perf_counter()
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            return None
        return [(arrival if self.timed_by_arrival else self._timestamp(frame), frame) for frame in frames]

    def _timestamp(self, frame: av.VideoFrame) -> float | None:
        # AVI stores no presentation times, and FFmpeg's guesses come out of order.
        ticks = frame.dts if self.format == "avi" else frame.pts
        return None if ticks is None or not self._stream.time_base else float(ticks * self._stream.time_base)


def _fraction(ratio: Any) -> Fraction | None:
    """PyAV 19 has a type of its own, with less arithmetic."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio.denominator else None
