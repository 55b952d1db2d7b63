"""One conversation's voice."""

import asyncio
import itertools
from collections.abc import AsyncIterable
from typing import Any, Self, Unpack

from voxtral_rt.audio.formats import audio_format
from voxtral_rt.errors import TextSourceError, TooManyTurnsError, UsageError
from voxtral_rt.options import MAX_QUEUED_TURNS, TurnKeywords, TurnOptions, require
from voxtral_rt.runtime import Runtime
from voxtral_rt.session.output import Output, QueuedOutput
from voxtral_rt.session.playback import Playback
from voxtral_rt.session.speech import Speech, SpeechStream, check_text
from voxtral_rt.session.turn import Turn

_TOKENS_PER_PASS = 256  # a source that never waits must not hold up the event loop


class VoxtralSession:
    """Speaks turns in order, and knows how much of each was heard.

    `defaults` are `say`'s options, for every turn. Use it on the runtime's event loop, from any task.
    """

    def __init__(
        self,
        runtime: Runtime,
        voice: str | None = None,
        format: str = "pcm_24000",
        output: Output | None = None,
        **defaults: Any,
    ) -> None:
        require("runtime", runtime, isinstance(runtime, Runtime), "a VoxtralRuntime")
        self._runtime = runtime
        self._defaults = runtime.check(TurnOptions(format=format).replace(voice=voice, **defaults))
        self._playback = Playback(runtime, output)
        self._ids = itertools.count(1)
        self._feeders: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @property
    def sample_rate(self) -> int:
        return audio_format(self._defaults.format).sample_rate

    @property
    def paused(self) -> bool:
        return self._playback.paused

    @property
    def speaking(self) -> bool:
        """A turn is playing or queued."""
        self._playback.update()
        return bool(self._playback.turns)

    def say(self, text: str | AsyncIterable[str | None], **options: Unpack[TurnKeywords]) -> Speech:
        """Queue a turn and return at once. `text` is a string, or raw LLM tokens.

        A bad option or a passed limit raises here. Later failures raise where the turn is read or awaited.
        """
        checked = self._options(options)
        if not isinstance(text, AsyncIterable):
            check_text(text, checked)
        turn, speech = self._queue(checked)
        if isinstance(text, str):
            turn.write(text)
            turn.end_text()
        else:
            feeder = asyncio.create_task(self._feed(text, turn, speech))
            self._feeders.add(feeder)
            feeder.add_done_callback(self._feeders.discard)
            turn.callbacks.append(feeder.cancel)
        self._playback.update()
        return speech

    def say_stream(self, **options: Unpack[TurnKeywords]) -> SpeechStream:
        """Queue a turn whose text is pushed with `write`, `flush` and `end`."""
        _, speech = self._queue(self._options(options))
        self._playback.update()
        return speech

    def interrupt(self, played_seconds: float | None = None) -> None:
        """Barge-in: end the current turn and the queued ones, except those that are not interruptible.

        `played_seconds` is how much of the current turn was heard, if the caller knows better. A pause is lifted.
        """
        self._playback.interrupt(self._playback.turns[:], played_seconds)
        self._playback.resume()

    def pause(self) -> None:
        """Go silent and keep the place, until `resume` or `interrupt`."""
        self._playback.pause()

    def resume(self) -> None:
        self._playback.resume()

    async def prepare(self, text: str, **options: Unpack[TurnKeywords]) -> None:
        """Render `text` now, so that `say` with the same options starts at once, in any session of the runtime."""
        checked = self._options(options)
        check_text(text, checked)
        await self._runtime.prepare(text, checked)

    async def aclose(self) -> None:
        """End every turn as interrupted, and release all that the session holds. To finish speaking, await first."""
        self._closed = True
        self._playback.stop(self._playback.turns[:])
        try:
            if isinstance(self._playback.output, QueuedOutput):
                await self._playback.output.aclose()
        finally:
            if feeders := self._feeders - {asyncio.current_task()}:
                await asyncio.wait(feeders)

    def _options(self, changes: TurnKeywords) -> TurnOptions:
        if self._closed:
            raise UsageError("The session is closed.")
        return self._runtime.check(self._defaults.replace(**changes)) if changes else self._defaults

    def _queue(self, options: TurnOptions) -> tuple[Turn, SpeechStream]:
        playback = self._playback
        playback.check_thread()
        if len(playback.turns) >= MAX_QUEUED_TURNS:
            raise TooManyTurnsError(f"A session can hold {MAX_QUEUED_TURNS} turns. Wait for one, or interrupt them.")
        sample_rate = audio_format(options.format).sample_rate
        turn = Turn(next(self._ids), options, sample_rate, playback.update, playback.fail)
        playback.turns.append(turn)
        return turn, SpeechStream(turn, playback)

    async def _feed(self, source: AsyncIterable[str | None], turn: Turn, speech: SpeechStream) -> None:
        try:
            tokens = aiter(source)
            try:
                for count in itertools.count(1):
                    if turn.done:
                        return
                    speech.write(await anext(tokens))
                    if count % _TOKENS_PER_PASS == 0:
                        await asyncio.sleep(0)
            except StopAsyncIteration:
                speech.end()
            finally:
                if aclose := getattr(tokens, "aclose", None):
                    await aclose()
        except asyncio.CancelledError:
            self._playback.stop([turn])  # in case it was the source that was cancelled
            raise
        except Exception as cause:
            error = TextSourceError(f"The source of the turn's text raised {type(cause).__name__}: {cause}")
            error.__cause__ = cause
            self._playback.fail(turn, error)
