"""The routes."""

import contextlib
import math
import time
from collections.abc import AsyncIterator
from typing import Any

import anyio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute

from voxtral_rt.errors import EngineError, VoxtralError
from voxtral_rt.options import require, whole_number
from voxtral_rt.protocol import REALTIME_PATH
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.server.access import TOKENS_PATH, AccessGate, Credentials
from voxtral_rt.server.metrics import engine_series
from voxtral_rt.server.replies import error_response, json_response, read_object
from voxtral_rt.server.service import Service
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.server.speech_reply import EXPOSED_HEADERS, SpeechEndpoint
from voxtral_rt.server.voices import Voices
from voxtral_rt.server.webrtc import WebRTCEndpoint
from voxtral_rt.server.websocket import RealtimeEndpoint

_TOKEN_SECONDS, _MAX_TOKEN_SECONDS = 60, 3_600
_STATS_SECONDS = 2.0


class VoxtralApp(Starlette):
    """Run by itself, it starts and closes its runtime. A mounted app gets no lifespan, so its owner does that."""

    def __init__(self, service: Service) -> None:
        self._service, self._credentials = service, Credentials(service.settings.api_key)
        self._webrtc = WebRTCEndpoint(service)
        middleware = [Middleware(AccessGate, service, self._credentials)]
        if origins := service.settings.allow_origins:  # outermost, because a preflight carries no credential
            exposed = (*EXPOSED_HEADERS, "Retry-After", "Location", "Link")
            methods = ("GET", "POST", "DELETE")
            middleware.insert(0, Middleware(CORSMiddleware, origins, methods, ("*",), expose_headers=exposed))
        super().__init__(
            routes=[
                WebSocketRoute(REALTIME_PATH, RealtimeEndpoint(service)),
                Route("/v1/audio/speech", SpeechEndpoint(service), methods=["POST"]),
                *self._webrtc.routes,
                *Voices(service).routes,
                Route(TOKENS_PATH, self._token, methods=["POST"]),
                Route("/v1/models", self._models),
                Route("/healthz", self._health),
                Route("/readyz", self._readiness),
                Route("/metrics", self._metrics),
            ],
            middleware=middleware,
            exception_handlers={VoxtralError: _on_error, HTTPException: _on_error, ClientDisconnect: _on_error},
            lifespan=self._lifespan,
        )

    async def drain(self) -> None:
        """Refuse new work, and wait up to `drain_seconds` for the turns that have started."""
        await self._service.drain()

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        runtime = self._service.runtime
        async with contextlib.nullcontext() if runtime.ready else runtime, contextlib.aclosing(self._webrtc):
            yield

    async def _health(self, _: Request) -> Response:
        return json_response({"status": "ok"})

    async def _readiness(self, _: Request) -> Response:
        self._service.check_ready()
        return json_response({"status": "ready"})

    async def _metrics(self, _: Request) -> Response:
        runtime, stats = self._service.runtime, None
        with contextlib.suppress(EngineError), anyio.move_on_after(_STATS_SECONDS):
            stats = await runtime.stats() if runtime.ready else None
        text = self._service.metrics.exposition(engine_series(stats, runtime.info.max_streams if stats else 0))
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _token(self, request: Request) -> Response:
        body = await read_object(request, self._service.settings.send_seconds)
        seconds = whole_number("expires_in", body.pop("expires_in", _TOKEN_SECONDS), 1, _MAX_TOKEN_SECONDS)
        require("The body", list(body), not body, "empty but for expires_in")
        expires_at = math.ceil(time.time()) + seconds
        content = {"token": self._credentials.token(expires_at), "expires_at": expires_at}
        return json_response(content, headers={"Cache-Control": "no-store"})

    async def _models(self, _: Request) -> Response:
        model = {"id": self._service.runtime.model_name, "object": "model", "created": 0, "owned_by": "voxtral-rt"}
        return json_response({"object": "list", "data": [model]})


def create_app(runtime: VoxtralRuntime, **settings: Any) -> VoxtralApp:
    """The server as an ASGI app. `settings` are the fields of `ServerSettings`, such as `api_key`."""
    require("runtime", runtime, isinstance(runtime, VoxtralRuntime), "a VoxtralRuntime with an engine of its own")
    return VoxtralApp(Service(runtime, ServerSettings(**settings)))


async def _on_error(_: Request, error: Exception) -> Response:
    if isinstance(error, VoxtralError):
        return error_response(error)
    if not isinstance(error, HTTPException):
        return Response(status_code=400)  # the client has gone
    code = "not_found" if error.status_code == 404 else "method_not_allowed"
    body = {"message": error.detail, "type": "invalid_request_error", "param": None, "code": code, "retryable": False}
    return json_response({"error": body}, error.status_code, dict(error.headers or {}))
