"""Streams and cameras: servers on loopback, and stand-ins for other systems' devices."""

import errno
import io
import json
import re
import socket
import struct
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from socketserver import StreamRequestHandler, TCPServer
from types import SimpleNamespace

import av
import numpy as np
import pytest
from videos import mjpeg, number_of, numbered_picture, read_video, served, unavailable, write_video

import darkcl
from darkcl.video.source import VideoSource


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("darkcl.video.source._FIRST_WAIT_SECONDS", 0.05)
    monkeypatch.setattr("darkcl.video.source._GIVE_UP_SECONDS", 1.2)


def first_frames(address, count):
    with closing(VideoSource(address).frames()) as frames:
        return list(islice(frames, count))


def numbers_of(frames):
    return [number_of(frame.pixels) for frame in frames]


def body(data, ending, share=1):
    """An answer that sends `share` of the data. Its end is marked by a "length", by "chunks" or by "closing"."""

    def send(handler):
        handler.send_response(200)
        sent = data[: int(len(data) * share)]
        if ending == "length":
            handler.send_header("Content-Length", str(len(data)))
        elif ending == "chunks":
            handler.send_header("Transfer-Encoding", "chunked")
            sent = b"%x\r\n%s\r\n" % (len(sent), sent) + b"0\r\n\r\n" * (share == 1)
        handler.end_headers()
        handler.wfile.write(sent)

    return send


@pytest.mark.parametrize("written", ["out.mp4", "out.avi"])
def test_a_dropped_stream_is_reconnected_and_giving_up_is_an_error(demo, written, capsys):
    answers = mjpeg(range(5), 0.03), unavailable, unavailable, mjpeg(range(5, 10), 0.03), unavailable
    with served(*answers) as url:
        flags = ["-out_filename", written, "-json_file_output", "out.json", "-dontdraw_bbox"]
        assert demo(url.replace("//", "//me:secret@"), *flags) == 1
    said = capsys.readouterr().err
    assert re.findall(r"Reconnecting in ([\d.]+) s", said)[:4] == ["0.05", "0.1", "0.2", "0.05"]
    assert f"reconnected to {url}" in said
    assert f"error: lost {url} after 10 frames, and gave up" in said
    assert "secret" not in said
    _, times, pictures = read_video(written)
    numbers = list(map(number_of, pictures))
    assert [frame["frame_id"] - 1 for frame in json.loads(Path("out.json").read_text())] == numbers
    assert numbers[-1] == 9
    assert times == sorted(set(times))


def test_in_python_times_include_the_gap_and_giving_up_raises(detector):
    with served(mjpeg(range(3)), unavailable, unavailable, mjpeg(range(3, 6)), unavailable) as url:
        frames = first_frames(url, 6)
    assert numbers_of(frames) == list(range(6))
    assert frames[3].time - frames[2].time >= 0.05 + 0.1 + 0.2
    with served(mjpeg(range(3)), unavailable) as url, pytest.raises(darkcl.FormatError, match="gave up"):
        list(darkcl.detect_video(darkcl.load(*detector), url))


def test_a_server_that_answers_but_sends_no_frame_is_given_up_on():
    with served(mjpeg(range(3)), mjpeg([])) as url, pytest.raises(darkcl.FormatError, match="gave up"):
        first_frames(url, 4)


def test_leaving_the_loop_ends_the_wait_to_reconnect(detector, monkeypatch, caplog):
    monkeypatch.setattr("darkcl.video.source._FIRST_WAIT_SECONDS", 100)
    with served(mjpeg(range(3))) as url:
        net, before = darkcl.load(*detector), set(threading.enumerate())
        with closing(darkcl.detect_video(net, url)) as frames:
            next(frames)
            while "Reconnecting" not in caplog.text:
                time.sleep(0.01)
        assert not [each for each in set(threading.enumerate()) - before if "fill" in each.name]


def test_the_time_limit_ends_a_stream_that_has_stalled(demo):
    over = threading.Event()
    with served(mjpeg(range(20), then=over.wait)) as url:
        code = demo(url, "-time_limit_sec", "0.5", "-json_file_output", "out.json")
        over.set()
    assert code == 0
    assert isinstance(json.loads(Path("out.json").read_text()), list)


def test_a_live_source_drops_old_frames(detector, caplog):
    with served(mjpeg(range(50)), unavailable) as url:
        frames = darkcl.detect_video(darkcl.load(*detector), url, 0.9)
        got = [next(frames)]
        while "Reconnecting" not in caplog.text:  # The caller is busy until all the frames have arrived.
            time.sleep(0.01)
        with pytest.raises(darkcl.FormatError):
            got.extend(frames)
    assert got[-1].index == 49
    assert len(got) <= 4
    assert numbers_of(got) == [frame.index for frame in got]


