"""Answering `POST /v1/audio/speech`. Headers wait for the first audio, so that an early failure is a real status."""

import asyncio
import base64
import contextlib
import itertools
import math
import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from voxtral_rt.audio.encoders import open_encoder
from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.errors import InvalidTextError, ShuttingDownError, TextTooLongError, VoxtralError
from voxtral_rt.server.replies import error_body, error_response
from voxtral_rt.server.service import STOPPING, Service, TurnMeter, log
from voxtral_rt.server.settings import MAX_UNSTREAMED_SECONDS
from voxtral_rt.server.speech_request import DIALECT_HEADER, SpeechRequest, find_dialect, read_request
from voxtral_rt.server.uploads import take_clip
from voxtral_rt.session import Speech, VoxtralSession

EXPOSED_HEADERS = (DIALECT_HEADER, "X-Voxtral-Format", "X-Voxtral-Status", "X-Sample-Rate", "X-Request-Id")
# A whole file leaves in pieces, so that it holds up no other stream. Each is a whole number of base64 groups.
_BODY_BYTES = 3 * 2**15
_JSON_START, _JSON_END = b'{"audio_data":"', b'"}'


class BrokenReplyError(RuntimeError):
    """Raised to the ASGI server, which then drops the connection. Only that shows every client that a reply failed."""


class SpeechEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, request, dialect = self._service, Request(scope, receive), None
        reply: _Reply | None = None

        def on_drain(overdue: bool) -> None:
            if overdue and reply:
                reply.abort(ShuttingDownError(STOPPING))

        try:
            with service.connection(on_drain), contextlib.suppress(ClientDisconnect):
                async with service.uploads.read(request, "ref_audio", required=False) as body:
                    dialect = find_dialect(body, request.headers)
                    if body.get("ref_audio"):
                        body["ref_audio"] = await take_clip(body, "ref_audio")
                    reply = _Reply(service, read_request(service, body, dialect), send)
                    error = await reply.run(receive)
                if error:
                    await error_response(error, mistral=dialect == "mistral")(scope, receive, send)
        except VoxtralError as error:
            service.note_refusal(error)
            await error_response(error, mistral=dialect == "mistral")(scope, receive, send)


