"""Frigate's ZMQ protocol gives `detect`'s boxes for every layout and type that Frigate sends."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import zmq
from servers import encoded, paused, serving, wait_until, waiting
from support import DETECTOR, random_picture, write_model

import darkcl
from darkcl.serving import limits
from darkcl.serving.scheduler import Scheduler

PICTURE = random_picture(48, 32)
LAYOUTS = {"nhwc": (0, 1, 2, 3), "nchw": (0, 3, 1, 2), "hwnc": (1, 2, 0, 3), "hwcn": (1, 2, 3, 0)}
TYPES = {"int": PICTURE, "float": np.float32(PICTURE) / 255, "float_denorm": np.float32(PICTURE)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: darkcl.load(*write_model(folder, DETECTOR, name, seed)) for seed, name in enumerate("ab")}


@pytest.fixture(scope="module")
def server(models):
    with serving(models, zmq="tcp://127.0.0.1:*") as running:
        yield running


@contextmanager
def client(server):
    """Gives a function that sends a header and frames, and returns the rows, or the reply's JSON."""
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.rcvtimeo, socket.linger = 120_000, 0
        socket.connect(server.endpoint)

        def ask(header, *frames):
            socket.send_multipart([header if isinstance(header, bytes) else json.dumps(header).encode(), *frames])
            first, *rest = socket.recv_multipart()
            header = json.loads(first)
            return np.frombuffer(rest[0], header["dtype"]).reshape(header["shape"]) if rest else header

        yield ask


def detect(ask, tensor):
    return ask({"shape": tensor.shape, "dtype": tensor.dtype.name, "model_type": "yologeneric"}, tensor.tobytes())


def expected_rows(network, picture=PICTURE):
    found, rows = network.detect(picture)[:20], np.zeros((20, 6))
    corners = (found.xyxy / [48, 32, 48, 32]).clip(0, 1)[:, [1, 0, 3, 2]]
    rows[: len(found)] = np.column_stack([found.class_id, found.confidence, corners])
    return rows


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_and_type(server, models, layout, kind):
    with client(server) as ask:
        ready = ask({"model_request": True, "model_name": "b.onnx"})
        assert (ready["model_available"], ready["model_loaded"]) == (True, True)
        rows = detect(ask, TYPES[kind][None].transpose(LAYOUTS[layout]))
    assert rows[19, 1] > 0
    np.testing.assert_allclose(rows, expected_rows(models["b"]), atol=1e-6)


def test_a_dark_frame_keeps_its_scale_and_a_stranger_gets_the_first_model(server, models):
    with client(server) as ask:
        detect(ask, TYPES["float_denorm"][None])
        rows = detect(ask, np.float32(PICTURE % 2)[None])
    np.testing.assert_allclose(rows, expected_rows(models["a"], PICTURE % 2), atol=1e-6)


@pytest.mark.parametrize(
    ("header", "frames", "message"),
    [
        (b"\xff\x00", [], "JSON object"),
        (b"[" * 4000, [], "JSON object"),
        ({"shape": [1, 4, 4, 3], "dtype": "object"}, [b""], "dtype must be"),
        ({"shape": [1, -4, 4, 3], "dtype": "uint8"}, [b""], "shape must be"),
        ({"shape": [1, 10**9, 10**9, 3], "dtype": "uint8"}, [b"a"], "exactly the values"),
        ({"shape": [2, 4, 4, 3], "dtype": "uint8"}, [bytes(96)], "not one picture"),
        ({"shape": [1, 4, 4, 3], "dtype": "float32"}, [b"\xff" * 192], "from 0 to 1"),
        ({"model_request": True, "model_name": 5}, [], "no model_name"),
        ({"model_data": True, "model_name": "c.onnx"}, [], "second frame"),
    ],
)
def test_rubbish_is_refused_with_its_cause(server, header, frames, message):
    with client(server) as ask:
        ask({"model_request": True, "model_name": "a"})
        assert message in ask(header, *frames)["error"]
        assert detect(ask, PICTURE[None]).shape == (20, 6)