def test_mjpeg_frames_are_timed_by_their_arrival():
    arrivals, times = [], []
    with served(mjpeg(range(5), pause=0.2)) as url, closing(VideoSource(url).frames()) as frames:
        for frame in islice(frames, 5):
            arrivals.append(time.perf_counter())
            times.append(frame.time)
    assert times[0] == 0
    np.testing.assert_allclose(np.diff(times), np.diff(arrivals), atol=0.1)
    assert times[-1] > 2 * 4 / 25


FILES = [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.ts", {}), ("a.h264", {})]
FRAGMENTED = ("a.mp4", {"movflags": "frag_keyframe+empty_moov"})


@pytest.mark.parametrize("ending", ["length", "chunks", "closing"])
@pytest.mark.parametrize(("name", "options"), [*FILES, FRAGMENTED])
def test_a_whole_file_on_a_server_ends_normally(tmp_path, name, options, ending, caplog):
    with served(body(write_video(tmp_path / name, 60, **options).read_bytes(), ending)) as url:
        source = VideoSource(url)
        assert numbers_of(islice(source.frames(), 61)) == list(range(60))
    assert source.live == (ending != "length" and name in ("a.ts", "a.h264"))
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "options", "ending"),
    [(*file, "length") for file in [*FILES, FRAGMENTED]]
    + [(*file, ending) for file in FILES[:2] for ending in ("chunks", "closing")],
)
def test_a_file_that_a_server_cuts_short_is_an_error(tmp_path, name, options, ending):
    data = write_video(tmp_path / name, 200, **options).read_bytes()
    with served(body(data, ending, 0.7)) as url, pytest.raises(darkcl.FormatError, match=r"ends after 1\d\d frames"):
        first_frames(url, 201)


def test_a_file_of_unknown_length_is_resumed_where_it_was_cut(tmp_path, caplog):
    data = write_video(tmp_path / "a.ts", 200).read_bytes()
    with served(body(data, "closing", 0.7), body(data, "closing", 0.5), body(data, "closing")) as url:
        numbers = numbers_of(first_frames(url, 201))
    assert (len(numbers), numbers[:100], numbers[150:]) == (200, list(range(100)), list(range(150, 200)))
    assert "reconnected" in caplog.text


@pytest.mark.parametrize(("name", "options"), [("a.ts", {}), FRAGMENTED])
def test_other_live_formats_are_reconnected_too(tmp_path, name, options, caplog):
    parts = [write_video(tmp_path / name, 30, size=size, **options).read_bytes() for size in [(64, 48), (96, 48)]]
    with served(*(body(part, "closing") for part in parts)) as url:
        frames = first_frames(url, 60)
    assert numbers_of(frames) == 2 * list(range(30))
    assert (np.diff([frame.time for frame in frames]) > 0.039).all()
    assert "reconnected" in caplog.text


def test_an_hls_broadcast_is_live_and_ends_normally(tmp_path):
    segment, requests = write_video(tmp_path / "a.ts", 30).read_bytes(), []

    def send(handler):
        requests.append(handler.path)
        playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.2,\na.ts\n" + b"#EXT-X-ENDLIST\n" * (len(requests) > 1)
        body(segment if handler.path.endswith(".ts") else playlist, "length")(handler)

    with served(send) as url:
        source = VideoSource(f"{url}.m3u8")
        assert source.live
        assert numbers_of(islice(source.frames(), 31)) == list(range(30))


def test_a_refusal_does_not_show_the_password():
    with served(lambda handler: handler.send_error(404)) as url, pytest.raises(darkcl.FormatError) as refusal:
        VideoSource(url.replace("//", "//me:secret@") + "?password=secret")
    assert url in str(refusal.value)
    assert "secret" not in str(refusal.value)


def rtp_packets(count):
    """MPEG-TS in RTP, which needs no details in the session's description."""
    with av.open(data := io.BytesIO(), "w", "mpegts") as container:
        stream = container.add_stream("mpeg2video", 25, {"qmax": "2"}, width=64, height=48)
        for index in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(numbered_picture(index))))
        container.mux(stream.encode())
    for number, start in enumerate(range(0, data.tell(), 1316)):
        yield struct.pack("!BBHII", 0x80, 33, number, number * 3600, 1) + data.getvalue()[start : start + 1316]


