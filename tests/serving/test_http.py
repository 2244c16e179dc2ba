"""The HTTP routes give `detect`'s boxes, and refuse bad requests while others are served."""

import base64
import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from unittest.mock import Mock

import numpy as np
import pytest
from browser import browser, needs_browser, once
from servers import Server, encoded, paused, serving, wait_until, waiting
from support import DETECTOR, random_picture, write_model

import darkcl
from darkcl.device.device import Device, open_device
from darkcl.device.target import Family
from darkcl.inference.detection import DetectionJob
from darkcl.serving import limits
from darkcl.serving.parameters import PARAMETERS
from darkcl.threads import submit

NAMES = ["<img src=x onerror=document.title=1>", "dog", '&amp; "größe"']
PICTURE = encoded(random_picture(300, 200))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: darkcl.load(*write_model(folder, DETECTOR, name, seed), NAMES) for seed, name in enumerate("ab")}


@pytest.fixture(scope="module")
def server(models):
    with serving(models) as running:
        yield running


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("thresh=0.6", {"thresh": 0.6}),
        (
            "thresh=0.5&nms=0.2&agnostic=true&letterbox=true",
            {"thresh": 0.5, "nms": 0.2, "agnostic": True, "letterbox": True},
        ),
        ("thresh=0.4&classes=dog,0", {"thresh": 0.4, "classes": ["dog", 0]}),
        ("thresh=0.6&tile=128x150", {"thresh": 0.6, "tile": (128, 150)}),
    ],
)
def test_our_route_gives_what_detect_gives(server, models, query, options):
    expected = {
        "model": "b",
        "width": 300,
        "height": 200,
        "detections": models["b"].detect(PICTURE, **options).to_records(),
    }
    assert expected["detections"]
    assert server.request("POST", f"/v1/detect?model=b&{query}", PICTURE) == (200, expected)
    assert server.post_form(f"/v1/detect?{query}", PICTURE, model="b") == (200, expected)


@pytest.mark.parametrize(("path", "name"), [("detection", "a"), ("custom/b", "b")])
@pytest.mark.parametrize(
    ("fields", "thresh"), [({}, 0.45), ({"min_confidence": ""}, 0.45), ({"min_confidence": "0,6", "api_key": ""}, 0.6)]
)
def test_deepstacks_routes(server, models, path, name, fields, thresh):
    status, answer = server.post_form(f"/v1/vision/{path}", PICTURE, **fields)
    found, predictions = models[name].detect(PICTURE, thresh), answer["predictions"]
    assert (status, answer["success"], answer["count"]) == (200, True, len(found))
    assert [(each["label"], each["confidence"]) for each in predictions] == [(e.name, e.confidence) for e in found]
    corners = [[each[key] for key in ("x_min", "y_min", "x_max", "y_max")] for each in predictions]
    np.testing.assert_allclose(corners, found.xyxy.clip(0, [300, 200, 300, 200]), atol=0.5)


