"""The queue of turns: which is rendered, which is handed over, how much has been played, and when each ends."""

import asyncio
import inspect
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Sequence

from voxtral_rt.errors import OutputError, UsageError, VoxtralError
from voxtral_rt.options import LEAD_SECONDS, check_seconds
from voxtral_rt.runtime import Runtime
from voxtral_rt.session.output import AudioChunk, Output, QueuedOutput, is_async
from voxtral_rt.session.turn import Turn

_logger = logging.getLogger("voxtral_rt")
_POLL_SECONDS, _FINEST_POLL_SECONDS = 0.25, 0.01  # an output does not announce its progress
_END_SECONDS = 0.005  # outputs round their position
_UNREAD_SECONDS = 1.0  # time enough for a reader in another task to start
_OTHER_THREAD = (
    "A session must be called on its event loop. From another thread, use "
    "`loop.call_soon_threadsafe(session.interrupt)` and the like."
)
_UNREAD = (
    "This wait would never end, because nothing reads turn {}. "
    "Read each turn in order with `async for`, or give the session an output."
)


class Playback:
    """Progress comes from one growing counter: the output's `played_seconds`, or else the clock.

    Its growth is shared out over the audio that was sent, in order. Growth beyond that was silence, and is dropped.
    """

    def __init__(self, runtime: Runtime, output: Output | None) -> None:
        self._runtime = runtime
        self.output = QueuedOutput(output, self._output_failed) if output is not None and is_async(output) else output
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self.turns: list[Turn] = []  # those not yet done, in order
        self.paused = False
        self._counter = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self._unread_timer: asyncio.TimerHandle | None = None
        self._updating = self._outdated = False

    def check_thread(self) -> None:
        """Speech recognisers call back on threads of their own, from which a change would be left half made."""
        if threading.get_ident() != self._thread:
            raise UsageError(_OTHER_THREAD)

    def update(self) -> None:
        """Do all that is due. An output may call back into the session, and so into here, from `write`."""
        self.check_thread()
        self._outdated = True
        if self._updating:
            return
        self._updating = True
        try:
            while self._outdated:
                self._outdated = False
                self.poll()
                self._hand_over()
                self._finish_played()
                self._render()
            self._set_timers()
        finally:
            self._updating = False

    def poll(self) -> None:
        self.check_thread()
        if not self.turns:
            return
        try:
            counter = self._loop.time() if self.output is None else float(self.output.played_seconds)
        except Exception as error:
            return self._output_failed(error)
        growth, self._counter = counter - self._counter, counter
        if growth > 0 and not self.paused:
            for turn in self.turns:
                if not (growth := turn.play(growth)) or not turn.rendered:
                    break

    def take(self, turn: Turn) -> AudioChunk | None:
        """The reader's next chunk, if it may have one now."""
        if not turn.unsent or self.paused or self._sending() is not turn:
            return None
        self.poll()
        chunk = turn.send()
        if not turn.options.live:
            turn.played = turn.sent
        if turn.rendering and not turn.rendered:
            turn.rendering.advance(turn.sent)  # the usual case, in which nothing else can have changed
        else:
            self.update()
        return chunk

    def pause(self) -> None:
        self.update()
        if not self.paused:
            self.paused = True
            if any(turn.played < turn.sent for turn in self.turns):
                self._clear_output()
            self.update()

    def resume(self) -> None:
        self.poll()
        self.paused = False
        self.update()

    def interrupt(self, turns: Sequence[Turn], played_seconds: float | None) -> None:
        """Stop those of `turns` that allow it. `played_seconds` counts from the start of the first."""
        if played_seconds is not None:
            played_seconds = check_seconds("played_seconds", played_seconds)
        self.poll()
        if played_seconds is None:
            self._finish_played()  # a turn that has just been heard to its end is complete
        else:
            for turn in turns:
                if turn.options.interruptible and not turn.done:
                    turn.set_position(played_seconds)
                played_seconds = max(0.0, played_seconds - turn.sent)
        self._stop([turn for turn in turns if turn.options.interruptible], None)

    def stop(self, turns: Sequence[Turn], error: VoxtralError | None = None) -> None:
        """End these turns where they are, interruptible or not."""
        self.poll()
        self._finish_played()
        self._stop(turns, error)

    def _stop(self, turns: Sequence[Turn], error: VoxtralError | None) -> None:
        turns = [turn for turn in turns if not turn.done]
        audible = any(turn.sent or turn is self.turns[0] for turn in turns)
        self._remove(turns, error)
        if audible:
            self._clear_output()
        self.update()

    def fail(self, turn: Turn, error: VoxtralError) -> None:
        self.stop([turn], error)

    def _remove(self, turns: Sequence[Turn], error: VoxtralError | None) -> None:
        for turn in turns:
            self.turns.remove(turn)
            if error and self.output is not None and not (turn.blocked or turn.observed):
                _logger.warning("Turn %d failed (%s), and nothing is waiting for it.", turn.id, error.code)
            turn.finish(error or "interrupted")

    def _clear_output(self) -> None:
        if self.output is None:
            return
        for turn in self.turns:
            turn.rewind()
        self._call_output(self.output.clear)

    def _call_output(self, method: Callable[..., Awaitable[None] | None], *arguments: AudioChunk) -> None:
        try:
            result = method(*arguments)
        except Exception as error:
            return self._output_failed(error)
        if result is not None and inspect.isawaitable(result):  # as from a lambda, or a decorated `async def`
            assert self.output is not None
            self.output = QueuedOutput(self.output, self._output_failed, begun=result)

    def _output_failed(self, cause: Exception) -> None:
        error = OutputError(f"The session's output failed: {cause!r}")
        error.__cause__ = cause
        self._remove(self.turns[:], error)
        self.update()

    def _sending(self) -> Turn | None:
        """The first turn that has audio still to be sent."""
        for turn in self.turns:
            if turn.unsent or not turn.rendered:
                return turn
        return None

    def _hand_over(self) -> None:
        while not self.paused and (turn := self._sending()) and turn.unsent:
            if self.output is None:
                return turn.wake_reader()
            if not self._output_has_room(turn):
                return
            turn.unplayed.append(chunk := turn.send())
            self._call_output(self.output.write, chunk)
            self.poll()

    def _output_has_room(self, turn: Turn) -> bool:
        queued = turn.sent - turn.played
        for earlier in self.turns:
            if earlier is turn:
                break
            # An output is cleared whole, so nothing that may be interrupted queues behind a turn that may not.
            if turn.options.interruptible and not earlier.options.interruptible:
                return False
            queued += earlier.sent - earlier.played
        return queued < LEAD_SECONDS

    def _finish_played(self) -> None:
        while self.turns and (turn := self.turns[0]).rendered and not turn.unsent:
            if turn.played < turn.sent - _END_SECONDS:
                break
            del self.turns[0]
            turn.played = turn.sent
            turn.finish("truncated" if turn.truncated else "completed")
            self._outdated = True

    def _render(self) -> None:
        """One turn is rendered at a time, so a session holds one place in the engine."""
        ahead = 0.0
        for turn in self.turns:
            consumed = turn.sent if self.output is None else turn.played
            if not turn.rendered:
                if turn.rendering:
                    turn.rendering.advance(consumed)
                elif ahead < LEAD_SECONDS:
                    turn.start(self._runtime)
                break
            ahead += turn.made - consumed

    def _set_timers(self) -> None:
        head = self.turns[0] if self.turns and not self.paused else None
        delay = math.inf
        if head and head.rendered and not head.unsent:
            delay = max(head.sent - head.played, _FINEST_POLL_SECONDS)
        if head and self.output is not None and head.played < head.sent:
            delay = min(delay, _POLL_SECONDS)
        if self._timer and (not head or self._loop.time() + delay < self._timer_due - _FINEST_POLL_SECONDS):
            self._timer.cancel()
            self._timer = None
        if delay < math.inf and not self._timer:
            self._timer, self._timer_due = self._loop.call_later(delay, self._on_timer), self._loop.time() + delay

        unread = head and self.output is None and head.unsent and not head.reading
        if head and unread and any(turn.blocked for turn in self.turns):
            self._unread_timer = self._unread_timer or self._loop.call_later(_UNREAD_SECONDS, self._on_unread, head)
        elif self._unread_timer:
            self._unread_timer.cancel()
            self._unread_timer = None

    def _on_timer(self) -> None:
        self._timer = None
        self.update()

    def _on_unread(self, head: Turn) -> None:
        self._unread_timer = None
        if not (head.reading or head.done):
            for turn in self.turns:
                turn.refuse_waits(_UNREAD.format(head.id))
        self.update()
