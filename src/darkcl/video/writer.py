"""Write frames, with their boxes, as a video file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from darkcl.errors import FormatError, UsageError
from darkcl.formats.files import StrPath
from darkcl.video.addresses import WRITABLE_SUFFIXES
from darkcl.video.frames import DecodedFrame
from darkcl.video.source import VideoSource
from darkcl.vision.drawing import Plane, paint
from darkcl.vision.results import Detections

_H264 = "libx264", {"preset": "ultrafast", "qp": "23"}  # A fixed quantizer takes half the time of `crf`.
_MPEG4 = "mpeg4", {"qmin": "3", "qmax": "3"}  # Darknet's codec. Every build of FFmpeg has it.
_VP8 = "libvpx", {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M"}
# Times are rounded to this fraction of a frame. That keeps a varying rate, but removes the jitter of a coarse clock.
_TICKS_IN_A_FRAME = 8
_FINEST_CLOCK = 65535  # MPEG-4's limit, in ticks a second.
_PIXEL_FORMAT = "yuv420p"
_BT709, _BT601 = 1, 6
_READ_AS_BT601 = (2, 5)  # Unspecified, and PAL's name for it.
# From RGB to YUV, by BT.601. In a BT.709 video, a box's colour is slightly off.
_LUMA = Plane(((0.257, 0.504, 0.098, 16),))
_CHROMA = Plane(((-0.148, -0.291, 0.439, 128), (0.439, -0.368, -0.071, 128)), shrink=2)


class _FrameFormat(NamedTuple):
    width: int
    height: int
    pixel_format: str
    colour_space: int
    is_full_range: bool

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "_FrameFormat":
        colours = _BT601 if frame.colorspace in _READ_AS_BT601 else frame.colorspace
        return cls(frame.width, frame.height, frame.format.name, colours, frame.color_range == ColorRange.JPEG)


class VideoWriter:
    """The video has the source's rate and times, and the size of its first frame. The file is playable once closed."""

    def __init__(self, path: StrPath, source: VideoSource) -> None:
        self._path, self._source = path, source
        if (suffix := Path(path).suffix.lower()) not in WRITABLE_SUFFIXES:
            raise UsageError(
                f"cannot write the video {path}: its name must end in one of {' '.join(WRITABLE_SUFFIXES)}"
            )
        codec = {".avi": _MPEG4, ".webm": _VP8}.get(suffix, _H264)
        self._codec = codec if codec[0] in av.codecs_available else _MPEG4
        self._rate = 1 / (1 / source.rate).limit_denominator(_FINEST_CLOCK)
        # An AVI's rate is that of its ticks, so it gets finer ones only where the source's rate is a guess.
        self._ticks = 1 if self._codec is _MPEG4 and not source.timed_by_arrival else _TICKS_IN_A_FRAME
        self._stream: av.VideoStream | None = None
        self._format: _FrameFormat | None = None
        self._converter, self._last_tick = VideoReformatter(), -1
        with self._errors():
            self._container = av.open(f"file:{path}", "w")

    def draw(self, decoded: DecodedFrame, found: Detections | None) -> av.VideoFrame:
        """The frame to pass to `write`. One thread may draw while another writes."""
        target = self._format = self._format or self._format_for(decoded)
        frame = decoded.original
        # The line size is negative in AVIs that are stored bottom up.
        if not frame or _FrameFormat.of(frame) != target or frame.planes[0].line_size < 0:
            with self._errors():
                frame = self._converted(decoded, target)
        # A copy, since the decoder predicts later frames from this one.
        whole = np.empty((target.height * 3 // 2, target.width), np.uint8)
        luma, chroma = whole[: target.height], whole[target.height :].reshape(2, target.height // 2, target.width // 2)
        for part, plane in zip([luma, *chroma], frame.planes, strict=True):
            part[:] = np.ndarray(part.shape, np.uint8, memoryview(plane), strides=(plane.line_size, 1))
        if found:
            canvases = {_LUMA: luma[..., None], _CHROMA: chroma.transpose(1, 2, 0)}
            paint(canvases, replace(found, image_size=(target.width, target.height)))
        frame = av.VideoFrame.from_numpy_buffer(whole, _PIXEL_FORMAT)
        frame.pts = self._last_tick = max(self._last_tick + 1, round((decoded.time or 0) * self._rate * self._ticks))
        return frame

    def write(self, frame: av.VideoFrame) -> None:
        with self._errors():
            stream = self._stream = self._stream or self._start()
            frame.time_base = stream.codec_context.time_base
            self._mux(stream, frame)

    def close(self) -> None:
        with self._errors(), self._container:
            if self._stream:
                self._mux(self._stream, None)

    def _format_for(self, first: DecodedFrame) -> _FrameFormat:
        """The source's format where possible, since converting from RGB takes longer than encoding."""
        height, width = (side + side % 2 for side in first.pixels.shape[:2])  # YUV 4:2:0 needs even sides.
        own = first.original and _FrameFormat.of(first.original)
        # AVI and VP8 cannot say which colours they hold, and players take them for BT.601.
        is_bt709 = own and self._codec is _H264 and own.colour_space == _BT709
        return _FrameFormat(width, height, _PIXEL_FORMAT, _BT709 if is_bt709 else _BT601, False)

    def _converted(self, decoded: DecodedFrame, target: _FrameFormat) -> av.VideoFrame:
        return self._converter.reformat(
            av.VideoFrame.from_numpy_buffer(decoded.pixels, "rgb24"),
            target.width,
            target.height,
            target.pixel_format,
            dst_colorspace=Colorspace.ITU709 if target.colour_space == _BT709 else Colorspace.ITU601,
            dst_color_range="MPEG",
            interpolation="AREA",
        )

    def _start(self) -> av.VideoStream:
        assert self._format
        name, options = self._codec
        stream = self._container.add_stream(name, self._rate, options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt, codec.colorspace, _ = self._format
        codec.thread_type = "AUTO"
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
