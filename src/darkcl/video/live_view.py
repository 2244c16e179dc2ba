"""The live view: a page, an MJPEG stream and Darknet's endless JSON array, over HTTP.

Publishing only stores the newest results, so it never waits. Each viewer has a thread that encodes and sends them.
"""

import io
import ipaddress
import socket
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from PIL import Image

from darkcl.errors import UsageError
from darkcl.vision.drawing import painted
from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections

T = TypeVar("T")

_JSON_BACKLOG = 256  # Frames that a reader may fall behind before it misses some.
_CLOSE_WAIT_SECONDS = 1  # How long viewers get to receive the last frame.


class _Broadcast(Generic[T]):
    def __init__(self, backlog: int) -> None:
        self._recent: deque[T] = deque(maxlen=backlog)
        self._changed = threading.Condition()
        self._count, self._subscribers, self._ended = 0, 0, False

    def publish(self, item: T) -> None:
        with self._changed:
            self._recent.append(item)
            self._count += 1
            self._changed.notify_all()

    @contextmanager
    def subscribe(self) -> Iterator[Iterator[T]]:
        """Items from the newest on. A subscriber that falls further behind than the backlog skips some."""
        with self._changed:
            self._subscribers += 1
        try:
            yield self._items_from(max(0, self._count - 1))
        finally:
            with self._changed:
                self._subscribers -= 1
                self._changed.notify_all()

    def _items_from(self, position: int) -> Iterator[T]:
        while True:
            with self._changed:
                while self._count == position:
                    if self._ended:
                        return
                    self._changed.wait()
                behind = min(self._count - position, len(self._recent))
                item, position = self._recent[-behind], self._count - behind + 1
            yield item

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._subscribers, _CLOSE_WAIT_SECONDS)


class _Jpeg:
    """Drawn and encoded once, by the first viewer that wants it."""

    def __init__(self, pixels: Pixels, found: Detections | None) -> None:
        self._pixels, self._found, self._data, self._lock = pixels, found, io.BytesIO(), threading.Lock()

    def data(self) -> bytes:
        with self._lock:
            if not self._data.tell():
                picture = painted(self._pixels, self._found) if self._found else self._pixels
                Image.fromarray(picture).save(self._data, "JPEG", quality=75)
            return self._data.getvalue()


class LiveView(ExitStack):
    """Listens from when it is made until it is closed. A port of 0 is any free one."""

    def __init__(self, host: str, mjpeg_port: int | None, json_port: int | None) -> None:
        super().__init__()
        self.pictures, self.objects = _Broadcast[_Jpeg](1), _Broadcast[str](_JSON_BACKLOG)
        with ExitStack() as undo:
            self.page_url = None if mjpeg_port is None else self._listen(host, mjpeg_port, _PageHandler, undo)
            self.json_url = None if json_port is None else self._listen(host, json_port, _JsonHandler, undo)
            self.push(undo.pop_all())
        self.callback(self.pictures.end)
        self.callback(self.objects.end)

    def publish(self, pixels: Pixels, frame_json: str, found: Detections | None = None) -> None:
        """The boxes of `found` are drawn on the picture."""
        self.pictures.publish(_Jpeg(pixels, found))
        self.objects.publish(frame_json)

    def _listen(self, host: str, port: int, handler: type["_Handler"], undo: ExitStack) -> str:
        try:
            server = undo.enter_context(_Server(host, port, handler, self))
        except (OSError, TypeError) as error:
            raise UsageError(f"cannot listen on port {port} of {host}: {getattr(error, 'strerror', error)}") from None
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        undo.callback(server.shutdown)
        return f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}/"


class _Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # On Windows, it would allow a port that is in use.

    def __init__(self, host: str, port: int, handler: type["_Handler"], view: LiveView) -> None:
        self.address_family, self.view = socket.AF_INET6 if ":" in host else socket.AF_INET, view
        super().__init__((host, port), handler)
        self.is_loopback = _is_loopback(str(self.server_address[0]))


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30  # A viewer that takes nothing for this long is dropped.

    def handle(self) -> None:
        with suppress(OSError, ValueError):  # The viewer has gone, or sent a malformed Host header.
            super().handle()

    def do_GET(self) -> None:
        # Stops DNS rebinding, by which any web page could point its own name at this computer and watch.
        host = urlsplit("//" + self.headers.get("Host", "localhost")).hostname
        if self.server.is_loopback and not _is_loopback(host or ""):
            self.send_error(HTTPStatus.FORBIDDEN, "Ask for localhost, or start the demo with -host")
        else:
            self.answer(self.path.partition("?")[0])

    def answer(self, path: str) -> None:
        raise NotImplementedError

    def begin(self, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _JsonHandler(_Handler):
    def answer(self, path: str) -> None:
        with self.server.view.objects.subscribe() as frames:
            self.begin("application/json")
            self.wfile.write(b"[\n")
            for count, frame in enumerate(frames):
                self.wfile.write((", \n" * (count > 0) + frame).encode())
            self.wfile.write(b"\n]\n")


class _PageHandler(_Handler):
    def answer(self, path: str) -> None:
        """A browser's window gets the page. A player or an <img> gets the stream at any address, as from Darknet."""
        if path == "/events":
            self._send_events()
        elif path == "/index.html" or (path == "/" and "text/html" in self.headers.get("Accept", "")):
            self.begin("text/html; charset=utf-8")
            self.wfile.write(files(__package__).joinpath("page.html").read_bytes())
        else:
            self._send_pictures()

    def _send_events(self) -> None:
        with self.server.view.objects.subscribe() as frames:
            self.begin("text/event-stream")
            for frame in frames:
                self.wfile.write(b"data: %s\n\n" % frame.replace("\n", "").encode())
            self.wfile.write(b"event: end\ndata:\n\n")

    def _send_pictures(self) -> None:
        with self.server.view.pictures.subscribe() as pictures:
            self.begin("multipart/x-mixed-replace; boundary=mjpegstream")
            self.wfile.write(b"--mjpegstream\r\n")
            for picture in pictures:
                data = picture.data()
                # A browser shows a picture once it has seen the boundary after it.
                part = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n--mjpegstream\r\n"
                self.wfile.write(part % (len(data), data))
