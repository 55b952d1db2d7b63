"""What a handler is given."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

import numpy as np

from voxtral_rt.audio.activity import SpeechDetector
from voxtral_rt.audio.samples import Samples, to_frame
from voxtral_rt.errors import CallEndedError, UsageError
from voxtral_rt.options import check_seconds, whole_number
from voxtral_rt.telephony import line, twiml
from voxtral_rt.telephony.session import CallSession

logger = logging.getLogger("voxtral_rt.telephony")
CALLER, CALLED, TOKEN = RESERVED_PARAMETERS = ("voxtral_from", "voxtral_to", "voxtral_token")
_UNREAD_AUDIO_SECONDS, _UNREAD_INPUTS = 60, 64
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Key:
    digit: str  # 0 to 9, * or #


@dataclass(frozen=True)
class Utterance:
    pcm: bytes = field(repr=False)  # mono int16 at 8 kHz

    def samples(self, sample_rate: int = 16_000) -> Samples:
        """As float32, which speech recognisers take."""
        frame = to_frame(np.frombuffer(self.pcm, np.int16), "s16", line.RATE)
        return np.frombuffer(line.resample([frame], "flt", sample_rate), np.float32).copy()


class Call:
    """One telephone call. Speak with `session`; the handler's return hangs up."""

    def __init__(self, session: CallSession, sid: str, parameters: dict[str, str], barge_in: bool) -> None:
        self.session, self.sid = session, sid
        self.caller, self.called = parameters.get(CALLER, ""), parameters.get(CALLED, "")
        self.parameters = {name: value for name, value in parameters.items() if name not in RESERVED_PARAMETERS}
        self._detector = SpeechDetector(line.RATE, session.interrupt, self._on_utterance) if barge_in else None
        self._audio, self._inputs = bytearray(), deque[Key | Utterance](maxlen=_UNREAD_INPUTS)
        self._has_input = asyncio.Event()
        session._on_turn_done = self._has_input.set
        self._reader: asyncio.Future[None] | None = None  # cheaper than an event, fifty times a second
        self._reading: object = None  # stands for the newest iteration of `audio`
        self._warned = False
        self._over = asyncio.Event()
        self._next_verb: Element | None = None  # what Twilio does after the stream; None is the fallback

    @property
    def ended(self) -> bool:
        return self._over.is_set()

    async def wait_ended(self) -> None:
        await self._over.wait()

    async def audio(self) -> AsyncIterator[bytes]:
        """The caller's audio as mono int16 at 8 kHz, from the first that is unread until the call ends."""
        # A loop that was left with `break` is closed only later, so the newest takes over.
        self._reading = reading = object()
        self._wake_reader()
        loop = asyncio.get_running_loop()
        try:
            while self._audio or not self.ended:
                if self._reading is not reading:
                    raise UsageError("The call's audio can have one reader at a time, and another has begun.")
                if self._audio:
                    unread, self._audio = self._audio, bytearray()
                    yield line.decode(unread)
                else:
                    self._reader = loop.create_future()
                    await self._reader
        finally:
            if self._reading is reading:
                self._reading = None

    async def listen(self, timeout: float | None = None) -> Key | Utterance | None:
        """The caller's next key or, with `barge_in`, utterance. None after `timeout` seconds in which nobody speaks.

        Raises `CallEndedError` once the call is over and all its input has been taken. Cancelling loses nothing.
        Instead of waiting, it raises the error of the last turn if that has failed and was not awaited.
        """
        return self._inputs.popleft() if await self._wait_for_input(timeout) else None

    async def read_digits(self, count: int = 1, timeout: float | None = 5.0) -> str:
        """Keys, until there are `count`, the caller presses # or `timeout` passes. Each interrupts the session.

        The # is left out. What the caller says meanwhile is dropped.
        """
        whole_number("count", count, 1, 1_000)
        digits = ""
        while len(digits) < count and (heard := await self.listen(timeout)):
            if isinstance(heard, Key):
                self.session.interrupt()
                if heard.digit == "#":
                    break
                digits += heard.digit
        return digits

    async def hang_up(self) -> None:
        """End the call once all that is queued has been played. Harmless if it has ended.

        Like `listen`, it raises instead if the last turn has failed and was not awaited.
        """
        await self._play_out()
        if not self.ended and (error := self.session._take_unseen_failure()):
            raise error
        self._end(twiml.verb("Hangup"))

    async def transfer(self, number: str) -> None:
        """Like `hang_up`, but Twilio then connects the caller to `number`: +15555550100, or a `sip:` address."""
        dial = twiml.dial(number)
        await self._play_out()  # if that fails, a person is all the more needed
        self._end(dial)

    async def _play_out(self) -> None:
        self.session.resume()
        while not self.ended and self.session.speaking:
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait_for_input(self, timeout: float | None) -> bool:
        time = asyncio.get_running_loop().time
        patience = None if timeout is None else check_seconds("timeout", timeout)
        spoken_at = time()
        while not self._inputs:
            if self.ended:
                raise CallEndedError("The call has ended.")
            if error := self.session._take_unseen_failure():
                raise error
            if self.session.speaking or (self._detector and self._detector.speaking):
                spoken_at = time()
            elif patience is not None and time() >= spoken_at + patience:
                return False
            self._has_input.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if patience is None else 2 * _POLL_SECONDS):
                    await self._has_input.wait()
        return True

    def _end(self, next_verb: Element | None = None) -> None:
        if not self.ended:
            self._next_verb = next_verb
            if self._detector:
                self._detector.close()
            self._over.set()
            self._has_input.set()
            self._wake_reader()

    def _wake_reader(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)

    def _on_audio(self, mulaw: bytes) -> None:
        self._audio += mulaw
        if len(self._audio) > _UNREAD_AUDIO_SECONDS * line.RATE:
            del self._audio[: -_UNREAD_AUDIO_SECONDS * line.RATE]
            if self._reading and not self._warned:
                self._warned = True
                logger.warning("Call %s: its reader is a minute behind, so the oldest audio is dropped.", self.sid)
        self._wake_reader()
        if self._detector:
            self._detector.push(line.decode(mulaw))

    def _on_utterance(self, pcm: bytes) -> None:
        self._on_input(Utterance(pcm))

    def _on_input(self, heard: Key | Utterance) -> None:
        if self._detector:
            self.session.interrupt()  # for an utterance, whatever began while the caller was speaking
        self._inputs.append(heard)
        self._has_input.set()
