"""One turn on a local engine: when its text is released, and how far ahead its audio runs."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import Protocol

from voxtral_rt.errors import EngineError, VoxtralError
from voxtral_rt.model.prompt import PromptEncoder
from voxtral_rt.model.voice import Voice
from voxtral_rt.options import LEAD_SECONDS, TurnOptions
from voxtral_rt.runtime.assembly import Assembly, VoiceProfile
from voxtral_rt.runtime.feed import TextFeed
from voxtral_rt.runtime.link import EngineLink, Frame
from voxtral_rt.runtime.rendering import Listener
from voxtral_rt.runtime.streams import Piece, Streams
from voxtral_rt.text import TextRules

STALL_SECONDS = 0.3  # without a token, after which complete sentences are spoken
LOW_AUDIO_SECONDS = 1.0  # left to play, below which held text is released
_TIMER_SLACK = 0.002  # uvloop's timers have a resolution of 1 ms
_logger = logging.getLogger("voxtral_rt")


class Backend(Protocol):
    link: EngineLink
    prompts: PromptEncoder
    text_rules: Callable[[TurnOptions], TextRules]
    find_voice: Callable[[TurnOptions], "str | Voice | asyncio.Task[Voice]"]

    def profile(self, voice: str | Voice) -> "VoiceProfile | asyncio.Task[VoiceProfile]": ...


class Renderer:
    """The caller's methods only take note and ask for a `_step`, so the listener is never called from inside them."""

    def __init__(
        self, backend: Backend, options: TurnOptions, listener: Listener, voice: str | Voice | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._backend, self._options, self._listener = backend, options, listener
        self._feed = TextFeed(None if options.raw else backend.text_rules(options), options.live)
        self._streams = Streams(backend.link, self, options)
        self._voice: str | Voice | asyncio.Task[Voice] | None = voice
        self._profile: VoiceProfile | asyncio.Task[VoiceProfile] = VoiceProfile()
        self._assembly: Assembly | None = None
        self._segments = self._frames_used = 0
        self._consumed = 0.0
        self._silent_at = 0.0  # when a listener who plays the audio as it comes would run out
        self._stall_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._asked = self._admitted = self._truncated = self._step_due = self._over = False
        self._step_soon()

    def write(self, text: str) -> None:
        if text and not self._over:
            self._feed.write(text)
            self._stall_at = self._loop.time() + STALL_SECONDS
            self._step_soon()

    def flush(self) -> None:
        self._feed.flush()
        self._step_soon()

    def end(self) -> None:
        self._feed.end()
        self._step_soon()

    def advance(self, seconds: float) -> None:
        if seconds > self._consumed:
            self._consumed = seconds
            if not self._options.live or not self._streams.pieces:
                self._step_soon()
            self._allow()

    def cancel(self) -> None:
        self._over = True
        self._streams.close()
        if self._assembly:
            self._assembly.listener = None
        if self._timer:
            self._timer.cancel()
        self._assembly = self._timer = None  # codecs hold memory that the collector does not see

    def on_frame(self, stream: int, frame: Frame) -> None:
        piece, assembly = self._streams.making[stream][0], self._assembly
        try:
            if self._options.live and assembly and assembly.piece is piece:
                self._push(assembly, frame)
            else:
                piece.frames.append(frame.copy())
                if piece is self._streams.pieces[0]:
                    self._admit()
                    self._assemble()
        except Exception as error:
            self.fail(error)

    def on_segment_end(self, stream: int, truncated: bool) -> None:
        self._truncated |= truncated
        self._streams.end_segment(stream)
        self._step()

    def fail(self, error: Exception) -> None:
        """Whatever goes wrong in one turn stays in that turn."""
        if not isinstance(error, VoxtralError):
            _logger.error("A turn failed unexpectedly.", exc_info=error)
            cause, error = error, VoxtralError(f"The turn failed unexpectedly, with {type(error).__name__}.")
            error.__cause__ = cause
        if not self._over:
            self.cancel()
            self._listener.on_error(error)

    def _step_soon(self, _: object = None) -> None:
        if not (self._step_due or self._over):
            self._step_due = True
            self._loop.call_soon(self._step)

    def _step(self) -> None:
        self._step_due = False
        try:
            if not (self._over or self._streams.voice or self._find_voice()):
                return
            for move in (self._assemble, self._submit, self._finish_or_wait):
                if not self._over:
                    move()
        except Exception as error:
            self.fail(error)

    def _find_voice(self) -> bool:
        """The turn keeps what it finds, whatever becomes of the name. False while `ref_audio` is being encoded."""
        if self._voice is None:
            if self._options.ref_audio:  # a closed runtime must not start a process to encode it
                self._backend.link.check_ready()
            self._voice = self._backend.find_voice(self._options)
            if isinstance(self._voice, asyncio.Task):
                self._voice.add_done_callback(self._step_soon)
        if isinstance(self._voice, asyncio.Task):
            if not self._voice.done():
                return False
            if self._voice.cancelled():
                raise EngineError("The runtime is closed.")
            self._voice = self._voice.result()
        self._streams.voice = self._voice
        return True

    def _submit(self) -> None:
        """Give the engine one more segment, if there is one and room for it."""
        feed, streams, now = self._feed, self._streams, self._loop.time()
        if now >= self._stall_at - _TIMER_SLACK and self._options.live:
            self._stall_at = math.inf
            feed.stall()
        if streams.has_room and (found := feed.next(hurry=now >= self._hurry_at() - _TIMER_SLACK)):
            prompt = self._backend.prompts.encode(found[0].text, streams.voice)
            # Only a wait for text may shorten a pause; otherwise a seed's audio would depend on the load.
            idle = self._options.live and self._segments and not streams.pieces
            waited = max(now - self._silent_at, 0.0) if idle else 0.0
            streams.speak(Piece(self._segments, *found, len(prompt.tokens), waited), prompt)
            self._segments += 1
        if not self._asked and (streams.pieces or not feed.ended):
            self._asked = True
            if self._options.live:
                streams.open_live()
            self._backend.link.ask_stats(self._on_answer)  # a refusal would come before the answer
            if not self._options.raw:
                self._profile = self._backend.profile(streams.voice)
            if isinstance(self._profile, asyncio.Task):
                self._profile.add_done_callback(self._step_soon)

    def _hurry_at(self) -> float:
        """When held text must be released. The listener may be slower than the clock, but not faster."""
        if not (self._options.live and self._assembly and self._segments) or self._streams.pieces:
            return math.inf
        if self._assembly.seconds - self._consumed > LOW_AUDIO_SECONDS:
            return math.inf
        return self._silent_at - LOW_AUDIO_SECONDS

    def _finish_or_wait(self) -> None:
        feed = self._feed
        if feed.pending:
            if self._streams.has_room:
                self._step_soon()
        elif feed.ended and not self._streams.pieces:
            self._finish()
        elif not feed.ended and self._options.live:
            now = self._loop.time()
            due = min((due for due in (self._stall_at, self._hurry_at()) if due > now + _TIMER_SLACK), default=math.inf)
            # A timer that comes too early sets the next, so a token costs no timer.
            if due < self._timer_due - _TIMER_SLACK:
                if self._timer:
                    self._timer.cancel()
                self._timer, self._timer_due = self._loop.call_later(due - now, self._on_timer), due

    def _finish(self) -> None:
        self._streams.close()
        self._admit()
        if not self._over:  # a silent turn is still a valid file
            (self._assembly or Assembly(self._options, VoiceProfile(), self._listener)).finish()
        if not self._over:
            self.cancel()
            self._listener.on_end(self._truncated)

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._step()

    def _on_answer(self, answer: object) -> None:
        if isinstance(answer, VoxtralError):
            self.fail(answer)
        elif not self._admitted:
            self._admit()
            self._step_soon()

    def _admit(self) -> None:
        if not (self._admitted or self._over):
            self._admitted = True
            self._listener.on_admitted()

    def _assemble(self) -> None:
        """Use up the frames that have come, in order. A live turn's are bounded by its credit, a file job's here."""
        pieces, assembly = self._streams.pieces, self._assembly or self._open_assembly()
        while assembly and pieces and (self._options.live or assembly.seconds < self._consumed + LEAD_SECONDS):
            if assembly.piece is not (piece := pieces[0]):
                assembly.begin(piece)
            elif piece.frames:
                self._push(assembly, piece.frames.popleft())
            elif piece.ended:
                pieces.popleft()
                assembly.end()
            else:
                break

    def _open_assembly(self) -> Assembly | None:
        if isinstance(self._profile, asyncio.Task) and self._profile.done():
            self._profile = self._profile.result()
        if self._admitted and not self._over and isinstance(self._profile, VoiceProfile):
            self._assembly = Assembly(self._options, self._profile, self._listener)
        return self._assembly

    def _push(self, assembly: Assembly, frame: Frame) -> None:
        before = assembly.seconds
        self._frames_used += 1
        assembly.push(frame)
        if assembly.seconds == before:
            self._streams.trimmed()
        self._silent_at = max(self._silent_at, self._loop.time()) + assembly.seconds - before
        self._allow()

    def _allow(self) -> None:
        if self._assembly:
            self._streams.allow(self._frames_used, self._consumed + LEAD_SECONDS - self._assembly.seconds)
