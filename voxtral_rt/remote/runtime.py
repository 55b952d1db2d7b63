"""A runtime whose turns are rendered by a server. The session, with its order and its playback, stays here."""

import asyncio
import itertools
import os
import re
from collections.abc import Callable
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

import anyio
from msgspec.structs import asdict, replace

from voxtral_rt import protocol
from voxtral_rt.errors import (
    EngineError,
    IdleTimeoutError,
    InvalidOptionError,
    InvalidTextError,
    ShuttingDownError,
    UsageError,
    VoxtralError,
    error_from_code,
)
from voxtral_rt.model.checkpoint import check_voice
from voxtral_rt.options import TurnOptions, real_number
from voxtral_rt.remote.channel import Channel, Event
from voxtral_rt.remote.voices import References, VoicesClient
from voxtral_rt.runtime import Listener, Rendering, Runtime, VoiceInfo

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}
_MAX_IDLE_CHANNELS = 32
_REPORT_SECONDS = 0.25  # progress is reported in steps of this much audio
_MESSAGE_CHARS = 50_000  # at six bytes each at worst, well inside a message
_CLOSED = "The runtime is closed."
# The client's session decides what may be interrupted, and must always be able to end a turn.
_WIRE_SETTINGS = {"binary": True, "timings": True, "paced": True, "interruptible": True}


class RemoteRuntime(Runtime):
    """Each turn that is being rendered has a socket to itself. A socket that has closed is replaced when needed."""

    def __init__(
        self, url: str, *, api_key: str | None = None, connect_seconds: float = 10, ssl: SSLContext | None = None
    ) -> None:
        self.url = _endpoint(url)
        self._settings: dict[str, Any] = {"open_timeout": real_number("connect_seconds", connect_seconds, 0.001, 3_600)}
        if api_key:
            if not (isinstance(api_key, str) and re.fullmatch(r"[!-~]+", api_key.strip())):
                raise InvalidOptionError("api_key must be printable ASCII without spaces.")
            self._settings["additional_headers"] = {"Authorization": f"Bearer {api_key.strip()}"}
        if ssl:
            if not self.url.startswith("wss:"):
                raise InvalidOptionError("ssl needs a url that starts with wss or https.")
            self._settings["ssl"] = ssl
        if urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1"):
            self._settings["proxy"] = None  # a proxy's loopback is not ours
        self.model = ""
        self.references = References()
        self._voices_client = VoicesClient(self.url, self._settings)
        self._voices: tuple[str, ...] = ()
        self._presets: tuple[str, ...] = ()
        self._server_stores_voices = False
        self._running = False
        self._channels: set[Channel] = set()
        self._idle: list[Channel] = []
        self._turn_ids = itertools.count(1)

    async def start(self) -> None:
        if self._running:
            raise UsageError("The runtime has already been started.")
        self._running = True
        try:
            channel = self.take_channel()
            with anyio.move_on_after(2 * self._settings["open_timeout"]):
                await channel.settled.wait()
            if not (greeting := channel.greeting):
                raise channel.error or EngineError(f"{self.url} opened a socket, but is not a voxtral-rt server.")
        except BaseException:
            await self.aclose()
            raise
        self._voices, self.languages = greeting.voices, greeting.languages
        self._presets, self._server_stores_voices = greeting.presets or greeting.voices, bool(greeting.presets)
        self.default_voice, self.model = greeting.session["voice"], greeting.session["model"]
        self.give_back(channel)

    async def aclose(self) -> None:
        self._running = False
        self._idle.clear()
        self.references = References()
        channels = list(self._channels)
        for channel in channels:
            channel.close(EngineError(_CLOSED))
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*(channel.task for channel in channels), return_exceptions=True)

    def render(self, options: TurnOptions, listener: Listener) -> Rendering:
        return _RemoteRendering(self, str(next(self._turn_ids)), options, listener)

    @property
    def voices(self) -> tuple[str, ...]:
        """As the server last told them. `list_voices` asks again."""
        return self._voices

    def check_voice(self, options: TurnOptions) -> None:
        if options.voice is not None and not self._server_stores_voices:  # else only the server knows them
            check_voice(options.voice, self._voices)

    def voice_key(self, options: TurnOptions) -> str | None:
        """A stored voice may be replaced or removed without our knowing."""
        if options.ref_audio:
            return options.ref_audio.digest
        return options.voice if options.voice in self._presets else None

    async def list_voices(self) -> list[VoiceInfo]:
        voices = await self._voices_client.list()
        self._voices = tuple(info.name for info in voices)
        return voices

    async def add_voice(
        self,
        name: str,
        clip: str | os.PathLike[str] | bytes,
        *,
        consent: str | None = None,
        replace: bool = False,
        on_progress: Callable[[float], object] | None = None,
        **labels: Any,
    ) -> VoiceInfo:
        info = await self._voices_client.add(name, clip, consent, replace, labels)
        self._voices = tuple(dict.fromkeys([*self._voices, info.name]))
        if on_progress:
            on_progress(1.0)
        return info

    async def remove_voice(self, name: str) -> None:
        await self._voices_client.remove(name)
        self._voices = tuple(voice for voice in self._voices if voice != name)

    def take_channel(self, *, fresh: bool = False) -> Channel:
        if not self._running:
            raise EngineError(_CLOSED)
        while self._idle and not fresh:
            if not (channel := self._idle.pop()).error:
                return channel
        self._channels.add(channel := Channel(self.url, self._settings, self._channels.discard))
        return channel

    def give_back(self, channel: Channel) -> None:
        channel.on_event = channel.on_lost = None
        if not channel.error:
            self._idle.append(channel)
        if len(self._idle) > _MAX_IDLE_CHANNELS:
            self._idle.pop(0).close(EngineError(_CLOSED))


