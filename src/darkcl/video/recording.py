"""Write pictures as a video file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.video.reformatter import Colorspace, VideoReformatter

from darkcl.errors import FormatError, UsageError
from darkcl.video.source import Source
from darkcl.vision.images import Pixels

_H264 = "libx264", {"preset": "ultrafast", "qp": "23"}  # A fixed quantizer takes half the time of `crf`.
_MPEG4 = "mpeg4", {"qmin": "3", "qmax": "3"}  # Darknet's own, and in every build of FFmpeg.
_CODECS = {
    **dict.fromkeys([".mp4", ".m4v", ".mov", ".mkv"], _H264),
    ".avi": _MPEG4,
    ".webm": ("libvpx", {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M"}),
}
_TICKS_IN_A_FRAME = 8  # Fine enough to keep a varying rate, and coarse enough to undo a rounded clock.
_FINEST_CLOCK = 65535  # MPEG-4's limit, in ticks a second.
_BT601 = 6  # Not BT.709, since AVI and VP8 cannot say which colours they hold.


class Recording:
    """Has the source's rate and times, and the size of the first picture. The file is playable once closed."""

    def __init__(self, path: str, source: Source) -> None:
        self._path, self._source = path, source
        if (suffix := Path(path).suffix.lower()) not in _CODECS:
            raise UsageError(f"cannot write the video {path}: its name must end in one of {' '.join(_CODECS)}")
        self._codec = _CODECS[suffix] if _CODECS[suffix][0] in av.codecs_available else _MPEG4
        self._rate = 1 / (1 / source.rate).limit_denominator(_FINEST_CLOCK)
        self._ticks = 1 if self._codec is _MPEG4 else _TICKS_IN_A_FRAME
        self._stream: av.VideoStream | None = None
        self._converter, self._last_tick = VideoReformatter(), -1
        with self._errors():
            self._container = av.open(f"file:{path}", "w")

    def write(self, time: float, pixels: Pixels) -> None:
        with self._errors():
            stream = self._stream = self._stream or self._start(pixels)
            codec = stream.codec_context
            frame = self._converter.reformat(
                av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range="MPEG",
                interpolation="AREA",
            )
            frame.pts = self._last_tick = max(self._last_tick + 1, round(time * self._rate * self._ticks))
            frame.time_base = codec.time_base
            self._mux(stream, frame)

    def close(self) -> None:
        with self._errors(), self._container:
            if self._stream:
                self._mux(self._stream, None)

    def _start(self, pixels: Pixels) -> av.VideoStream:
        name, options = self._codec
        stream = self._container.add_stream(name, self._rate, options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        # Colour is kept for pairs of pixels.
        codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
        codec.pix_fmt, codec.thread_type = "yuv420p", "AUTO"
        codec.colorspace = _BT601
        codec.time_base = 1 / (self._rate * self._ticks)
        codec.sample_aspect_ratio = self._source.pixel_aspect
        self._container.start_encoding()
        return stream

    def _mux(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = max(1, round(1 / (self._rate * packet.time_base)))
            self._container.mux(packet)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise FormatError(f"cannot write the video {self._path}: {error.strerror}") from None
