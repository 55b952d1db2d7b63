"""One Media Streams socket: Twilio's messages in, the output's messages out."""

import asyncio
import contextlib
from typing import Annotated

import msgspec
from starlette.types import Receive, Send

from voxtral_rt.errors import IdleTimeoutError, InvalidMessageError
from voxtral_rt.telephony import line
from voxtral_rt.telephony.call import Call, Key
from voxtral_rt.telephony.output import TwilioOutput

MAX_MESSAGE_CHARS = 65_536
_Sid = Annotated[str, msgspec.Meta(pattern=r"\A[\w-]{1,64}\Z")]  # safe in a log
MEDIA_FORMAT = {"encoding": "audio/x-mulaw", "sampleRate": line.RATE, "channels": 1}


class Start(msgspec.Struct, rename="camel"):
    stream_sid: _Sid
    call_sid: _Sid
    media_format: dict[str, object]
    custom_parameters: dict[str, str] = {}


class _Media(msgspec.Struct, gc=False):
    payload: bytes


class _Mark(msgspec.Struct, gc=False):
    name: str


class _Dtmf(msgspec.Struct):
    digit: str


class _Message(msgspec.Struct, rename="camel", gc=False):
    """Unknown events and fields pass, since Twilio may add some."""

    event: str
    stream_sid: str | None = None
    start: Start | None = None
    media: _Media | None = None
    mark: _Mark | None = None
    dtmf: _Dtmf | None = None


_decode = msgspec.json.Decoder(_Message).decode


class Stream:
    """The coroutines raise a `VoxtralError` for a stream that is not as Twilio's are."""

    def __init__(self, receive: Receive, send: Send, idle_seconds: float) -> None:
        self._receive, self._send, self._idle_seconds = receive, send, idle_seconds
        self._messages = 0
        self.caller_left = False

    async def start(self, seconds: float) -> Start | None:
        """None if the socket closes first."""
        try:
            async with asyncio.timeout(seconds):
                message = await self._next()
                if message and message.event == "connected":
                    message = await self._next()
        except TimeoutError:
            raise IdleTimeoutError(f"The stream did not start within {seconds:g} s.") from None
        if not message:
            return None
        if message.event != "start" or not message.start:
            raise InvalidMessageError("The stream did not begin with a start message.")
        if any(message.start.media_format.get(name) != value for name, value in MEDIA_FORMAT.items()):
            raise InvalidMessageError("The stream's audio is not mono mu-law at 8 kHz.")
        return message.start

    async def read(self, sid: str, call: Call, output: TwilioOutput) -> None:
        """Until the caller hangs up or the socket closes."""
        while message := await self._next():
            self._messages += 1
            event = message.event
            if event not in ("media", "mark", "dtmf", "stop", "start"):
                continue
            if message.stream_sid != sid:
                raise InvalidMessageError(f"A {event} message belongs to another stream.")
            if event == "media" and message.media:
                call._on_audio(message.media.payload)
            elif event == "mark" and message.mark:
                output.on_mark(message.mark.name)
            elif event == "dtmf" and message.dtmf and message.dtmf.digit in line.KEYS:
                call._on_input(Key(message.dtmf.digit))
            elif event == "stop":
                self.caller_left = True
                return
            else:
                raise InvalidMessageError(f"A {event} message is incomplete or out of place.")

    async def write(self, output: TwilioOutput) -> None:
        """Until the socket closes."""
        with contextlib.suppress(Exception):  # each ASGI server has its own for that
            while await output.has_mail.wait():
                output.has_mail.clear()
                while output.outbox:
                    await self._send({"type": "websocket.send", "text": output.outbox.popleft()})

    async def watch(self, output: TwilioOutput) -> None:
        """Twilio sends audio all the time. Marks also stop when it has stopped reading."""
        while True:
            before = self._messages
            await asyncio.sleep(self._idle_seconds)
            if self._messages == before or output.waited_seconds > self._idle_seconds:
                raise IdleTimeoutError(f"Twilio has sent no audio, or played none, for {self._idle_seconds:g} s.")

    async def _next(self) -> _Message | None:
        received = await self._receive()
        if received["type"] != "websocket.receive":
            return None
        text = received.get("text")
        if text is None or len(text) > MAX_MESSAGE_CHARS:
            raise InvalidMessageError(f"A message must be text of at most {MAX_MESSAGE_CHARS:,} characters.")
        try:
            return _decode(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidMessageError(f"A message is malformed: {error}.") from None