def test_the_server_describes_itself(server):
    assert server.request("POST", "/v1/vision/custom/list") == (200, {"success": True, "models": ["a", "b"]})
    assert server.request("GET", "/v1/models")[1]["models"][1] == {
        "name": "b",
        "width": 48,
        "height": 32,
        "classes": NAMES,
    }
    assert server.request("GET", "/health") == (200, {"status": "ok"})
    for path in ("status/ping", "server/status/ping", "status/updateavailable"):
        assert server.request("GET", f"/v1/{path}") == (200, {"success": True, "updateAvailable": False})
    parameters = server.request("GET", "/openapi.json")[1]["paths"]["/v1/detect"]["post"]["parameters"]
    assert {each["name"] for each in parameters} == {"model", "thresh", "nms", *darkcl.Network.detect.__kwdefaults__}
    assert 'darkcl_requests_total{api="other",status="200"}' in server.request("GET", "/metrics")[1]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/detect", b"", 400, "no picture"),
        ("/v1/detect", b"/etc/passwd", 400, "not a picture"),
        ("/v1/detect", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", 400, "not a picture"),
        ("/v1/detect", PICTURE[:5000], 400, "truncated"),
        ("/v1/detect", b"P6 9000 9000 255 ", 413, "9000x9000"),
        ("/v1/detect", b"P6 900000 900000 255 ", 413, "limit"),
        ("/v1/detect?tile=128x128", b"P6 8000 8000 255 ", 413, "use larger tiles"),
        ("/v1/detect?thresh=nan", PICTURE, 400, "thresh must be"),
        ("/v1/detect?tresh=0.5", PICTURE, 400, "did you mean"),
        ("/v1/detect?nms=0.1&nms=0.2", PICTURE, 400, "twice"),
        ("/v1/detect?classes=cat", PICTURE, 404, "a has no class 'cat'"),
        ("/v1/detect?tile=8x8", PICTURE, 400, "from 128"),
        ("/v1/vision/custom/c", PICTURE, 404, "the models are a, b"),
        ("/v1/vision/face", PICTURE, 404, "openapi.json"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, message):
    got, answer = server.request("POST", path, body)
    assert (got, answer["success"]) == (status, False)
    assert message in answer["error"]


def test_random_parameters_and_forms_get_an_answer_or_a_refusal(server):
    rng, small = random.Random(0), encoded(random_picture(20, 20))
    values = ["", "0", "1", "0.5", "-1", "1e999", "true", "x", "200x200", "%ff", "%00", "dog,,", "9" * 5000, "%D9%A3"]
    for _ in range(60):
        query = "&".join(f"{name}={rng.choice(values)}" for name in rng.sample(list(PARAMETERS), 2))
        assert server.request("POST", f"/v1/detect?{query}", small)[0] in (200, 400, 404)
        form = bytearray(
            b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n' + small + b"\r\n--b--"
        )
        form[rng.randrange(90)] = rng.randrange(256)
        kind = "multipart/form-data; boundary=b"
        assert server.request("POST", "/v1/vision/detection", form, content_type=kind)[0] in (200, 400)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"", 408),
        (b"POST /v1/detect HTTP/1.1\r\nHo", 408),
        (b"POST /v1/detect HTTP/1.1\r\nHost: x\r\nContent-Length: 5000\r\n\r\nabc", 408),
        (b"POST /v1/detect HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (b"POST /v1/detect HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n" + b"a" * 300000, 413),
    ],
    ids=["silent", "slow header", "slow body", "huge", "huge in chunks"],
)
def test_slow_and_huge_uploads_are_refused_while_others_are_served(server, monkeypatch, sent, status):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 1.0)
    monkeypatch.setattr(limits, "BODY_BYTES", 250000)
    with socket.create_connection(server.address, 60) as slow:
        slow.sendall(sent)
        assert server.request("GET", "/v1/models")[0] == 200
        assert slow.recv(4096).startswith(b"HTTP/1.1 %d" % status)


def test_uploads_that_are_cut_short_free_their_memory(server, monkeypatch):
    monkeypatch.setattr(limits, "BYTES_IN_FLIGHT", len(PICTURE) + 1000)
    with socket.create_connection(server.address) as cut:
        cut.sendall(b"POST /v1/detect HTTP/1.1\r\nHost: x\r\nContent-Length: 9000\r\n\r\n" + b"a" * 5000)
        wait_until(lambda: server.request("POST", "/v1/detect?thresh=1", PICTURE)[0] == 503)
    wait_until(lambda: server.request("POST", "/v1/detect?thresh=1", PICTURE)[0] == 200)