class _Reply:
    def __init__(self, service: Service, request: SpeechRequest, send: Send) -> None:
        self._service, self._request, self._transmit = service, request, send
        self._request_id = secrets.token_hex(8)
        self._format = FORMATS[request.options.format]
        self._streamed = request.delivery in ("bytes", "events")
        self._meter = TurnMeter(service, self._request_id, "http", live=request.options.live and self._streamed)
        self._outcome: str | VoxtralError = "interrupted"
        self._started = False
        self._speech: Speech | None = None
        self._failure: VoxtralError | None = None

    def abort(self, error: VoxtralError) -> None:
        self._failure = error
        if self._speech:
            self._speech.interrupt()

    async def run(self, receive: Receive) -> VoxtralError | None:
        """Gives the error if the turn failed before anything was sent."""
        speaking, listening = asyncio.create_task(self._speak()), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([speaking, listening], return_when=asyncio.FIRST_COMPLETED)
            if speaking.done():  # otherwise the client has gone: nothing else can be received
                speaking.result()
        except TimeoutError:
            log("dropped", request_id=self._request_id, reason="not_reading")
            raise BrokenReplyError("The client stopped reading.") from None
        except OSError:
            pass
        finally:
            speaking.cancel()
            listening.cancel()
            self._meter.end(self._outcome, len(self._request.text))
            await asyncio.gather(speaking, listening, return_exceptions=True)
        if not isinstance(self._outcome, VoxtralError):
            return None
        if self._started:
            raise BrokenReplyError(f"The turn failed part of the way through: {self._outcome.code}.")
        return self._outcome

    async def _speak(self) -> None:
        request, options = self._request, msgspec.structs.asdict(self._request.options)
        options["interruptible"] = True  # HTTP has no barge-in, and `abort` must be able to end any turn
        if not self._streamed and self._format.container:
            options["format"] = "float32_24000"  # a file whose header has its true length is encoded here
        self._meter.waited_for_client()
        try:
            async with VoxtralSession(self._service.runtime, **options) as session:
                speech = self._speech = session.say(request.text)
                await (self._stream(speech) if self._streamed else self._send_whole(speech))
        except VoxtralError as error:
            self._outcome = error.with_traceback(None)  # its frames would hold the turn until a full collection
            if self._started and request.delivery == "events":
                await self._send_body(_event("speech.audio.error", error=error_body(error)))

    async def _stream(self, speech: Speech) -> None:
        events = self._request.delivery == "events"
        field = "audio_data" if self._request.dialect == "mistral" else "audio"
        async for chunk in speech:
            if not self._started:
                if not speech.segments:
                    continue  # the header of an empty file
                await self._send_headers("text/event-stream" if events else self._format.media_type)
            self._meter.audio(chunk.seconds)
            await self._send_body(_event("speech.audio.delta", **{field: chunk.data}) if events else chunk.data)
        status = self._conclude(speech)
        ending = _event("speech.audio.done", status=status, usage=self._usage(speech)) if events else b""
        await self._send_body(ending, more=False)

    async def _send_whole(self, speech: Speech) -> None:
        encoder = open_encoder(self._format.name, whole=True) if self._format.container else None
        bare = bytearray()
        async for chunk in speech:
            self._meter.audio(chunk.seconds)
            if self._meter.audio_seconds > MAX_UNSTREAMED_SECONDS:
                raise TextTooLongError(f"A reply can last {MAX_UNSTREAMED_SECONDS:,} s unless it is streamed.")
            if encoder:
                encoder.encode(np.frombuffer(chunk.data, np.float32))
            else:
                bare += chunk.data
        status = ("X-Voxtral-Status", self._conclude(speech))
        audio = memoryview(b"".join(piece.data for piece in encoder.finish()) if encoder else bare)
        pieces = (audio[start : start + _BODY_BYTES] for start in range(0, len(audio), _BODY_BYTES))
        if self._request.delivery == "json":
            length = len(_JSON_START) + 4 * math.ceil(len(audio) / 3) + len(_JSON_END)
            await self._send_headers("application/json", ("Content-Length", length), status)
            body = itertools.chain([_JSON_START], map(base64.b64encode, pieces), [_JSON_END])
        else:
            await self._send_headers(self._format.media_type, ("Content-Length", len(audio)), status)
            body = itertools.chain(map(bytes, pieces))
        for piece in body:
            await asyncio.sleep(0)
            await self._send_body(piece)
        await self._send_body(b"", more=False)

    def _conclude(self, speech: Speech) -> str:
        if self._failure:
            raise self._failure
        if not self._meter.audio_seconds:
            raise InvalidTextError("input has nothing that can be spoken.")
        self._outcome = status = "truncated" if speech.truncated else "completed"
        return status

    def _usage(self, speech: Speech) -> object:
        usage = self._meter.usage(speech)
        if self._request.dialect == "mistral":
            return usage
        names = ("input_tokens", "output_tokens", "total_tokens")
        return dict(zip(names, msgspec.structs.astuple(usage), strict=True))

    def _headers(self, media_type: str) -> Iterator[tuple[str, object]]:
        yield "Content-Type", media_type
        yield "Cache-Control", "no-store"
        yield "X-Accel-Buffering", "no"  # nginx would hold the audio back
        yield "X-Request-Id", self._request_id
        yield DIALECT_HEADER, self._request.dialect
        yield "X-Voxtral-Format", self._format.name
        yield "X-Sample-Rate", self._format.sample_rate

    async def _send_headers(self, media_type: str, *more: tuple[str, object]) -> None:
        self._started = True
        headers = [(name.lower().encode(), str(value).encode()) for name, value in (*self._headers(media_type), *more)]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def _send_body(self, body: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _send(self, message: Message) -> None:
        async with asyncio.timeout(self._service.settings.send_seconds):
            await self._transmit(message)


def _event(name: str, **fields: Any) -> bytes:
    """Mistral's client needs the `event:` line, and fails on a closing `[DONE]`."""
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode({"type": name, **fields}))
