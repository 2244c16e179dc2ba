"""Small videos whose frames say which they are, how to read them back, and servers that send them."""

import io
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import chain, repeat

import av
import numpy as np
from PIL import Image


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


@contextmanager
def served(*answers):
    """The address of an HTTP server. Each function writes one request's answer, and the last writes all later ones."""
    answers = chain(answers, repeat(answers[-1]))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                next(answers)(self)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/video"
        finally:
            server.shutdown()


def mjpeg(numbers, pause=0, then=lambda: None):
    """An MJPEG camera's answer, for `served`."""

    def send(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        handler.end_headers()
        for number in numbers:
            # The comment makes a frame longer than what FFmpeg reads to recognise the format, as real frames are.
            Image.fromarray(numbered_picture(number)).save(jpeg := io.BytesIO(), "JPEG", quality=95, comment=" " * 2048)
            part = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
            handler.wfile.write(part % (jpeg.tell(), jpeg.getvalue()))
            time.sleep(pause)
        then()

    return send


def unavailable(handler):
    handler.send_error(503)
