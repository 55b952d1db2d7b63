"""One turn of the realtime protocol: a `Speech` told as events."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from voxtral_rt.errors import VoxtralError
from voxtral_rt.options import LEAD_SECONDS
from voxtral_rt.protocol import (
    AudioDelta,
    AudioDone,
    Error,
    ErrorDetail,
    Segment,
    Timings,
    TurnCancelled,
    TurnStarted,
    pack_audio,
    to_ms,
    to_text,
)
from voxtral_rt.runtime import SegmentTiming
from voxtral_rt.server.realtime_settings import RealtimeSettings
from voxtral_rt.server.service import TurnMeter
from voxtral_rt.server.webrtc_track import SpeechTrack
from voxtral_rt.session import SpeechStream

Send = Callable[[str | bytes], Awaitable[None]]


class RealtimeTurn:
    """`final` is set before the final event is queued and checked before each other one, so none can follow it."""

    def __init__(
        self,
        id: str,
        speech: SpeechStream,
        settings: RealtimeSettings,
        meter: TurnMeter,
        track: SpeechTrack | None,
        *,
        announce: bool,
    ) -> None:
        self._track = track
        self.id, self.speech, self.settings, self._meter, self._announce = id, speech, settings, meter, announce
        self.taking_text = True
        self.final = False
        self.chars = 0
        self._active_at = time.monotonic()
        self._played_seconds = 0.0  # as the client last reported
        self._resumed: asyncio.Event | None = None  # set up only while the audio waits for `turn.played`
        self._failure: VoxtralError | None = None
        self._timings_sent: tuple[SegmentTiming, ...] = ()

    def write(self, text: str) -> None:
        self.chars += len(text)
        self._active_at = time.monotonic()
        self._meter.waited_for_client()
        self.speech.write(text)

    def end_text(self) -> None:
        if self.taking_text:
            self.taking_text = False
            self._meter.waited_for_client()
            self.speech.end()

    def report_played(self, seconds: float) -> None:
        self._played_seconds = seconds
        self._resume()

    def stalled_seconds(self, now: float) -> float:
        """How long the turn has been waiting for the client."""
        return now - self._active_at if self.taking_text or self._resumed else 0.0

    def position(self) -> float:
        """The best guess at what has been played, for a cancel that does not say."""
        return self._played_seconds if self.settings.paced else self.speech.played_seconds

    def cancel(self, played_seconds: float) -> TurnCancelled:
        sent_seconds = self._meter.audio_seconds - (self._track.unsent_seconds(self.id) if self._track else 0)
        played_seconds = self._played_seconds = min(played_seconds, max(sent_seconds, 0))
        self.speech.interrupt(played_seconds)
        heard = self.speech.text_heard_at(played_seconds)
        final = self.finish("interrupted")
        return TurnCancelled(self.id, final, to_ms(played_seconds), heard, self.speech.text[len(heard) :])

    def fail(self, error: VoxtralError) -> Error:
        return Error(ErrorDetail.of(error), self.id, self.finish(error))

    def abort(self, error: VoxtralError) -> None:
        """Fail from where nothing can be sent: `speak` will tell the client."""
        self._failure = error
        self.speech.interrupt()
        self._resume()

    def finish(self, outcome: str | VoxtralError) -> bool:
        """Whether this was the turn's end, and not a repeat of it."""
        if self.final:
            return False
        self.final = True
        if outcome not in ("completed", "truncated"):
            self.speech.interrupt()
        if self._track:
            self._track.clear(self.id)
        self._resume()
        self._meter.end(outcome, self.chars)
        return True

    async def speak(self, send: Send) -> None:
        """Send the turn's events, up to the final one unless a cancel or a bad message gives that."""
        try:
            await self._send_audio(send)
        except VoxtralError as error:
            self._failure = error.with_traceback(None)  # its frames would hold the turn until a full collection
        if self.final:
            return
        if self._failure:
            return await send(to_text(self.fail(self._failure)))
        done = AudioDone(
            self.id,
            "truncated" if self.speech.truncated else "completed",
            to_ms(self._meter.audio_seconds),
            self._meter.usage(self.speech),
        )
        self.finish(done.status)
        await send(to_text(done))

    async def _send_audio(self, send: Send) -> None:
        settings, meter = self.settings, self._meter
        self._active_at = time.monotonic()
        meter.reached_front()
        if self._announce:
            await self.speech.admitted()
            if not (self.final or self._failure):
                await send(to_text(TurnStarted(self.id, settings.options.format, settings.sample_rate)))
        async for chunk in self.speech:
            if settings.paced and chunk.start_seconds >= self._played_seconds + LEAD_SECONDS:
                await self._wait_for_player(chunk.start_seconds - LEAD_SECONDS)
            if settings.timings:
                await self._send_timings(send)
            if self.final or self._failure:
                continue  # the speech has been interrupted, so this ends the loop
            meter.audio(chunk.seconds)
            self._active_at = time.monotonic()
            if self._track:
                await self._track.write(self.id, chunk.data)
            elif settings.binary:
                await send(pack_audio(self.id, chunk.offset, chunk.samples, chunk.data))
            else:
                await send(to_text(AudioDelta(self.id, chunk.offset, chunk.samples, chunk.data)))
        if settings.timings:
            await self._send_timings(send)
        if self._track:
            await self._track.drain()

    async def _wait_for_player(self, seconds: float) -> None:
        while self._played_seconds <= seconds and not (self.final or self._failure):
            self._resumed = asyncio.Event()
            await self._resumed.wait()
        self._meter.waited_for_client()

    def _resume(self) -> None:
        if self._resumed:
            self._resumed.set()
            self._resumed = None

    async def _send_timings(self, send: Send) -> None:
        """Only the last segment that was sent can have been revised."""
        sent, self._timings_sent = self._timings_sent, self.speech.segments
        for timing in self._timings_sent[max(len(sent) - 1, 0) :]:
            if not (self.final or (sent and timing is sent[-1])):
                await send(to_text(Timings(self.id, Segment.of(timing))))