def test_requests_that_wait_together_run_as_a_batch_and_a_full_queue_is_refused(gpu, detector, monkeypatch):
    monkeypatch.setattr("darkcl.serving.scheduler._BATCH_SIZES", (1, 4))
    monkeypatch.setattr(limits, "WAITING_REQUESTS", 4)
    network, pictures = darkcl.load(*detector), [encoded(random_picture(40 + seed, 30, seed)) for seed in range(5)]
    pictures[2] = pictures[2][:500]
    with serving(network) as server, ThreadPoolExecutor(5) as clients:
        with paused(monkeypatch) as sizes:
            answers = []
            for count, picture in enumerate(pictures):
                answers.append(clients.submit(server.request, "POST", "/v1/detect?thresh=0.6", picture))
                wait_until(lambda count=count: sizes and waiting(server) == count)
            assert server.request("POST", "/v1/detect", pictures[0])[0] == 503
            server.stop.set()  # What was accepted is still finished.
            wait_until(lambda: not server.is_listening())
        assert [each.result()[0] for each in answers] == [200, 200, 400, 200, 200]
    assert sizes == [1, 4]
    for index in (0, 1, 3, 4):
        got = [each["confidence"] for each in answers[index].result()[1]["detections"]]
        np.testing.assert_allclose(got, network.detect(pictures[index], 0.6).confidence, atol=1e-5)


def test_requests_with_the_same_options_share_a_batch_though_others_wait_between(gpu, detector, monkeypatch):
    monkeypatch.setattr("darkcl.serving.scheduler._BATCH_SIZES", (1, 4))
    with serving(darkcl.load(*detector)) as server, ThreadPoolExecutor(5) as clients, paused(monkeypatch) as sizes:
        for count in range(5):
            clients.submit(server.request, "POST", f"/v1/detect?thresh=0.{6 + count % 2}", PICTURE)
            wait_until(lambda count=count: sizes and waiting(server) == count)
    assert sizes == [1, 2, 2]


def test_the_next_request_starts_before_this_one_is_answered_and_each_gets_its_own_answer(server, models, monkeypatch):
    if open_device().target.family != Family.CPU:
        pytest.skip("this needs a CPU, where each request is a batch")
    events, start = [], DetectionJob.start

    def recording_start(job, pictures, overlap):
        if pictures[0].shape[1] == 43:
            raise MemoryError
        events.append("start" if overlap else "put off")
        finish = start(job, pictures, overlap)
        return lambda: events.append("finish") or finish()

    cases = [("a", 0.6), ("a", 0.6), ("a", 0.6), ("a", 0.6), ("b", 0.6), ("a", 0.5)]
    pictures = [encoded(random_picture(40 + seed, 30, seed)) for seed in range(len(cases))]
    with monkeypatch.context() as patch, ThreadPoolExecutor(len(cases)) as clients:
        patch.setattr(DetectionJob, "start", recording_start)
        patch.setattr("darkcl.serving.scheduler.submit", lambda work, item: wait([submit(work, item)]).done.pop())
        with paused(patch) as sizes:
            answers = []
            for count, (case, picture) in enumerate(zip(cases, pictures, strict=True)):
                path = "/v1/detect?model={}&thresh={}".format(*case)
                answers.append(clients.submit(server.request, "POST", path, picture))
                wait_until(lambda count=count: sizes and waiting(server) == count)
        assert [each.result()[0] for each in answers] == [200, 200, 200, 503, 200, 200]
    assert " ".join(events) == "start finish start start finish finish start finish start finish"
    for index in (0, 1, 2, 4, 5):
        (name, thresh), found = cases[index], answers[index].result()[1]["detections"]
        expected = models[name].detect(pictures[index], thresh).confidence
        np.testing.assert_allclose([each["confidence"] for each in found], expected, atol=1e-5)


def test_an_error_while_the_device_is_being_checked_does_not_end_the_worker(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Device, "run", Mock(side_effect=[darkcl.DeviceError("it failed"), MemoryError]))
        assert server.request("POST", "/v1/detect", PICTURE)[0] == 503
    assert server.request("POST", "/v1/detect", PICTURE)[0] == 200


