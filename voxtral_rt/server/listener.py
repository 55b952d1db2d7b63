"""uvicorn on a socket of ours, with the bounds that it lacks."""

import asyncio
import contextlib
import socket
import struct
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from voxtral_rt.server.settings import MAX_MESSAGE_BYTES, ServerSettings
from voxtral_rt.server.websocket import ON_PING

KERNEL_BALANCES = sys.platform == "linux"  # over sockets that share a port, and more evenly than racing to accept
_UNSENT_BYTES = 16 * 1024
_SHUTDOWN_SECONDS = 1


def bind(host: str, port: int, settings: ServerSettings, *, shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listening = socket.create_server((host, port), family=family, backlog=2_048, reuse_port=shared)
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # Connections inherit these. Without them the kernel queues minutes of audio for a client that has stopped
        # reading, and keeps its socket for ever.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * settings.send_seconds))
    return listening


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextlib.asynccontextmanager
async def listen(app: ASGIApp, listening: socket.socket, settings: ServerSettings) -> AsyncIterator[None]:
    """Serve for the length of the block. Signals, draining and the runtime are the caller's."""
    config = uvicorn.Config(
        app,
        http=_Http,  # h11, which bounds the size of headers
        ws=_WebSocket,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # four times the CPU, to save a sixth of the bytes
        ws_ping_timeout=None,  # a client that reads in real time answers late. A dead one fails to acknowledge
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=max(1, round(settings.send_seconds)),
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listening]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class _Http(H11Protocol):
    # uvicorn's own timer starts only after a first reply, and any byte stops it. This one waits for whole headers.
    _headers_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect_request()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._reset_if_cut_short()

    def on_response_complete(self) -> None:
        self._reset_if_cut_short()
        self._expect_request()
        super().on_response_complete()

    def handle_websocket_upgrade(self, event: Any) -> None:
        self._stop_timer()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _reset_if_cut_short(self) -> None:
        """HTTP/1.0, which proxies still speak, ends a stream by closing. Only a reset tells a failure from that."""
        if self.cycle and self.cycle.scope["http_version"] == "1.0":
            linger = struct.pack("ii", not self.cycle.response_complete, 0)
            with contextlib.suppress(OSError):  # the client has gone
                self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def _expect_request(self) -> None:
        self._stop_timer()
        self._headers_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _stop_timer(self) -> None:
        if self._headers_timer:
            self._headers_timer.cancel()

    def _close_if_idle(self) -> None:
        if not self.cycle or self.cycle.response_complete:
            self.transport.close()


class _WebSocket(WebSocketsSansIOProtocol):
    def handle_ping(self) -> None:
        super().handle_ping()
        if on_ping := getattr(self, "scope", {}).get(ON_PING):
            on_ping()
