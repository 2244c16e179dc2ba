"""The servers behind -mjpeg_port and -json_port, and the page in a real browser."""

import io
import json
import re
import socket
import subprocess
import sys
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from browser import browser, needs_browser, once
from PIL import Image
from support import random_picture
from videos import number_of, numbered_picture, write_video

import darkcl
from darkcl.video.live_view import LiveView
from darkcl.video.source import VideoSource

fetch = build_opener(ProxyHandler({})).open


@pytest.fixture
def view():
    with LiveView("127.0.0.1", 0, 0) as view:
        yield view


def test_the_json_port_gives_one_array(view):
    with fetch(view.json_url) as answer:
        for index in range(20):
            view.publish(numbered_picture(index), json.dumps({"frame_id": index}))
        view.close()
        assert json.load(answer) == [{"frame_id": index} for index in range(20)]


def test_a_player_gets_the_stream_at_the_pages_address(view):
    with fetch(view.page_url) as answer:
        assert answer.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=mjpegstream"
        for index in range(5):
            view.publish(numbered_picture(index), "{}")
        view.close()
        last = answer.read().split(b"--mjpegstream\r\n")[-2]
    assert number_of(np.asarray(Image.open(io.BytesIO(last.partition(b"\r\n\r\n")[2])))) == 4


def test_slow_and_vanished_viewers_hold_nobody_up(view, capsys):
    noise, padding = random_picture(640, 480), " " * 100_000
    with (
        fetch(view.page_url),
        fetch(view.json_url),
        socket.create_connection(("127.0.0.1", urlsplit(view.page_url).port)),
    ):
        fetch(view.page_url).close()
        fetch(view.json_url).close()
        with fetch(view.page_url + "events") as attentive:
            for index in range(400):  # Far more than the sockets' buffers hold.
                view.publish(noise, f"{index}{padding}")
                assert attentive.readline().split() == [b"data:", b"%d" % index]
                attentive.readline()
    assert capsys.readouterr().err == ""


def test_only_this_computers_names_are_answered(view):
    with pytest.raises(HTTPError, match="403"):
        fetch(Request(view.json_url, headers={"Host": "elsewhere.invalid"}))


def test_a_port_in_use_is_named(view):
    port = urlsplit(view.page_url).port
    with pytest.raises(darkcl.UsageError, match=f"cannot listen on port {port}"):
        LiveView("127.0.0.1", 0, port)


@needs_browser
def test_the_page_shows_the_video_and_names_stay_text(detector, tmp_path):
    names = ["<img src=x onerror=document.title=1>", "</td><script>document.title=2</script>", '&amp; "größe" \\n']
    (tmp_path / "obj.names").write_text("\n".join(names), encoding="utf-8")
    (tmp_path / "obj.data").write_text("names = obj.names\n")
    video = write_video(tmp_path / "in.mp4", 1)
    first = next(VideoSource(video).frames()).pixels
    expected = darkcl.load(*detector, names).detect(first, 0.4).names[:50]
    flags = ["-benchmark", "-time_limit_sec", "300", "-mjpeg_port", "0", "-thresh", "0.4"]
    command = [sys.executable, "-m", "darkcl", "detector", "demo", "obj.data", *detector, video, *flags]
    with (
        browser(tmp_path / "profile") as send,
        subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo,
    ):  # Nobody reads the demo's output, so it soon pauses and leaves the processor to the browser.
        try:
            url = next(line.split()[-1] for line in demo.stderr if line.startswith("Live view: "))
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", url)
            send("Page.navigate", url=url)
            ready = "document.querySelector('td') && document.images[0].naturalWidth"
            cells = "[...document.querySelectorAll('td:first-child')].map(cell => cell.textContent)"
            assert once(send, ready, cells) == expected
            assert set(expected) == set(names)
            facts = "[document.title, document.images.length, document.scripts.length, document.images[0].naturalWidth]"
            assert once(send, ready, facts) == ["darkcl live view", 1, 1, 64]
        finally:
            demo.terminate()
            demo.communicate()
        assert once(send, "/ended/.test(summary.textContent)", "summary.textContent") == "The video has ended"