def test_others_are_served_while_a_large_files_header_is_sought(server, monkeypatch):
    reading, go = threading.Event(), threading.Event()
    monkeypatch.setattr("PIL.Image.open", lambda *_, **__: (reading.set(), go.wait(20), go.set()))
    with ThreadPoolExecutor(1) as clients:
        answer = clients.submit(server.request, "POST", "/v1/detect", bytes(2 * limits.MIB))
        assert reading.wait(60)
        assert (server.request("GET", "/health")[0], go.is_set()) == (200, False)
        go.set()
    assert answer.result()[0] == 400


def test_a_forms_only_file_may_have_any_name_and_dotnets_spelling(server):
    head = b"--b\r\nContent-Disposition: form-data; name=file; filename=a.png; filename*=utf-8''a.png\r\n\r\n"
    body, kind = head + PICTURE + b"\r\n--b--\r\n", 'multipart/form-data; boundary="b"'
    answer = server.request("POST", "/v1/vision/detection", body, content_type=kind)[1]
    assert answer["predictions"] == server.post_form("/v1/vision/detection", PICTURE)[1]["predictions"]


def test_a_key(models):
    with serving(models, key="sésame") as server:
        assert server.post_form("/v1/vision/detection", PICTURE, api_key="sésame")[0] == 200
        assert server.request("GET", "/v1/models", authorization="Bearer sésame".encode())[0] == 200
        assert server.post_form("/v1/vision/detection", PICTURE, api_key="other")[0] == 401
        assert [server.request("GET", path)[0] for path in ("/v1/models", "/metrics", "/health")] == [401, 401, 200]


def test_a_lost_device_ends_the_server_with_an_error(detector, monkeypatch):
    def lost(*_):
        raise darkcl.DeviceError("the device is gone")

    with serving(darkcl.load(*detector)) as server:
        monkeypatch.setattr(Device, "run", lost)
        assert server.request("POST", "/v1/detect", PICTURE) == (503, {"success": False, "error": "the device is gone"})
        assert "the device is gone" in str(server.ended.exception(60))


def test_what_cannot_be_served(server, models, classifier):
    with pytest.raises(darkcl.UsageError, match="cannot listen"):
        darkcl.serve(models, port=server.address[1])
    with pytest.raises(darkcl.UsageError, match="no detection layer"):
        darkcl.serve(darkcl.load(*classifier), port=0)


@pytest.mark.skipif(os.name != "posix", reason="it sends SIGTERM")
def test_the_command_serves_on_loopback_until_sigterm(detector, tmp_path):
    (folder := tmp_path / "yard.v2").mkdir()
    write_model(folder, DETECTOR)
    command = [sys.executable, "-m", "darkcl", "serve", *detector, folder, "-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            url = next(line.split()[-1] for line in child.stderr if line.startswith("HTTP: "))
            assert url.startswith("http://127.0.0.1:")
            assert Server(url, None, None, None).request("GET", "/v1/vision/custom/list")[1]["models"] == [
                "detector",
                "yard.v2",
            ]
        finally:
            child.send_signal(signal.SIGTERM)
        assert (child.stderr.read(), child.wait()) == ("", 0)


@needs_browser
def test_the_page_shows_a_dropped_pictures_boxes_and_names_stay_text(server, models, tmp_path):
    drop = f"""(() => {{
        const bytes = Uint8Array.from(atob({json.dumps(base64.b64encode(PICTURE).decode())}), c => c.charCodeAt());
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([bytes], "a.png"));
        return document.body.dispatchEvent(new DragEvent("drop", {{dataTransfer, bubbles: true}}));
    }})()"""
    with browser(tmp_path / "profile") as send:
        send("Page.navigate", url=server.url)
        once(send, "document.querySelector('option')", drop)
        cells = "[...document.querySelectorAll('td:first-child')].map(cell => cell.textContent)"
        assert once(send, "document.querySelector('td')", cells) == models["a"].detect(PICTURE).names[:100]
        facts = "[document.title, document.images.length, document.querySelector('canvas').width]"
        assert once(send, "true", facts) == ["darkcl", 0, 300]