def test_a_backlog_over_http_does_not_keep_frigate_out_and_shutdown_answers_both(models, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_REQUESTS", 3)
    order, start = [], Scheduler._start
    monkeypatch.setattr(
        Scheduler, "_start", lambda self, batch: order.extend(e.client for e in batch) or start(self, batch)
    )
    with serving(models, zmq="tcp://127.0.0.1:*") as server, client(server) as ask, ThreadPoolExecutor(5) as clients:
        ask({"model_request": True, "model_name": "b"})
        with paused(monkeypatch) as sizes:
            answers = []
            for count in range(4):
                answers.append(clients.submit(server.request, "POST", f"/v1/detect?nms=0.{count}", encoded(PICTURE)))
                wait_until(lambda count=count: sizes and waiting(server) == count)
            rows = clients.submit(detect, ask, PICTURE[None])
            wait_until(lambda: rows.done() or waiting(server) == 4)
            server.stop.set()
            wait_until(lambda: not server.is_listening())
        assert [each.result()[0] for each in answers] == [200] * 4
        np.testing.assert_allclose(rows.result(), expected_rows(models["b"]), atol=1e-6)
    assert order.index("zmq") == 2


def test_frames_that_frigate_has_stopped_waiting_for_are_not_run(server, monkeypatch):
    requests, submit = [], Scheduler.submit
    monkeypatch.setattr(Scheduler, "submit", lambda *given: (requests.append(submit(*given)), requests[-1])[1])
    with paused(monkeypatch) as sizes:
        for count in range(1, 4):
            with zmq.Context() as context, context.socket(zmq.REQ) as socket:
                socket.connect(server.endpoint)
                socket.send_json({"model_request": True, "model_name": "a"})
                socket.recv()
                socket.send_multipart([b'{"shape": [1, 32, 48, 3], "dtype": "uint8"}', PICTURE.tobytes()])
                wait_until(lambda count=count: sizes and len(requests) == count)
        wait_until(lambda: all(each.cancelled() for each in requests[1:]))
    with client(server) as ask:
        ask({"model_request": True, "model_name": "a"})
        assert detect(ask, PICTURE[None]).shape == (20, 6)
    assert sizes == [1, 1]


@pytest.mark.parametrize("frames", [[b""], [b"", b""], [b"x"] * 50])
def test_messages_that_no_req_socket_sends_are_refused(server, frames):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.rcvtimeo, socket.linger = 20_000, 0
        socket.connect(server.endpoint)
        socket.send_multipart(frames)
        assert "JSON object" in json.loads(socket.recv_multipart()[-1])["error"]


def test_an_unexpected_error_still_gets_a_reply(server, monkeypatch, step_downs):
    monkeypatch.setattr("darkcl.serving.frigate.open_model", lambda _: 1 / 0)
    with client(server) as ask:
        assert "see its log" in ask({"model_data": True, "model_name": "c.onnx"}, b"")["error"]
    assert "over ZMQ failed" in step_downs()[0]


def test_random_headers_get_a_reply(server):
    rng, values = random.Random(0), [None, True, 3, 1e400, "uint8", "\ud800", [], [1, 2, 2, 3], [[1]] * 4, {}]
    with client(server) as ask:
        ask({"model_request": True, "model_name": "a"})
        for _ in range(200):
            header = {
                key: rng.choice(values) for key in rng.sample(["shape", "dtype", "model_request", "model_name"], 3)
            }
            assert isinstance(ask(header, bytes(12)), dict | np.ndarray)


def test_a_file_that_is_no_model_is_refused_and_not_kept(server, tmp_path, step_downs):
    name = str(tmp_path / "../escaped.onnx")
    with client(server) as ask:
        reply = ask({"model_data": True, "model_name": name}, b"not a model")
        assert reply["error"]
        assert not reply["model_loaded"]
        assert not ask({"model_request": True, "model_name": name})["model_available"]
    assert not (tmp_path.parent / "escaped.onnx").exists()
    assert "cannot be used" in step_downs()[0]


def test_a_transferred_model_is_served_under_its_name(server, models, tmp_path, monkeypatch, step_downs):
    monkeypatch.setattr("darkcl.serving.frigate._TRANSFER_SECONDS", 0)
    path = darkcl.export(models["b"], tmp_path / "yard.onnx")
    with client(server) as ask:
        assert not ask({"model_request": True, "model_name": path.name})["model_available"]
        reply = ask({"model_data": True, "model_name": path.name}, path.read_bytes())
        assert (reply["model_saved"], reply["model_loaded"]) == (True, True)
        np.testing.assert_allclose(detect(ask, PICTURE[None]), expected_rows(darkcl.load(path)), atol=1e-6)
    with client(server) as ask:
        assert ask({"model_request": True, "model_name": path.name})["model_loaded"]
    assert "restart it" in step_downs()[0]
