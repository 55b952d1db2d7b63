"""The handle that `say` returns."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from functools import partial
from typing import Any, Self

from voxtral_rt.errors import InvalidTextError, TextTooLongError, UsageError
from voxtral_rt.options import TurnOptions, check_seconds
from voxtral_rt.runtime import SegmentTiming, WordTiming
from voxtral_rt.session.output import AudioChunk
from voxtral_rt.session.playback import Playback
from voxtral_rt.session.turn import SpeechResult, Turn


class Speech:
    """One turn. Read its audio with `async for`, unless the session has an output, and `await` it for the result."""

    def __init__(self, turn: Turn, playback: Playback) -> None:
        self._turn, self._playback = turn, playback

    @property
    def id(self) -> int:
        """Counts the session's turns from 1."""
        return self._turn.id

    @property
    def text(self) -> str:
        """All the text given so far."""
        return self._turn.text

    @property
    def done(self) -> bool:
        """It has been played, has been interrupted or has failed."""
        return self._turn.done

    @property
    def result(self) -> SpeechResult | None:
        """None until the turn is done, and after a failure."""
        return self._turn.result

    @property
    def truncated(self) -> bool:
        """A segment hit its frame cap. Known once all the audio is made, which is before it has been played."""
        return self._turn.truncated

    @property
    def played_seconds(self) -> float:
        self._playback.poll()
        return self._turn.position

    @property
    def text_heard(self) -> str:
        """What has been heard so far; also after a failure."""
        return self._turn.text_heard_at(self.played_seconds)

    def text_heard_at(self, seconds: float) -> str:
        """The caller's text up to the last word that is finished after `seconds` of this turn's audio."""
        return self._turn.text_heard_at(min(check_seconds("seconds", seconds), self._turn.made))

    @property
    def segments(self) -> tuple[SegmentTiming, ...]:
        """Those whose audio has begun."""
        return tuple(self._turn.segments)

    @property
    def words(self) -> tuple[WordTiming, ...]:
        """The words of `segments`. Their times improve when their segment is `final`."""
        return tuple(word for segment in self._turn.segments for word in segment.words)

    def interrupt(self, played_seconds: float | None = None) -> None:
        """End this turn alone, whether it is playing or queued. Harmless if it is done or not interruptible."""
        self._playback.interrupt([self._turn], played_seconds)

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Have the event loop call `callback(speech)` once, when the turn is done."""
        self._turn.observed = True
        if self.done:
            asyncio.get_running_loop().call_soon(callback, self)
        else:
            self._turn.callbacks.append(partial(callback, self))

    async def admitted(self) -> None:
        """Wait until the engine has taken the turn. Raises `OverloadedError` if it refuses."""
        await self._wait(lambda: self._turn.admitted)

    def __await__(self) -> Generator[Any, None, SpeechResult]:
        """Wait until playback has finished. Cancelling the wait leaves the turn running."""
        yield from self._wait(lambda: False).__await__()
        assert self._turn.result
        return self._turn.result

    async def __aiter__(self) -> AsyncIterator[AudioChunk]:
        """Ends when all the audio is taken, or on an interruption. Leaving early or being cancelled ends the turn."""
        turn, playback, loop = self._turn, self._playback, asyncio.get_running_loop()
        if playback.output is not None:
            raise UsageError("This session has an output, which takes the audio. Await the turn instead.")
        if turn.reading:
            raise UsageError("A turn's audio can be read only once.")
        turn.reading = True
        playback.update()
        try:
            while not turn.done and (turn.unsent or not turn.rendered):
                if chunk := playback.take(turn):
                    yield chunk
                    continue
                turn.reader = loop.create_future()
                if turn is not playback.turns[0]:
                    playback.update()  # an earlier turn may have no reader
                await turn.reader
        finally:
            if not turn.done and (turn.unsent or not turn.rendered):
                playback.stop([turn])
        if turn.error:
            raise turn.error

    async def _wait(self, reached: Callable[[], bool]) -> None:
        turn = self._turn
        while not (turn.done or reached()):
            turn.waiters.append(waiter := asyncio.get_running_loop().create_future())
            try:
                self._playback.update()
                await waiter
            finally:
                turn.waiters.remove(waiter)
        if turn.error and not reached():
            raise turn.error


class SpeechStream(Speech):
    """A turn whose text is pushed. Text that comes after an interruption or a failure is dropped."""

    def write(self, text: str | None) -> None:
        """Add raw text, cut anywhere. Text past the limit fails the turn, and raises here too."""
        self._playback.check_thread()
        if self._turn.done or text is None:  # what LLM clients give for a delta without text
            return
        if self._turn.text_ended:
            raise UsageError("The turn's text has ended, so nothing more can be written to it.")
        try:
            check_text(text, self._turn.options, self._turn.length)
        except InvalidTextError as error:
            self._playback.fail(self._turn, error)
            raise
        if text:
            self._turn.write(text)

    def flush(self) -> None:
        """Speak all the text so far, even half a sentence. The turn stays open."""
        self._playback.check_thread()
        if not self._turn.text_ended:
            self._turn.flush()

    def end(self) -> None:
        """No more text follows. Later turns wait until this is called."""
        self._playback.check_thread()
        if not self._turn.text_ended:
            self._turn.end_text()


def check_text(text: object, options: TurnOptions, length_before: int = 0) -> None:
    if not isinstance(text, str):
        raise InvalidTextError(f"Text must be a str, or an async iterable of str, not {type(text).__name__}.")
    if length_before + len(text) > options.max_chars:
        kind = "A live turn" if options.live else "A turn"
        raise TextTooLongError(f"{kind} can have {options.max_chars:,} characters of text, and this one has more.")