class _RemoteRendering:
    """Until the server answers, all that was sent is kept: a socket can die unnoticed while it is idle."""

    def __init__(self, runtime: RemoteRuntime, turn_id: str, options: TurnOptions, listener: Listener) -> None:
        self._runtime, self._id, self._clip = runtime, turn_id, options.ref_audio
        self._listener: Listener | None = listener
        self._channel: Channel | None = None
        self._unanswered: list[str] | None = []
        self._may_retry = False
        self._reported_seconds = 0.0
        self._connect(fresh=False)
        settings = asdict(options) | _WIRE_SETTINGS
        del settings["ref_audio"]
        if self._clip:  # without a voice of its own, the turn takes the socket's `ref_audio`
            del settings["voice"]
        # Held to the end of this pass of the loop, so that a whole turn is one message and one command to the engine.
        self._start: protocol.TurnStart | None = protocol.TurnStart(turn_id, settings)
        asyncio.get_running_loop().call_soon(self._send_start)

    def write(self, text: str) -> None:
        if self._start and not self._start.text:
            self._start, text = replace(self._start, text=text[:_MESSAGE_CHARS]), text[_MESSAGE_CHARS:]
        for start in range(0, len(text), _MESSAGE_CHARS):
            self._send(protocol.TextAppend(text[start : start + _MESSAGE_CHARS], self._id))

    def flush(self) -> None:
        self._send(protocol.TextCommit(self._id))

    def end(self) -> None:
        if self._start:
            self._start = replace(self._start, end=True)
        else:
            self._send(protocol.TextFlush(turn_id=self._id))

    def advance(self, seconds: float) -> None:
        if seconds >= self._reported_seconds + _REPORT_SECONDS:
            self._reported_seconds = seconds
            self._send(protocol.TurnPlayed(self._id, protocol.to_ms(seconds)))

    def cancel(self) -> None:
        if not self._start:
            self._send(protocol.TurnCancel(self._id))
        self._release()

    def _connect(self, *, fresh: bool) -> None:
        try:
            self._channel = channel = self._runtime.take_channel(fresh=fresh)
        except EngineError as error:
            self._channel = None
            asyncio.get_running_loop().call_soon(self._fail, error)
            return
        self._may_retry = channel.greeting is not None
        channel.on_event, channel.on_lost = self._on_event, self._on_lost
        if self._clip and channel.reference != self._clip.digest:
            channel.reference = self._clip.digest
            channel.send(self._runtime.references.message(self._clip))
        for message in self._unanswered or ():
            channel.send(message)

    def _send_start(self) -> None:
        start, self._start = self._start, None
        if start:
            self._send(start)

    def _send(self, message: object) -> None:
        self._send_start()
        if not self._channel:
            return
        try:
            text = protocol.to_text(message)
        except UnicodeEncodeError:
            listener = self._listener
            self.cancel()
            self._listener = listener
            error = InvalidTextError("The text holds half of a surrogate pair, so it is not valid Unicode.")
            asyncio.get_running_loop().call_soon(self._fail, error)
            return
        if self._unanswered is not None:
            self._unanswered.append(text)
        self._channel.send(text)

    def _release(self) -> None:
        if self._channel:
            self._runtime.give_back(self._channel)
        self._channel = self._listener = None

    def _on_event(self, event: Event) -> None:
        listener = self._listener
        if not listener or getattr(event, "turn_id", None) != self._id:
            return  # the tail of the turn that this socket carried before
        match event:
            case protocol.AudioDelta():
                listener.on_audio(event.audio_data, event.samples)
            case protocol.Timings():
                listener.on_segment(event.segment.timing())
            case protocol.TurnStarted():
                self._unanswered = None
                listener.on_admitted()
            case protocol.AudioDone():
                self._release()
                listener.on_end(event.status == "truncated")
            case protocol.Error() if event.error.name == ShuttingDownError.code and self._channel:
                self._channel.close(ShuttingDownError(event.error.message))
            case protocol.Error() if event.final:
                self._fail(error_from_code(event.error.name, event.error.message))

    def _on_lost(self, error: VoxtralError) -> None:
        if self._may_retry and self._unanswered is not None and isinstance(error, EngineError | IdleTimeoutError):
            self._connect(fresh=True)
        else:
            self._fail(error)

    def _fail(self, error: VoxtralError) -> None:
        listener = self._listener
        self._release()
        if listener:
            listener.on_error(error)


def _endpoint(url: str) -> str:
    """From the server's address, with or without a prefix under which the app is mounted."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
    except (ValueError, AttributeError):
        valid = False
    if not valid:
        raise InvalidOptionError("url must be the server's address, as in ws://127.0.0.1:8000.")
    if "@" in parts.netloc or parts.query:
        raise InvalidOptionError("url cannot hold a credential or a query. Pass the key as api_key.")
    prefix = parts.path.rstrip("/").removesuffix(protocol.REALTIME_PATH).removesuffix("/v1")
    return f"{_SCHEMES[parts.scheme]}://{parts.netloc}{prefix}{protocol.REALTIME_PATH}"
