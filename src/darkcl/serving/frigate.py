"""Frigate's ZMQ detector protocol. Each message is a JSON header, and perhaps one frame of bytes.

    {"model_request": true, "model_name": N}     ->  {"model_available": ..., "model_loaded": ...}
    {"model_data": true, "model_name": N}, file  ->  {"model_saved": ..., "model_loaded": ...}
    {"shape": [...], "dtype": T}, tensor         ->  {"shape": [20, 6], "dtype": "float32"}, rows

A refusal is one JSON frame with the key "error". Frigate logs it as an unexpected reply, and sees no objects.
"""

import asyncio
import json
import logging
import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast

import numpy as np
import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from darkcl.errors import DarkclError, UsageError
from darkcl.formats.files import file_errors
from darkcl.formats.text import excerpt
from darkcl.frontends.loader import ModelFiles, class_names, open_model
from darkcl.inference.predictor import Predictor
from darkcl.inference.runner import Runner
from darkcl.serving import limits
from darkcl.serving.limits import Refusal
from darkcl.serving.metrics import Metrics
from darkcl.serving.routes import status_of
from darkcl.serving.scheduler import Options, Scheduler, ServedModel
from darkcl.vision.images import Pixels
from darkcl.vision.results import Detections

K = TypeVar("K")
V = TypeVar("V")

log = logging.getLogger("darkcl")

_ROWS = 20
_ROWS_HEADER = json.dumps({"shape": [_ROWS, 6], "dtype": "float32"}).encode()
_LONGEST_HEADER = 4096
_MOST_CLIENTS = 1024
_TRANSFER_SECONDS = 30  # Frigate waits this long for a model that it has sent, and does not try again.
_UNKNOWN_CLIENT_SECONDS = 1.0  # Longer than Frigate waits for a reply.


@dataclass
class _Client:
    """A tensor's header does not name its model, so the server remembers which one each socket asked for."""

    model: str
    sends_0_to_255: bool = False  # Frigate's `float_denorm`. A very dark frame alone could be taken for 0..1.


