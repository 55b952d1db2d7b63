"""What all of one front end's connections share: the runtime, admission, draining, and the record of each turn."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from voxtral_rt.errors import EngineError, OverloadedError, ShuttingDownError, TextTooLongError, VoxtralError
from voxtral_rt.messages import FRAME_SECONDS
from voxtral_rt.protocol import Usage
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.server.metrics import REFUSALS, Metrics
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.server.uploads import Uploads
from voxtral_rt.session import Speech

logger = logging.getLogger("voxtral_rt.server")
STOPPING = "The server is stopping. Connect again."
_JITTER_SECONDS = 0.1  # the listener that gaps are counted for starts this long after the first audio
_CLIENT_BLAME_SECONDS = 1.0
_FAREWELL_SECONDS = 1.0  # for telling the turns that outlasted a drain


def log(event: str, level: int = logging.INFO, **fields: Any) -> None:
    """Fields are names and numbers of our own. A caller's text, ids and credentials never go here."""
    logger.log(level, "%s %s", event, fields, extra={"event": event, "fields": fields})


class Service:
    def __init__(self, runtime: VoxtralRuntime, settings: ServerSettings, metrics: Metrics | None = None) -> None:
        self.runtime, self.settings, self.metrics = runtime, settings, metrics or Metrics()
        self.uploads = Uploads(settings.send_seconds)
        self.starting = False  # held by `serve` until every worker listens
        self.draining = False
        self.after_drain: list[Callable[[], Awaitable[None]]] = []  # closes what the ASGI server knows nothing of
        self._connections: dict[object, Callable[[bool], None]] = {}
        self._no_connections = asyncio.Event()

    def check_ready(self) -> None:
        if self.draining:
            raise ShuttingDownError(STOPPING)
        if self.starting or not self.runtime.ready:
            raise EngineError("The engine is not running yet. Retry in a moment.")

    def check_room(self) -> None:
        self.check_ready()
        if self.metrics.total("connections") >= self.settings.max_connections:
            raise OverloadedError(f"The server has its {self.settings.max_connections:,} connections. Retry shortly.")

    def check_length(self, chars: int, limit: int | None = None) -> None:
        if chars > (limit := limit or self.settings.max_text_chars):
            raise TextTooLongError(f"A turn can have {limit:,} characters of text here, and this one has more.")

    @contextlib.contextmanager
    def connection(self, on_drain: Callable[[bool], None] = lambda overdue: None) -> Iterator[None]:
        """Admit a WebSocket or a speech request, or raise. `on_drain(overdue)` asks it to end its turns and close."""
        self.check_room()
        self._connections[key := object()] = on_drain
        self._no_connections.clear()
        self.metrics.add("connections")
        try:
            yield
        finally:
            self.metrics.add("connections", -1)
            del self._connections[key]
            if not self._connections:
                self._no_connections.set()

    async def drain(self) -> None:
        self.draining = True
        for overdue, seconds in ((False, self.settings.drain_seconds), (True, _FAREWELL_SECONDS)):
            for on_drain in list(self._connections.values()):
                on_drain(overdue)
            if self._connections:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._no_connections.wait(), seconds)
        for close in self.after_drain:
            await close()

    def note_refusal(self, error: VoxtralError) -> None:
        """For work that never became a turn."""
        self.count_refusal(error)
        log("refused", error=error.code)

    def count_refusal(self, error: VoxtralError) -> None:
        if error.code in REFUSALS:
            self.metrics.add(f'refusals_total{{reason="{error.code}"}}')


class TurnMeter:
    """Measures one turn as its audio leaves, and at its end writes one line of the log."""

    def __init__(self, service: Service, request_id: str, transport: str, *, live: bool) -> None:
        self._service, self._live = service, live
        self._fields = {"request_id": request_id, "transport": transport}
        self._asked_at: float | None = None
        self._first_audio_seconds: float | None = None
        self._runs_dry_at = math.inf  # for a listener who plays in real time
        self._client_is_late = False
        self._gaps = 0
        self.audio_seconds = 0.0

    def waited_for_client(self) -> None:
        """Text or leave to send has just come. If little audio was left by then, a gap is not the server's."""
        now = time.monotonic()
        self._asked_at = self._asked_at or now
        self._client_is_late |= now > self._runs_dry_at - _CLIENT_BLAME_SECONDS

    def reached_front(self) -> None:
        """Time spent behind the connection's earlier turns is not latency."""
        self._asked_at = self._asked_at and time.monotonic()

    def audio(self, seconds: float) -> None:
        now, metrics = time.monotonic(), self._service.metrics
        if self._first_audio_seconds is None:
            self._first_audio_seconds = now - (self._asked_at or now)
            self._runs_dry_at = now + _JITTER_SECONDS
            if self._live:
                metrics.observe_first_audio(self._first_audio_seconds)
        elif now > self._runs_dry_at:
            if self._live and not self._client_is_late:
                self._gaps += 1
                metrics.add("gaps_total")
                metrics.add("gap_seconds_total", now - self._runs_dry_at)
            self._runs_dry_at = now + _JITTER_SECONDS
        self._client_is_late = False
        self._runs_dry_at += seconds
        self.audio_seconds += seconds
        metrics.add("audio_seconds_total", seconds)

    def usage(self, speech: Speech) -> Usage:
        prompt = sum(segment.prompt_tokens for segment in speech.segments)
        frames = math.ceil(round(self.audio_seconds / FRAME_SECONDS, 6))
        return Usage(prompt, frames, prompt + frames)

    def end(self, outcome: str | VoxtralError, chars: int) -> None:
        status, error = ("failed", outcome) if isinstance(outcome, VoxtralError) else (outcome, None)
        self._service.metrics.add(f'turns_total{{status="{status}"}}')
        if error and not self.audio_seconds:
            self._service.count_refusal(error)
        first = self._first_audio_seconds
        log(
            "turn",
            status=status,
            error=error and error.code,
            chars=chars,
            audio_ms=round(1000 * self.audio_seconds),
            first_audio_ms=first and round(1000 * first, 1),
            gaps=self._gaps,
            **self._fields,  # type: ignore[arg-type]
        )
