"""A call's session."""

from collections.abc import Callable

from voxtral_rt.errors import VoxtralError
from voxtral_rt.options import TurnKeywords, TurnOptions, require
from voxtral_rt.session import SpeechStream, VoxtralSession
from voxtral_rt.session.turn import Turn
from voxtral_rt.telephony import line


class CallSession(VoxtralSession):
    """Prompts are often not awaited. If the last one fails, the caller must not be left in silence."""

    _last: Turn | None = None
    _on_turn_done: Callable[[], None]  # the call sets it

    def _take_unseen_failure(self) -> VoxtralError | None:
        """The last turn's error, if the handler has not been given it."""
        turn = self._last
        if turn and turn.error and not turn.observed:
            turn.observed = True
            return turn.error
        return None

    def _queue(self, options: TurnOptions) -> tuple[Turn, SpeechStream]:
        self._last, _ = super()._queue(options)
        self._last.callbacks.append(self._on_turn_done)
        return self._last, _CallSpeech(self._last, self._playback)

    def _options(self, changes: TurnKeywords) -> TurnOptions:
        format = changes.get("format", line.FORMAT)  # any other would be played as loud static
        require("On a call, format", format, format == line.FORMAT, line.FORMAT)
        return super()._options(changes)


class _CallSpeech(SpeechStream):
    async def _wait(self, reached: Callable[[], bool]) -> None:
        try:
            await super()._wait(reached)
        except VoxtralError:
            self._turn.observed = True
            raise