class FrigateServer:
    def __init__(
        self, endpoint: str, models: Mapping[str, ServedModel], scheduler: Scheduler, metrics: Metrics
    ) -> None:
        self._served, self._scheduler, self._metrics = models, scheduler, metrics
        self._transferred: dict[str, ServedModel] = {}
        self._clients: dict[bytes, _Client] = {}
        self._transfer = asyncio.Lock()
        self._tasks: dict[asyncio.Task[None], int | None] = {}  # Each is cancelled if its file descriptor closes.
        self._bytes_held = 0
        self._context = zmq.asyncio.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.setsockopt(zmq.MAXMSGSIZE, limits.MODEL_BYTES)
        self._socket.setsockopt(zmq.RCVHWM, 4)
        self._disconnections = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        try:
            self._socket.bind(endpoint)
        except zmq.ZMQError as error:
            self._context.destroy(0)
            example = "tcp://127.0.0.1:5555 or ipc:///tmp/darkcl"
            raise UsageError(f"cannot listen on {endpoint}: {error}. An endpoint is like {example}") from None
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    async def run(self) -> None:
        """Until it is cancelled. The requests in hand are then answered."""
        poller = zmq.asyncio.Poller()
        for each in (self._socket, self._disconnections):
            poller.register(each, zmq.POLLIN)
        try:
            while True:
                frames = (
                    await self._socket.recv_multipart(copy=False) if self._socket in dict(await poller.poll()) else []
                )
                await self._cancel_abandoned()  # First, since a new connection may reuse a closed one's descriptor.
                if frames:
                    task = asyncio.create_task(self._answer([frame.bytes for frame in frames]))
                    self._tasks[task] = int(frames[-1].get(zmq.SRCFD))
                    task.add_done_callback(self._tasks.pop)
                await asyncio.sleep(0)  # A flood of messages must not keep the loop from its other work.
        finally:
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _cancel_abandoned(self) -> None:
        """After a time-out, Frigate reconnects and sends its next frame. Running the old ones would keep it late."""
        while await self._disconnections.poll(0):
            closed = parse_monitor_message(await self._disconnections.recv_multipart())["value"]
            for task, descriptor in self._tasks.items():
                if descriptor == closed:
                    task.cancel()

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy(linger=1000)

    async def _answer(self, frames: list[bytes]) -> None:
        # A REQ socket's message starts with addresses and an empty frame, and its reply must too.
        split = frames.index(b"") + 1 if b"" in frames[:4] else 1
        start, status, size = time.perf_counter(), 200, sum(map(len, frames))
        self._bytes_held += size
        try:
            if self._bytes_held > limits.BYTES_IN_FLIGHT or len(self._tasks) > limits.CONNECTIONS:
                raise Refusal(503, "the server is busy")
            reply = await self._handle(frames[0], frames[split:])
        except DarkclError as error:
            status, reply = status_of(error), [_encoded({"error": str(error), "model_loaded": False})]
        except Exception:  # A REQ socket can send nothing more until it has a reply.
            log.exception("a request over ZMQ failed")
            status, reply = 500, [_encoded({"error": "the server failed; see its log", "model_loaded": False})]
        finally:
            self._bytes_held -= size
        self._metrics.count("zmq", status, time.perf_counter() - start)
        await self._socket.send_multipart([*frames[:split], *reply])

    async def _handle(self, sender: bytes, frames: Sequence[bytes]) -> list[bytes]:
        header = _header(frames)
        if not (header.get("model_request") or header.get("model_data")):
            return [_ROWS_HEADER, await self._detect(sender, header, frames[1:])]
        name = header.get("model_name")
        if not isinstance(name, str) or not name:
            raise Refusal(400, "the header has no model_name")
        if header.get("model_data"):
            await self._receive_model(name, frames[1:])
        if ready := self._model(name) is not None:
            _remember(self._clients, sender, _Client(name), _MOST_CLIENTS)
        found = "model_saved" if header.get("model_data") else "model_available"
        return [_encoded({found: ready, "model_loaded": ready, "model_name": name})]

    def _model(self, name: str) -> ServedModel | None:
        """A served model answers to its name with any suffix, since Frigate sends a file's name."""
        return self._served.get(name) or self._served.get(PurePosixPath(name).stem) or self._transferred.get(name)

    async def _receive_model(self, name: str, payload: Sequence[bytes]) -> None:
        if len(payload) != 1:
            raise Refusal(400, "model_data needs the file as its second frame")
        # Compiling goes on if Frigate stops waiting, so that the model is ready when it next asks.
        self._tasks[cast("asyncio.Task[None]", asyncio.current_task())] = None
        start = time.monotonic()
        async with self._transfer:  # Two detectors of one Frigate send the same model at once.
            if self._model(name):
                return
            try:
                model = await asyncio.to_thread(self._compile, name, payload[0])
            except DarkclError as error:
                log.warning("the model %s that was sent over ZMQ cannot be used: %s", excerpt(name), error)
                raise
            _remember(self._transferred, name, model, limits.TRANSFERRED_MODELS)
        if (seconds := time.monotonic() - start) > _TRANSFER_SECONDS:
            log.warning("%s is ready, but took %.0f s. If Frigate has given up, restart it", excerpt(name), seconds)

    def _compile(self, name: str, content: bytes) -> ServedModel:
        """The client's name for the model is never part of a path."""
        with file_errors("store", "the model"), tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "transferred.onnx")).write_bytes(content)
            model = open_model(ModelFiles(path))
        like = next(iter(self._served.values())).predictor.runner
        runner = Runner(model, like.device, like.precision)
        return ServedModel(name, Predictor(runner, model.input_shape, class_names(model, None)))

    async def _detect(self, sender: bytes, header: dict[str, Any], payload: Sequence[bytes]) -> bytes:
        tensor, client = _tensor(header, payload), self._clients.get(sender)
        if not (client and (model := self._model(client.model))):
            # Frigate does not notice that this server has restarted. Only a time-out makes it name its model again.
            await asyncio.sleep(_UNKNOWN_CLIENT_SECONDS)
            if client:
                raise Refusal(404, f"the model {excerpt(client.model)} is no longer loaded; send it again")
            model = next(iter(self._served.values()))
            client = _Client(model.name)
        _remember(self._clients, sender, client, _MOST_CLIENTS)
        found = await asyncio.wrap_future(self._scheduler.submit("zmq", model, Options(), _as_pixels(tensor, client)))
        return _rows(found[:_ROWS])


