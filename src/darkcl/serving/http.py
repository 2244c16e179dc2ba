"""uvicorn, with a deadline for slow clients, and with signals left to `interruptions`."""

import asyncio
import json
import socket
from contextlib import AbstractContextManager, nullcontext

import h11
import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from darkcl.errors import UsageError
from darkcl.serving import limits

_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 80  # systemd kills a service 90 seconds after SIGTERM.


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 before IPv6.
        return socket.create_server(address, family=family, backlog=limits.CONNECTIONS)
    except (OSError, OverflowError, UnicodeError) as error:
        raise UsageError(f"cannot listen on {host} port {port}: {getattr(error, 'strerror', None) or error}") from None


class _Connection(H11Protocol):
    """uvicorn times only the pause between requests, so by itself it would wait for ever for the rest of one."""

    _arrival: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # asyncio leaves Nagle's algorithm on for sockets from `create_server`, which delays each reply by 40 ms.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._start_timer()

    def data_received(self, data: bytes) -> None:
        self._start_timer()
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._stop_timer()
        super().on_response_complete()
        if self.conn.their_state is h11.SEND_BODY:  # It was refused early, or the next request has begun.
            self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        self._arrival = self._arrival or self.loop.call_later(limits.REQUEST_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._arrival:
            self._arrival.cancel()
        self._arrival = None

    def _time_out(self) -> None:
        self._arrival = None
        if self.conn.their_state not in (h11.IDLE, h11.SEND_BODY) and not self.flow.write_paused:
            self._start_timer()  # The request is whole, and it is the server that is slow.
            return
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            error = f"the request did not arrive within {limits.REQUEST_SECONDS:g} seconds"
            body = json.dumps({"success": False, "error": error})
            headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.transport.write(f"HTTP/1.1 408 Request Timeout\r\n{headers}\r\n\r\n{body}".encode())
        self.transport.abort()


class HttpServer(uvicorn.Server):
    def __init__(self, application: Starlette) -> None:
        config = uvicorn.Config(
            application,
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=limits.CONNECTIONS,
            limit_concurrency=limits.CONNECTIONS,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        super().__init__(config)

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()