@contextmanager
def rtsp_camera(tcp_status):
    """Its address, and the transports that it is asked for. It answers a request for TCP with `tcp_status`."""
    asked = []

    class Handler(StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n")).decode():
                    if request.startswith("SETUP"):
                        self.transport = re.search(r"Transport: (.*)", request)[1]
                        asked.append("tcp" if "TCP" in self.transport else "udp")
                    self.answer(request)
                    if request.startswith("PLAY"):
                        return self.play()

        def answer(self, request):
            status, headers, text = 200, re.search(r"CSeq: \d+", request)[0] + "\r\n", ""
            if request.startswith("DESCRIBE"):
                text = "v=0\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
            elif request.startswith("SETUP"):
                status = tcp_status if asked[-1] == "tcp" else 200
                headers += f"Session: 1\r\nTransport: {self.transport}\r\n" * (status == 200)
            self.wfile.write(f"RTSP/1.0 {status} -\r\n{headers}Content-Length: {len(text)}\r\n\r\n{text}".encode())

        def play(self):
            port = re.search(r"client_port=(\d+)", self.transport)
            with socket.socket(type=socket.SOCK_DGRAM) as udp:
                for packet in rtp_packets(200):
                    if port:
                        udp.sendto(packet, ("127.0.0.1", int(port[1])))
                        time.sleep(0.001)
                    else:
                        self.wfile.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
            if port:
                self.rfile.readline()

    with TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"rtsp://127.0.0.1:{server.server_address[1]}/live", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(("status", "transports"), [(200, ["tcp"]), (461, ["tcp", "udp"]), (400, ["tcp", "udp"])])
def test_rtsp_prefers_tcp_and_falls_back_to_udp(status, transports):
    with rtsp_camera(status) as (url, asked):
        assert numbers_of(first_frames(url, 10)) == list(range(10))
    assert asked == transports


def test_rtsp_is_reconnected():
    with rtsp_camera(200) as (url, asked):
        frames = first_frames(url, 250)
    assert (len(frames), asked) == (250, ["tcp", "tcp"])
    assert (np.diff([frame.time for frame in frames]) > 0).all()


class FakeCamera:
    """A file's container, which answers EAGAIN twice before each packet, as AVFoundation does between frames."""

    def __init__(self, container):
        self.container, self.packets, self.calls = container, container.demux(), 0

    def __getattr__(self, name):
        return getattr(self.container, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def demux(self):
        self.calls += 1
        if self.calls % 2 == 0:
            if (packet := next(self.packets, None)) is None:
                return
            yield packet
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


@pytest.fixture
def cameras(tmp_path, monkeypatch):
    """Each `av.open` gets the next of `files`. Its address and format are added to `opened`."""
    files = [write_video(tmp_path / f"{width}.mkv", 5, size=(width, 48)) for width in (64, 96)]
    cameras, real_open = SimpleNamespace(files=files, opened=[]), av.open

    def fake_open(address, mode, device_format, options):
        cameras.opened.append((address, device_format))
        return FakeCamera(real_open(files.pop(0) if files else tmp_path / "unplugged"))

    monkeypatch.setattr(av, "open", fake_open)
    # Windows opens a camera by the name that it lists.
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: [av.DeviceInfo("a", "Webcam", False, ["video"])])
    return cameras


def test_eagain_from_a_macos_camera_is_retried(cameras, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert numbers_of(first_frames(1, 5)) == list(range(5))
    assert cameras.opened == [("1", "avfoundation")]


def test_a_camera_that_only_answers_eagain_is_an_error(cameras, monkeypatch):
    monkeypatch.setattr("darkcl.video.opening.TIMEOUT_SECONDS", -1)
    with pytest.raises(darkcl.FormatError, match="nothing came"):
        first_frames(0, 1)


def test_an_unplugged_camera_is_awaited_and_no_other_device_takes_its_place(cameras, caplog):
    cameras.files.append(cameras.files[0])
    frames = first_frames(0, 10)
    assert [frame.pixels.shape for frame in frames] == [(48, 64, 3)] * 10
    assert "another device" in caplog.text


def test_a_windows_camera_is_opened_by_name_through_dshow(cameras, monkeypatch):
    devices = [
        av.DeviceInfo("@device_cm_mic", "Microphone", False, ["audio"]),
        av.DeviceInfo("@device_pnp_a", "Webcam", False, ["video"]),
        av.DeviceInfo("@device_pnp_b", "Webcam", False, ["audio", "video"]),
    ]
    monkeypatch.setattr(av, "enumerate_input_devices", {"dshow": devices}.get)
    monkeypatch.setattr(sys, "platform", "win32")
    VideoSource(1)
    assert cameras.opened == [("video=@device_pnp_b", "dshow")]
    with pytest.raises(darkcl.FormatError, match=re.escape("camera 2: this computer's cameras are 0 (Webcam), 1 (")):
        VideoSource(2)