def _remember(table: dict[K, V], key: K, value: V, most: int) -> None:
    """Beyond `most` entries, the one that was stored longest ago is dropped."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


def _encoded(header: dict[str, Any]) -> bytes:
    """Frigate would take a frame as long as the rows for rows, so that length is avoided."""
    data = json.dumps(header).encode()
    return data + b" " * (len(data) == _ROWS * 6 * 4)


def _header(frames: Sequence[bytes]) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if frames and len(frames[0]) <= _LONGEST_HEADER and isinstance(header := json.loads(frames[0]), dict):
            return header
    raise Refusal(400, f"the first frame must be a JSON object of at most {_LONGEST_HEADER} bytes")


def _tensor(header: dict[str, Any], payload: Sequence[bytes]) -> np.ndarray[Any, Any]:
    """As (height, width, channels), from any of Frigate's layouts: NHWC, NCHW, HWNC and HWCN."""
    shape, dtype = header.get("shape"), header.get("dtype")
    if dtype not in ("uint8", "float32", "float16"):
        raise Refusal(400, f"dtype must be uint8, float32 or float16, not {excerpt(str(dtype))}")
    if not (isinstance(shape, list) and len(shape) == 4 and all(type(side) is int and side > 0 for side in shape)):
        raise Refusal(400, f"shape must be four whole numbers, not {excerpt(str(shape))}")
    if len(payload) != 1 or len(payload[0]) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise Refusal(400, f"the second frame must hold exactly the values of a {dtype} tensor of that shape")
    tensor: np.ndarray[Any, Any] = np.frombuffer(payload[0], dtype).reshape(shape)
    for order in ((0, 1, 2, 3), (0, 2, 3, 1), (2, 0, 1, 3), (3, 0, 1, 2)):
        if (nhwc := tensor.transpose(order)).shape[0] == 1 and nhwc.shape[3] in (1, 3):
            return np.asarray(nhwc[0])
    raise Refusal(400, f"the shape {shape} is not one picture of 1 or 3 channels")


def _as_pixels(tensor: np.ndarray[Any, Any], client: _Client) -> Pixels:
    """Frigate made the floats from bytes, so this loses nothing. The model then gets its own preprocessing."""
    if tensor.dtype == np.uint8:
        return tensor
    least, most = float(tensor.min()), float(tensor.max())
    if not 0 <= least <= most <= 255:
        raise Refusal(400, "the tensor's values must be from 0 to 1, or from 0 to 255")
    client.sends_0_to_255 |= most > 1
    return np.asarray(np.rint(tensor if client.sends_0_to_255 else tensor * np.float32(255)), np.uint8)


def _rows(found: Detections) -> bytes:
    """Class, confidence, top, left, bottom and right, as fractions of the picture. Unused rows are zero."""
    rows = np.zeros((_ROWS, 6), np.float32)
    corners = np.nan_to_num(found.xyxy / (found.image_size * 2)).clip(0, 1)
    rows[: len(found)] = np.column_stack([found.class_id, found.confidence, corners[:, [1, 0, 3, 2]]])
    return rows.tobytes()
