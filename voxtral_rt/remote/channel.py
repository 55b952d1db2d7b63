"""One WebSocket to the server. It carries one turn at a time, and is kept for the next."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from voxtral_rt import protocol
from voxtral_rt.errors import EngineError, TextTooLongError, VoxtralError, error_from_code

Event = (
    protocol.SessionCreated
    | protocol.TurnStarted
    | protocol.AudioDelta
    | protocol.Timings
    | protocol.AudioDone
    | protocol.Error
)
_decode = msgspec.json.Decoder(Event).decode
_NEEDED_TYPES = {kind.__struct_config__.tag for kind in Event.__args__}
_CLOSE_SECONDS = 1.0
_MAX_EVENT_BYTES = 2**24
_MESSAGE_TOO_BIG = 1009


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """A redirect is a refusal. Following it would take the text, and perhaps the key, to another server."""
        return exc


class Channel:
    """Starts connecting at once. What is sent meanwhile waits, in order."""

    def __init__(self, url: str, settings: dict[str, Any], on_closed: Callable[["Channel"], None]) -> None:
        self._url, self._settings = url, settings
        self._outbox: asyncio.Queue[str | Awaitable[str]] = asyncio.Queue()  # bounded by the limit on a turn's text
        self._closing_error: VoxtralError | None = None
        self.reference: str | None = None  # the digest of the `ref_audio` that the server has for this socket
        self.greeting: protocol.SessionCreated | None = None
        self.error: VoxtralError | None = None  # why it is closed
        self.settled = asyncio.Event()  # it has been greeted, or has failed
        self.on_event: Callable[[Event], None] | None = None
        self.on_lost: Callable[[VoxtralError], None] | None = None
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(lambda _: on_closed(self))

    def send(self, message: str | Awaitable[str]) -> None:
        self._outbox.put_nowait(message)

    def close(self, error: VoxtralError) -> None:
        self.task.cancel()
        self._lose(error)

    def _lose(self, error: VoxtralError) -> None:
        if not self.error:
            self.error = error
            self.settled.set()
            if self.on_lost:
                self.on_lost(error)

    async def _run(self) -> None:
        error: VoxtralError = EngineError(f"The connection to {self._url} was lost.")
        try:
            options: dict[str, Any] = {"compression": None, "max_size": _MAX_EVENT_BYTES}
            socket = await _Connect(self._url, close_timeout=_CLOSE_SECONDS, **options, **self._settings)
            writer = asyncio.create_task(self._write(socket))
            try:
                async for message in socket:
                    self._dispatch(message)
            finally:
                writer.cancel()
                await socket.close()
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code == _MESSAGE_TOO_BIG:
                error = TextTooLongError("The turn's options or text are larger than the server's message limit.")
        except InvalidStatus as refusal:
            error = self._refusal(refusal)
        except (OSError, WebSocketException, msgspec.DecodeError) as cause:
            error = EngineError(f"Cannot use the server at {self._url}: {str(cause) or type(cause).__name__}")
        finally:
            self._lose(self._closing_error or error)

    async def _write(self, socket: ClientConnection) -> None:
        try:
            with contextlib.suppress(ConnectionClosed):  # the reader reports it
                while True:
                    message = await self._outbox.get()
                    await socket.send(message if isinstance(message, str) else await asyncio.shield(message))
        except VoxtralError as error:  # the message could not be made
            self.close(error)

    def _dispatch(self, message: str | bytes) -> None:
        try:
            event = protocol.unpack_audio(message) if isinstance(message, bytes) else _decode(message)
        except msgspec.ValidationError:
            if msgspec.json.decode(message, type=dict[str, Any]).get("type") in _NEEDED_TYPES:
                raise
            return  # an answer that we do not need, or an event of a later release
        if isinstance(event, protocol.SessionCreated):
            self.greeting = event
            self.settled.set()
        elif isinstance(event, protocol.Error) and event.turn_id is None:
            self._closing_error = error_from_code(event.error.name, event.error.message)
            self._lose(self._closing_error)
            self.task.cancel()
        elif self.on_event:
            self.on_event(event)

    def _refusal(self, refusal: InvalidStatus) -> VoxtralError:
        unknown = f"{self._url} answered HTTP {refusal.response.status_code} instead of opening a socket."
        return error_in(bytes(refusal.response.body)) or EngineError(unknown)


def error_in(body: bytes) -> VoxtralError | None:
    """From an HTTP reply. None for a proxy's page, or another server's."""
    try:
        error = json.loads(body)["error"]
        return error_from_code(error["code"], error["message"])
    except (ValueError, KeyError, TypeError):
        return None
