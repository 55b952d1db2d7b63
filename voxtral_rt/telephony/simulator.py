"""Twilio and a caller, for testing any Media Streams bot in real time."""

import asyncio
import contextlib
import itertools
import os
import secrets
import wave
from collections.abc import AsyncIterator, Callable
from typing import Any, Self
from urllib.parse import urlencode, urljoin
from xml.etree.ElementTree import Element

import av
import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from voxtral_rt.audio.files import atomic_write
from voxtral_rt.errors import InvalidOptionError, SimulatedCallError
from voxtral_rt.options import require
from voxtral_rt.telephony import line
from voxtral_rt.telephony.app import TwilioApp
from voxtral_rt.telephony.playout import Playout
from voxtral_rt.telephony.stream import MEDIA_FORMAT
from voxtral_rt.telephony.webhook_client import TIMEOUT_SECONDS, WebhookClient, read_stream

_FRAME_SAMPLES, _FRAME_SECONDS = 160, 0.02
_MAX_REDIRECTS = 10
_MAX_FILE_SECONDS = 3_600


class _Handshake(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # Twilio wants a 101


class SimulatedCall:
    """`async with` dials the webhook at `url`, and hangs up at the end. Connections go to `via`, if it is given.

    What Twilio would reject raises `SimulatedCallError`, from the next method that waits or at the end of the block.
    Times are in seconds from the start of the stream.
    """

    def __init__(
        self,
        url: str,
        auth_token: str,
        *,
        via: str | None = None,
        caller: str = "+15555550100",
        called: str = "+15555550199",
    ) -> None:
        self._url, self._client = url, WebhookClient(url, auth_token, via)
        self.sid, self._stream_sid, account = (kind + secrets.token_hex(16) for kind in ("CA", "MZ", "AC"))
        self._ids = {"accountSid": account, "callSid": self.sid}
        self._form = {"AccountSid": account, "CallSid": self.sid, "From": caller, "To": called, "Direction": "inbound"}
        self._playout = Playout(self._stream_sid)
        self._sequence = itertools.count(1)
        self._voice, self._keys = bytearray(), list[str]()  # what the caller has yet to send
        self._began = 0.0
        self._length: int | None = 0  # in samples; None while the stream runs
        self._leaving = False
        self.verbs: list[tuple[str, str]] = []  # what Twilio did besides the stream, such as ("Say", "Sorry.")

    @classmethod
    @contextlib.asynccontextmanager
    async def to(cls, app: TwilioApp, parameters: dict[str, str] | None = None, **numbers: str) -> AsyncIterator[Self]:
        """Serve `app` on loopback, and call it."""
        url = f"{app.webhook_url}?{urlencode(parameters)}" if parameters else app.webhook_url
        async with app.listen() as address, cls(url, app._keys[0], via=address, **numbers) as call:
            yield call

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
        try:
            while self._length is not None and not self.ended:
                await asyncio.wait([self._task], timeout=_FRAME_SECONDS / 4)
            self._check()
        except BaseException:
            self._task.cancel()
            raise
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        try:
            with contextlib.suppress(SimulatedCallError) if kind else contextlib.nullcontext():
                await self.hang_up()
        finally:
            self._task.cancel()

    @property
    def ended(self) -> bool:
        return self._task.done()

    @property
    def seconds(self) -> float:
        return self._now() / line.RATE

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The start and end of each unbroken stretch of the bot's audio. A gap in a turn makes two."""
        now = self._now()
        return [(start / line.RATE, min(end, now) / line.RATE) for start, end in self._playout.spans]

    @property
    def played_seconds(self) -> float:
        return sum(end - start for start, end in self.spans)

    @property
    def clears(self) -> list[float]:
        return [at / line.RATE for at in self._playout.clears]

    @property
    def heard(self) -> bytes:
        """What the caller has heard, silences included, as mono int16 at 8 kHz."""
        now = self._now()
        return line.decode(self._playout.tape[:now].ljust(now, line.SILENCE))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `heard` as a WAV file."""
        with atomic_write(path) as file, wave.open(file, "wb") as writer:
            writer.setparams((1, 2, line.RATE, 0, "NONE", ""))
            writer.writeframes(self.heard)

    async def play(self, audio: str | os.PathLike[str] | bytes) -> None:
        """Speak as the caller: an audio file, or mono int16 at 8 kHz. Returns when it is over, or the call is."""
        pcm = audio if isinstance(audio, bytes) else await asyncio.to_thread(_read_audio, audio)
        bare = len(pcm) % 2 == 0 and not pcm.startswith(b"RIFF")
        require("audio", pcm[:12], bare, "a file's path, or bare int16 samples")
        self._require_line()
        self._voice += line.encode(pcm)
        await self._until(lambda: not self._voice or self.ended)

    async def press(self, digits: str) -> None:
        require("digits", digits, isinstance(digits, str) and line.KEYS.issuperset(digits), "keys: 0 to 9, * and #")
        self._require_line()
        self._keys += digits
        await self._until(lambda: not self._keys or self.ended)

    async def wait_for_speech(self, timeout: float = 30) -> None:
        """Until the bot's audio is playing."""
        await self._until(lambda: len(self._playout.tape) > self._now(), timeout, "speak")

    async def wait_for_silence(self, seconds: float = 0.5, timeout: float = 120) -> None:
        """Until the bot's audio has stopped for `seconds`, or the call has ended."""
        began = self._now()

        def silent() -> bool:
            return self.ended or self._now() >= max(len(self._playout.tape), began) + seconds * line.RATE

        await self._until(silent, timeout, "fall silent")

    async def wait_for_hang_up(self, timeout: float = 120) -> None:
        await self._until(lambda: self.ended, timeout, "hang up")

    async def hang_up(self) -> None:
        self._leaving = True
        await self._until(lambda: self.ended)

    def _now(self) -> int:
        if self._length is not None:
            return self._length
        return round((self._task.get_loop().time() - self._began) * line.RATE)

    def _check(self) -> None:
        if self.ended:
            self._task.result()

    def _require_line(self) -> None:
        self._check()
        if self.ended:
            raise SimulatedCallError(f"The call has ended. Twilio's verbs were {self.verbs}.")

    async def _until(self, reached: Callable[[], bool], timeout: float | None = None, action: str = "") -> None:
        try:
            async with asyncio.timeout(timeout):
                while not reached():
                    self._require_line()
                    await asyncio.wait([self._task], timeout=_FRAME_SECONDS)
        except TimeoutError:
            raise SimulatedCallError(f"The bot did not {action} within {timeout:g} s.") from None
        self._check()

    async def _run(self) -> None:
        url = self._url
        for _ in range(_MAX_REDIRECTS):
            status = "in-progress" if self._began else "ringing"
            following = await self._follow(await self._client.fetch(url, self._form | {"CallStatus": status}))
            if following is None:
                return
            url = urljoin(url, following)
        raise SimulatedCallError(f"The TwiML redirected {_MAX_REDIRECTS} times.")

    async def _follow(self, verbs: list[Element]) -> str | None:
        """Gives the URL of the TwiML that follows, if any does."""
        for verb in verbs:
            text = "".join(verb.itertext()).strip()
            if verb.tag == "Redirect":
                return text
            if verb.tag == "Connect":
                await self._stream(*read_stream(verb))
            else:
                self.verbs.append((verb.tag, text))
            if self._leaving or verb.tag in ("Hangup", "Reject"):
                break
            if verb.tag == "Connect" and "action" in verb.attrib:
                return verb.attrib["action"]
        return None

    async def _stream(self, url: str, parameters: dict[str, str]) -> None:
        try:
            socket = await _Handshake(
                self._client.socket_url(url),
                additional_headers=self._client.headers(url, {}),
                open_timeout=TIMEOUT_SECONDS,
                close_timeout=1,
                compression=None,
                ping_interval=None,
                max_size=None,
                proxy=None,
            )
        except (OSError, WebSocketException) as error:
            raise SimulatedCallError(f"Twilio error 31920: cannot open the stream at {url}: {error}") from None
        start = self._ids | {"streamSid": self._stream_sid, "tracks": ["inbound"], "mediaFormat": MEDIA_FORMAT}
        self._began, self._length = self._began or asyncio.get_running_loop().time(), None
        caller = asyncio.create_task(self._call(socket, start | {"customParameters": parameters}))
        try:
            async for text in socket:
                self._playout.take(text, self._now())
        except ConnectionClosed as closed:
            if closed.sent and not closed.rcvd_then_sent and closed.sent.code != 1000:
                raise SimulatedCallError(
                    f"Twilio error 31924: the bot broke the WebSocket protocol: {closed}"
                ) from None
        finally:
            caller.cancel()
            self._length = self._now()
            self._playout.cut(self._length)
            await socket.close()

    async def _call(self, socket: ClientConnection, start: dict[str, Any]) -> None:
        async def send(event: str, content: dict[str, Any]) -> None:
            numbered = {"event": event, "sequenceNumber": str(next(self._sequence)), "streamSid": self._stream_sid}
            await socket.send(msgspec.json.encode(numbered | {event: content}), text=True)

        time = asyncio.get_running_loop().time
        with contextlib.suppress(ConnectionClosed):
            await socket.send('{"event":"connected","protocol":"Call","version":"1.0.0"}')
            await send("start", start)
            began, frames = time(), 0
            while not self._leaving:
                audio = self._voice[:_FRAME_SAMPLES].ljust(_FRAME_SAMPLES, line.SILENCE)
                del self._voice[:_FRAME_SAMPLES]
                position = {"chunk": str(frames + 1), "timestamp": str(20 * frames)}
                await send("media", {"track": "inbound", **position, "payload": audio})
                for name in self._playout.due_marks(self._now()):
                    await send("mark", {"name": name})
                if self._keys:
                    await send("dtmf", {"track": "inbound_track", "digit": self._keys.pop(0)})
                frames += 1
                await asyncio.sleep(began + frames * _FRAME_SECONDS - time())
            await send("stop", self._ids)
            await socket.close()


def _read_audio(path: str | os.PathLike[str]) -> bytes:
    try:
        # As an open file, because FFmpeg would take some names for addresses.
        with open(path, "rb") as file, av.open(file, "r") as container:
            if not container.streams.audio or (container.duration or 0) > _MAX_FILE_SECONDS * av.time_base:
                raise InvalidOptionError(f"Cannot play {path}: it has no audio, or over an hour of it.")
            pcm = line.resample(container.decode(audio=0), "s16", line.RATE)
    except (OSError, av.FFmpegError) as error:
        raise InvalidOptionError(f"Cannot play {path}: {error.strerror}.") from None
    if not pcm:
        raise InvalidOptionError(f"Cannot play {path}: it has no audio.")
    return pcm
