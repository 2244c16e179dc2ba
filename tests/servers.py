"""Run `darkcl.serve` in a thread, on loopback."""

import http.client
import io
import json
import re
import socket
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest
from PIL import Image

from darkcl.inference.executor import start_batch
from darkcl.serving.server import serve


@dataclass
class Server:
    url: str
    endpoint: str | None
    stop: threading.Event
    ended: Future

    @property
    def address(self):
        return "127.0.0.1", urlsplit(self.url).port

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(self.address) == 0

    def request(self, method, path, body=None, **headers):
        """The status, and the JSON or text."""
        with closing(http.client.HTTPConnection(*self.address, timeout=120)) as connection:
            connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
            answer = connection.getresponse()
            is_json = "json" in answer.headers["content-type"]
            return answer.status, json.load(answer) if is_json else answer.read().decode()

    def post_form(self, path, image=None, **fields):
        parts = [(f'name="{name}"', str(value).encode()) for name, value in fields.items()]
        parts += [] if image is None else [('name="image"; filename="image"', image)]
        body = b"".join(
            f"--x-x\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + data + b"\r\n" for head, data in parts
        )
        return self.request("POST", path, body + b"--x-x--\r\n", content_type="multipart/form-data; boundary=x-x")


@contextmanager
def serving(models, **options):
    ready, stop = Future(), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(
            serve, models, port=0, on_ready=lambda *both: ready.set_result(both), stop=stop, **options
        )
        ended.add_done_callback(lambda _: ready.done() or ready.set_exception(ended.exception()))
        try:
            yield Server(*ready.result(), stop, ended)
        finally:
            expected = ended.done()
            stop.set()
        if not expected:
            ended.result()


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@contextmanager
def paused(monkeypatch):
    """The scheduler takes one batch, and then waits until the block ends. It gives the size of each that runs."""
    go, sizes = threading.Event(), []

    def start_later(job, batch, overlap):
        sizes.append(len(batch))
        go.wait()
        return start_batch(job, batch, overlap)

    monkeypatch.setattr("darkcl.serving.scheduler.start_batch", start_later)
    try:
        yield sizes
    finally:
        go.set()


def waiting(server):
    return float(re.search(r"^darkcl_waiting_requests (.*)", server.request("GET", "/metrics")[1], re.MULTILINE)[1])


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()
