"""One client's side of the realtime protocol, on any ordered channel of messages. No socket is touched here."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

import msgspec

from voxtral_rt import protocol
from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.errors import (
    IdleTimeoutError,
    InvalidMessageError,
    NotInterruptibleError,
    OutOfOrderError,
    ShuttingDownError,
    TooManyTurnsError,
    VoxtralError,
)
from voxtral_rt.options import LEAD_SECONDS, MAX_FILE_CHARS, MAX_QUEUED_TURNS
from voxtral_rt.protocol import Error, ErrorDetail, to_text
from voxtral_rt.server.realtime_settings import RealtimeSettings
from voxtral_rt.server.realtime_turn import RealtimeTurn, Send
from voxtral_rt.server.service import STOPPING, Service, TurnMeter, log
from voxtral_rt.server.settings import MAX_MESSAGE_BYTES
from voxtral_rt.server.webrtc_track import SpeechTrack
from voxtral_rt.session import VoxtralSession

_REMEMBERED_TURNS = 8  # kept for late cancels, besides those that may still be playing
_REMEMBERED_IDS = 256
_MESSAGES_PER_PASS = 16  # a burst from one client must not hold up the others' audio
_CHECKS_PER_DEADLINE = 6
_decode = msgspec.json.Decoder(protocol.ClientMessage).decode


class Closing(NamedTuple):
    code: int  # a WebSocket close code
    error: VoxtralError | None = None  # to be told to the client first


GONE = Closing(1006)  # the client has left, or does not read


class _Addressed(msgspec.Struct):
    """What may still be read of a message that is otherwise wrong."""

    type: Any = None
    turn_id: protocol.TurnId | None = None
    end: Any = None


class Conversation:
    """`send` may block, and raises `OSError` once the client has gone. With a `track`, audio goes there instead."""

    def __init__(
        self,
        service: Service,
        send: Send,
        transport: str,
        track: SpeechTrack | None = None,
        max_text_chars: int = MAX_FILE_CHARS,
    ) -> None:
        self._track, self._max_text_chars = track, min(max_text_chars, service.settings.max_text_chars)
        self._service, self._transmit, self._transport = service, send, transport
        self._loop = asyncio.get_running_loop()
        self._request_id = secrets.token_hex(8)
        self._turns: dict[str, RealtimeTurn] = {}  # in order: the unfinished, and the last finished ones
        self._past: dict[str, bool] = {}  # ids of other recent turns, and whether each was refused as it began
        self._latest_id: str | None = None  # where text without an id goes
        self._latest_is_named = False  # its text comes with its id
        self._started_id: str | None = None  # of the last `turn.start`
        self._numbers = itertools.count(1)
        self._turn_added = asyncio.Event()
        self._ending: Closing | None = None  # how to close once the turns are over
        self._closed: asyncio.Future[Closing] = self._loop.create_future()
        self._send_lock = asyncio.Lock()
        self._sending_since: float | None = None
        self._active_at = time.monotonic()

    def note_activity(self) -> None:
        self._active_at = time.monotonic()

    async def run(self, messages: AsyncIterator[str | bytes]) -> Closing:
        """Serve until `messages` ends or the connection should close. Everything is freed on return."""
        try:
            with self._service.connection(self._on_drain):
                self._settings = RealtimeSettings(
                    self._service.runtime, {}, self._track.format if self._track else None
                )
                async with VoxtralSession(self._service.runtime) as self._session:
                    return await self._serve(messages)
        except VoxtralError as error:
            self._service.note_refusal(error)
            return Closing(1013, error)

    async def _serve(self, messages: AsyncIterator[str | bytes]) -> Closing:
        tasks = [asyncio.create_task(work) for work in (self._listen(messages), self._speak(), self._watch())]
        try:
            endings: list[asyncio.Future[Any]] = [self._closed, *tasks]
            done, _ = await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            return self._closed.result() if self._closed.done() else GONE
        except OSError:
            return GONE
        finally:
            for turn in reversed(self._turns.values()):
                turn.finish("interrupted")
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _close(self, closing: Closing) -> None:
        if not self._closed.done():
            self._closed.set_result(closing)

    def _on_drain(self, overdue: bool) -> None:
        error = ShuttingDownError(STOPPING)
        self._ending = self._ending or Closing(1012, error)
        for turn in reversed(self._unfinished()) if overdue else ():
            turn.abort(error)
        self._turn_added.set()

    async def _send(self, message: str | bytes) -> None:
        async with self._send_lock:  # first come, first sent
            self._sending_since = self._active_at = time.monotonic()
            await self._transmit(message)
            self._sending_since = None

    def _unfinished(self) -> list[RealtimeTurn]:
        return [turn for turn in self._turns.values() if not turn.final]

    async def _speak(self) -> None:
        while True:
            if unfinished := self._unfinished():
                await unfinished[0].speak(self._send)
            elif self._ending:
                async with self._send_lock:  # the answer to a cancel may be on its way
                    return self._close(self._ending)
            else:
                self._turn_added.clear()
                await self._turn_added.wait()

    async def _watch(self) -> None:
        """All deadlines are checked here, so that sending a frame sets no timer."""
        idle, patience = self._service.settings.idle_seconds, self._service.settings.send_seconds
        while True:
            await asyncio.sleep(min(idle, patience) / _CHECKS_PER_DEADLINE)
            now, unfinished = time.monotonic(), self._unfinished()
            if self._sending_since and now - self._sending_since > patience:
                return log("dropped", request_id=self._request_id, reason="not_reading")
            if unfinished and unfinished[0].stalled_seconds(now) > idle:
                unfinished[0].abort(IdleTimeoutError(f"The turn waited {idle:g} s for text or for turn.played."))
            elif not unfinished and now - self._active_at > idle:
                return self._close(Closing(1008, IdleTimeoutError(f"Nothing was sent for {idle:g} s.")))

    async def _listen(self, messages: AsyncIterator[str | bytes]) -> None:
        await self._send(to_text(self._greeting()))
        count = itertools.count(1)
        async for message in messages:
            self.note_activity()
            for answer in self._handle(message):
                await self._send(to_text(answer))
            if self._closed.done():
                return
            if next(count) % _MESSAGES_PER_PASS == 0:
                await asyncio.sleep(0)

    def _greeting(self) -> protocol.SessionCreated:
        runtime, settings = self._service.runtime, self._service.settings
        limits = {
            "max_message_bytes": MAX_MESSAGE_BYTES,
            "max_text_chars": self._max_text_chars,
            "max_queued_turns": MAX_QUEUED_TURNS,
            "idle_seconds": settings.idle_seconds,
            "send_seconds": settings.send_seconds,
            "lead_ms": protocol.to_ms(LEAD_SECONDS),
        }
        presets = runtime.load().voices if runtime.voice_dir else None
        return protocol.SessionCreated(
            self._describe(), runtime.voices, runtime.languages, tuple(FORMATS), limits, presets
        )

    def _describe(self) -> dict[str, Any]:
        return {"request_id": self._request_id, "model": self._service.runtime.model_name} | self._settings.describe()

    def _handle(self, raw: str | bytes) -> list[Any]:
        """Act on one message at once, and give the answers."""
        if len(raw) > MAX_MESSAGE_BYTES:  # the channel may allow more than we do
            self._close(Closing(1009))
            return []
        if isinstance(raw, bytes):
            return self._reject(_Addressed(), "Messages must be text frames")
        try:
            message = _decode(raw)
        except (ValueError, RecursionError) as error:
            return self._reject(_salvage(raw), str(error))
        match message:
            case protocol.TextAppend() | protocol.TextFlush() | protocol.TextCommit():
                return self._on_text(message)
            case protocol.TurnPlayed() if turn := self._turns.get(message.turn_id):
                turn.report_played(message.played_ms / 1000)
            case protocol.TurnStart() if self._knows(message.turn_id):
                return [_out_of_order(message.turn_id, "This turn_id has been used already.")]
            case protocol.TurnStart():
                kind = protocol.TextFlush if message.end else protocol.TextAppend
                answers = self._start(message.turn_id, message.session, announce=True)
                answers += self._on_text(kind(message.text))
                self._started_id = message.turn_id
                return answers
            case protocol.TurnCancel():
                return self._on_cancel(message.turn_id, message.played_ms)
            case protocol.SessionUpdate():
                return self._on_update(message.session)
            case protocol.TextEnd():
                for turn in self._unfinished():
                    turn.end_text()
                self._ending = Closing(1000)
                self._turn_added.set()
            case protocol.Ping():
                return [protocol.Pong()]
        return []

    def _reject(self, message: _Addressed, reason: str) -> list[Any]:
        """The turn that the message was for may have lost text by it, so that turn does not go on."""
        error = InvalidMessageError(f"The message is not valid: {reason:.200}.")
        if message.type == "session.update":
            self._close(Closing(1008, error))
            return []
        turn = self._turns.get(message.turn_id or self._latest_id or "")
        if turn and not turn.final and (message.turn_id or turn.taking_text):
            if message.type == "input_text.flush":
                self._latest_id = None
            return [turn.fail(error)]
        if message.turn_id and not self._knows(message.turn_id) and message.type in _STARTING_TYPES:
            if message.type == "turn.start":
                self._latest_id, self._latest_is_named = None if message.end else message.turn_id, False
                self._started_id = message.turn_id
            return self._refuse(message.turn_id, error)
        return [Error(ErrorDetail.of(error), message.turn_id)]

    def _on_update(self, changes: Mapping[str, Any]) -> list[Any]:
        try:
            self._settings = self._settings.updated(changes)
            if changes.get("ref_audio"):  # encode it while the client's LLM is still thinking
                self._service.runtime.library.find(self._settings.options)
        except VoxtralError as error:
            self._close(Closing(1008, error))
            return []
        return [protocol.SessionUpdated(self._describe())]

    def _knows(self, turn_id: str) -> bool:
        return turn_id in self._turns or turn_id in self._past

    def _keep_id(self, turn_id: str, *, refused: bool) -> None:
        self._past[turn_id] = refused
        if len(self._past) > _REMEMBERED_IDS:
            del self._past[next(iter(self._past))]

    def _start(self, turn_id: str | None, changes: Mapping[str, Any], *, announce: bool = False) -> list[Any]:
        self._latest_is_named = False
        while turn_id is None or self._knows(turn_id):
            turn_id = f"{self._request_id[:8]}-{next(self._numbers)}"
        self._latest_id = turn_id
        try:
            self._service.check_ready()
            if self._ending:
                raise OutOfOrderError("No turn can start after input_text.end.")
            settings = self._settings.updated(changes)
            self._make_room()
            # Only a cancel respects `interruptible`: a failure must be able to end any turn.
            options: dict[str, Any] = msgspec.structs.asdict(settings.options) | {"interruptible": True}
            speech = self._session.say_stream(**options)
        except VoxtralError as error:
            return self._refuse(turn_id, error)
        meter = TurnMeter(self._service, self._request_id, self._transport, live=settings.options.live)
        self._turns[turn_id] = RealtimeTurn(turn_id, speech, settings, meter, self._track, announce=announce)
        self._turn_added.set()
        return []

    def _refuse(self, turn_id: str, error: VoxtralError) -> list[Any]:
        self._keep_id(turn_id, refused=True)
        TurnMeter(self._service, self._request_id, self._transport, live=False).end(error, 0)
        return [Error(ErrorDetail.of(error), turn_id, final=True)]

    def _make_room(self) -> None:
        """The session counts a turn until it would have been played, but a client may read faster than that."""
        finished = [turn for turn in self._turns.values() if turn.final]
        room = MAX_QUEUED_TURNS - (len(self._turns) - len(finished))
        if room <= 0:
            raise TooManyTurnsError(f"A connection can hold {MAX_QUEUED_TURNS} unfinished turns. Wait, or cancel some.")
        playing = [turn for turn in finished if not turn.speech.done]
        if len(playing) >= room:
            playing[0].speech.interrupt()
        for turn in [turn for turn in finished if turn.speech.done][:-_REMEMBERED_TURNS]:
            del self._turns[turn.id]
            self._keep_id(turn.id, refused=False)

    def _on_text(self, message: protocol.TextMessage) -> list[Any]:
        turn_id, answers = message.turn_id or self._open_turn_id(), []
        if turn_id is None and isinstance(message, protocol.TextCommit):
            return []
        if turn_id is None or not self._knows(turn_id):
            answers = self._start(turn_id, {})
            turn_id = self._latest_id
        if turn_id == self._latest_id:
            self._latest_is_named = message.turn_id is not None
            if isinstance(message, protocol.TextFlush):
                self._latest_id = None
        if not (turn := self._turns.get(turn_id or "")) or (turn.final and turn.taking_text):
            if isinstance(message, protocol.TextFlush) and turn_id and turn_id == self._started_id != message.turn_id:
                # The client may have meant a new turn, and would wait for it.
                return [_out_of_order(turn_id, "Text without a turn_id went to this failed turn, and was dropped.")]
            return answers  # the text was on its way when the turn ended
        if not turn.taking_text:
            return [_out_of_order(turn.id, "The text of this turn has already ended.")]
        try:
            if isinstance(message, protocol.TextCommit):
                turn.speech.flush()
            elif message.text:
                self._service.check_length(turn.chars + len(message.text), self._max_text_chars)
                turn.write(message.text)
        except VoxtralError as error:
            return [turn.fail(error)]
        if isinstance(message, protocol.TextFlush):
            turn.end_text()
        return []

    def _open_turn_id(self) -> str | None:
        """A failed turn still takes its unnamed text, or that would be spoken alone and without its settings."""
        turn = self._turns.get(self._latest_id or "")
        return self._latest_id if not self._latest_is_named or (turn and not turn.final) else None

    def _on_cancel(self, turn_id: str | None, played_ms: float | None) -> list[Any]:
        if turn_id in (None, self._latest_id) and not self._latest_is_protected():
            self._latest_id = None
        if turn_id is None:
            turns = [turn for turn in self._turns.values() if not (turn.final and turn.speech.done)]
            turns = turns or list(self._turns.values())[-1:]
        elif turn := self._turns.get(turn_id):
            if not turn.settings.options.interruptible:
                return [Error(ErrorDetail.of(NotInterruptibleError("This turn is not interruptible.")), turn_id)]
            turns = [turn]
        elif self._past.get(turn_id):
            return [protocol.TurnCancelled(turn_id)]
        else:
            return [_out_of_order(turn_id, "There is no such turn, or it ended too long ago.")]
        positions = [turn.position() for turn in turns]
        if played_ms is not None:
            positions = [played_ms / 1000] + [0.0] * len(turns)
        targets = [pair for pair in zip(turns, positions, strict=False) if pair[0].settings.options.interruptible]
        # From the back, so that ending one turn does not start the next.
        answers = [turn.cancel(position) for turn, position in reversed(targets)]
        return answers[::-1] or [protocol.TurnCancelled(None)]

    def _latest_is_protected(self) -> bool:
        turn = self._turns.get(self._latest_id or "")
        return bool(turn and not turn.final and not turn.settings.options.interruptible)


_STARTING_TYPES = ("turn.start", "input_text.append", "input_text.flush")


def _salvage(raw: str) -> _Addressed:
    try:
        return msgspec.json.decode(raw, type=_Addressed)
    except (ValueError, RecursionError):
        return _Addressed()


def _out_of_order(turn_id: str, reason: str) -> Error:
    return Error(ErrorDetail.of(OutOfOrderError(reason)), turn_id)
