"""`darkcl.serve`."""

import asyncio
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from darkcl.errors import DeviceError, UsageError
from darkcl.extras import require
from darkcl.interruptions import deferred_interruptions
from darkcl.network import Network, predictor_of

if TYPE_CHECKING:
    from darkcl.serving.frigate import FrigateServer
    from darkcl.serving.http import HttpServer

_POLL_SECONDS = 0.1


def serve(
    models: Network | Mapping[str, Network],
    *,
    host: str = "127.0.0.1",
    port: int = 5000,
    zmq: str | None = None,
    key: str | None = None,
    on_ready: Callable[[str, str | None], object] = lambda url, endpoint: None,
    stop: threading.Event | None = None,
) -> None:
    """Answer requests for detections until Ctrl-C, SIGTERM or `stop`. Those that were accepted are then finished.

    Args:
        models: A detector, or several by name. The first answers requests that name none.
        host: The address to listen on. The default is reachable from this computer only.
        port: 0 picks a free one.
        zmq: An endpoint for Frigate's ZMQ detector, such as "tcp://127.0.0.1:5555". That protocol has no key.
        key: What HTTP clients must send.
        on_ready: Called with the HTTP address and the ZMQ endpoint, once every model is compiled.

    Raises DeviceError if the device is lost, so that a service manager can start the server again.
    """
    for module in ("starlette", "uvicorn", "python_multipart", "prometheus_client", *["zmq"] * (zmq is not None)):
        require(module, "serving", "darkcl[serve]")
    from darkcl.serving.http import HttpServer, listen
    from darkcl.serving.metrics import Metrics
    from darkcl.serving.routes import Routes
    from darkcl.serving.scheduler import Scheduler, ServedModel

    named = _named(models)
    if key is not None and not key:
        raise UsageError("the key is empty; leave it out to serve without one")
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))  # Before compiling, so that a busy port is reported at once.
        served = {name: ServedModel(name, predictor_of(net)) for name, net in named.items()}
        metrics, frigate = Metrics(), None
        scheduler = stack.enter_context(closing(Scheduler(metrics)))
        if zmq is not None:
            from darkcl.serving.frigate import FrigateServer

            frigate = stack.enter_context(closing(FrigateServer(zmq, served, scheduler, metrics)))
        http = HttpServer(Routes(served, scheduler, metrics, key).application())
        interrupted = stack.enter_context(deferred_interruptions())
        address, port = listener.getsockname()[:2]
        on_ready(
            f"http://{f'[{address}]' if ':' in address else address}:{port}", frigate.endpoint if frigate else None
        )

        def should_stop() -> bool:
            return interrupted.is_set() or bool(stop and stop.is_set()) or scheduler.failure is not None

        # pyzmq does not work on Windows' default loop. Elsewhere this loop is the default.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop if frigate else None) as runner:
            runner.run(_run(http, listener, frigate, should_stop))
    if scheduler.failure:
        raise DeviceError(f"the server stopped because its device failed: {scheduler.failure}")


def _named(models: Network | Mapping[str, Network]) -> Mapping[str, Network]:
    if not isinstance(models, Mapping):
        return {Path(predictor_of(models).model.origin).stem: models}
    if not models:
        raise UsageError("there is no model to serve")
    for name in models:
        if not isinstance(name, str) or name in ("", "list") or "/" in name:
            raise UsageError(f"a model's name goes in /v1/vision/custom/NAME, so it cannot be {name!r}")
    return models


async def _run(
    http: "HttpServer", listener: socket.socket, frigate: "FrigateServer | None", should_stop: Callable[[], bool]
) -> None:
    tasks = [asyncio.create_task(each) for each in (http.serve([listener]), *([frigate.run()] if frigate else []))]
    while not should_stop() and not any(task.done() for task in tasks):
        await asyncio.sleep(_POLL_SECONDS)
    http.should_exit = True
    for task in tasks[1:]:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
