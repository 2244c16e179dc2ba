"""Small videos whose frames say which they are, and how to read them back."""

from fractions import Fraction

import av
import numpy as np


def numbered_picture(index, width=64, height=48):
    """Its number is in binary down its right half. Its top left corner is red."""
    pixels = np.full((height, width, 3), 128, np.uint8)
    pixels[:48, width // 2 :] = np.unpackbits(np.uint8(index % 256)).repeat(6)[:, None, None] * 200 + 20
    pixels[:16, :16] = 220, 30, 30
    return pixels


def number_of(pixels):
    return np.packbits(pixels[3:48:6, -8, 1] > 120).item()


def write_video(path, count=12, rate=25, size=(64, 48), times=None, turn=None, codec="libx264", **options):
    """`times` are in milliseconds. `turn` is (degrees anticlockwise, whether it is then mirrored)."""
    with av.open(f"file:{path}", "w", options=options) as container:
        quality = {"qmax": "2", "qmin": "1"} | ({} if codec == "mpeg4" else {"crf": "8"})
        stream = container.add_stream(codec, rate, {"g": "10", **quality})
        stream.codec_context.width, stream.codec_context.height = size
        stream.codec_context.pix_fmt = "yuv444p" if size[0] % 2 else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        if turn:
            stream.set_display_rotation(*turn)
        for index in range(len(times) if times else count):
            frame = av.VideoFrame.from_ndarray(numbered_picture(index, *size))
            frame.pts, frame.time_base = times[index] if times else index, stream.codec_context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video(path):
    """Its rate, and its frames' times and pictures."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
        pictures = [frame.to_ndarray(format="rgb24") for frame in frames]
        return container.streams.video[0].average_rate, [frame.time - frames[0].time for frame in frames], pictures
