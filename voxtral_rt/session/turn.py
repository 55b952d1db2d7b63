"""One turn's state: its text, its audio on the way to the listener, and how it ended."""

import asyncio
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from typing import Literal

import msgspec

from voxtral_rt.errors import UsageError, VoxtralError
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime import Rendering, Runtime, SegmentTiming, WordTiming
from voxtral_rt.session.output import AudioChunk

Status = Literal["completed", "interrupted", "truncated"]
_ROUNDING_SECONDS = 1e-6


class SpeechResult(msgspec.Struct, frozen=True):
    status: Status
    text_heard: str  # a prefix of the caller's own text
    played_seconds: float


class Turn:
    """Listens to its rendering, and tells `Playback` of each change.

    Audio moves from `unsent` to the reader or the output, so `played <= sent <= made`, all in seconds.
    """

    def __init__(
        self,
        id: int,
        options: TurnOptions,
        sample_rate: int,
        on_change: Callable[[], None],
        on_failure: Callable[["Turn", VoxtralError], None],
    ) -> None:
        self.id, self.options, self._sample_rate = id, options, sample_rate
        self._on_change, self._on_failure = on_change, on_failure
        self._parts: list[str] = []
        self.length = 0
        self.text_ended = False
        self._flushes: list[int] = []  # where in the text the caller flushed before the rendering began
        self.rendering: Rendering | None = None
        self.segments: list[SegmentTiming] = []
        self._next_word = (0, 0)  # segment and word: the first that no chunk has carried
        self.unsent: deque[AudioChunk] = deque()
        self.unplayed: deque[AudioChunk] = deque()  # in the output, and kept in case it must be cleared and refilled
        self._samples = 0
        self.made = self.sent = self.played = 0.0
        self._furthest = 0.0  # `played` before a rewind
        self.admitted = self.rendered = self.truncated = self.reading = self.done = False
        self.observed = False  # the caller has a callback on it, so a failure will not pass unseen
        self.result: SpeechResult | None = None
        self.error: VoxtralError | None = None
        self.reader: asyncio.Future[None] | None = None
        self.waiters: list[asyncio.Future[None]] = []
        self.callbacks: list[Callable[[], object]] = []

    @property
    def text(self) -> str:
        if len(self._parts) != 1:
            self._parts = ["".join(self._parts)]
        return self._parts[0]

    def write(self, text: str) -> None:
        self._parts.append(text)
        self.length += len(text)
        if self.rendering:
            self.rendering.write(text)

    def flush(self) -> None:
        if self.rendering:
            self.rendering.flush()
        elif self._flushes[-1:] != [self.length]:
            self._flushes.append(self.length)

    def end_text(self) -> None:
        self.text_ended = True
        if self.rendering:
            self.rendering.end()

    def start(self, runtime: Runtime) -> Rendering:
        text, start = self.text, 0
        recording = runtime.prepared.get(text, self.options) if self.text_ended else None
        self.rendering = rendering = recording.replay(self) if recording else runtime.render(self.options, self)
        for end in self._flushes:
            rendering.write(text[start:end])
            rendering.flush()
            start = end
        if start < len(text):
            rendering.write(text[start:])
        if self.text_ended:
            rendering.end()
        return rendering

    def on_admitted(self) -> None:
        self.admitted = True
        self._wake_waiters()

    def on_segment(self, timing: SegmentTiming) -> None:
        self.segments[timing.index : timing.index + 1] = [timing]

    def on_audio(self, data: bytes, samples: int) -> None:
        offset = self._samples
        self._samples += samples
        self.made = self._samples / self._sample_rate
        self.unsent.append(AudioChunk(data, self.id, offset, samples, self._sample_rate, self._words_begun()))
        self._on_change()

    def on_end(self, truncated: bool) -> None:
        self.rendered, self.truncated = True, truncated
        self.on_admitted()
        self.wake_reader()
        self._on_change()

    def on_error(self, error: VoxtralError) -> None:
        self._on_failure(self, error)

    def _words_begun(self) -> tuple[WordTiming, ...]:
        begun: tuple[WordTiming, ...] = ()
        segment, word = self._next_word
        while segment < len(self.segments):
            words = self.segments[segment].words
            if word == len(words):
                segment, word = segment + 1, 0
            elif words[word].start_seconds < self.made:
                begun += (words[word],)
                word += 1
            else:
                break
        self._next_word = segment, word
        return begun

    def send(self) -> AudioChunk:
        chunk = self.unsent.popleft()
        self.sent = (chunk.offset + chunk.samples) / self._sample_rate
        return chunk

    def play(self, seconds: float) -> float:
        """Count up to `seconds` more as played. Returns the rest, which belongs to later turns."""
        rest = max(0.0, self.played + seconds - self.sent)
        self.played = min(self.sent, self.played + seconds)
        while len(self.unplayed) > 1 and self.unplayed[1].start_seconds <= self.played + _ROUNDING_SECONDS:
            self.unplayed.popleft()
        return rest

    def rewind(self) -> None:
        """The output was cleared: it must be sent again from the start of the chunk that was playing."""
        if self.unplayed and self.played < self.sent - _ROUNDING_SECONDS:
            self._furthest = self.position
            self.sent = self.played = self.unplayed[0].start_seconds
            self.unsent.extendleft(msgspec.structs.replace(chunk, words=()) for chunk in reversed(self.unplayed))
        self.unplayed.clear()

    def set_position(self, seconds: float) -> None:
        """The caller knows better how much was played."""
        self.played, self._furthest = min(seconds, max(self.sent, self._furthest)), 0.0

    @property
    def position(self) -> float:
        return max(self.played, self._furthest)

    def text_heard_at(self, seconds: float) -> str:
        if self.rendered and seconds >= self.made - _ROUNDING_SECONDS:
            return self.text
        seconds += _ROUNDING_SECONDS
        begun = bisect_right(self.segments, seconds, key=lambda segment: segment.start_seconds)
        if not begun:
            return ""
        segment = self.segments[begun - 1]
        if segment.final and seconds >= segment.end_seconds:
            return self.text[: segment.end].rstrip()
        heard = bisect_right(segment.words, seconds, key=lambda word: word.end_seconds)
        return self.text[: segment.words[heard - 1].end if heard else segment.start].rstrip()

    def finish(self, outcome: Status | VoxtralError) -> None:
        """The one place where a turn ends."""
        assert not self.done
        self.done = True
        if isinstance(outcome, VoxtralError):
            self.error = outcome
        else:
            self.result = SpeechResult(outcome, self.text_heard_at(self.position), self.position)
        if self.rendering:
            self.rendering.cancel()
        self.rendering = None
        self.unsent.clear()
        self.unplayed.clear()
        self.wake_reader()
        self._wake_waiters()
        for callback in self.callbacks:
            asyncio.get_running_loop().call_soon(callback)
        self.callbacks.clear()

    def wake_reader(self) -> None:
        if self.reader and not self.reader.done():
            self.reader.set_result(None)

    def _wake_waiters(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)

    @property
    def blocked(self) -> list[asyncio.Future[None]]:
        """What is waiting for this turn."""
        return [future for future in (self.reader, *self.waiters) if future and not future.done()]

    def refuse_waits(self, message: str) -> None:
        for future in self.blocked:
            future.set_exception(UsageError(message))
