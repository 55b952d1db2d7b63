"""The simulator's side of a stream: which messages Twilio takes, and how it plays them. Time is passed in."""

from collections import deque

import msgspec

from voxtral_rt.errors import SimulatedCallError
from voxtral_rt.telephony import line

_MAX_QUEUED_SAMPLES = 600 * line.RATE


class _Strict(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Payload(_Strict):
    payload: bytes


class _Name(_Strict):
    name: str


class _Message(_Strict, tag_field="event", rename="camel"):
    stream_sid: str


class _Media(_Message, tag="media"):
    media: _Payload


class _Mark(_Message, tag="mark"):
    mark: _Name


class _Clear(_Message, tag="clear"):
    pass


_decode = msgspec.json.Decoder(_Media | _Mark | _Clear).decode


class Playout:
    """`tape` is the whole call, with what is queued. `now` and all positions are indices into it."""

    def __init__(self, stream_sid: str) -> None:
        self._stream_sid = stream_sid
        self.tape = bytearray()
        self.spans: list[list[int]] = []  # start and end of each unbroken stretch of the bot's audio
        self.clears: list[int] = []
        self._marks: deque[tuple[int, str]] = deque()

    def take(self, text: str | bytes, now: int) -> None:
        if not isinstance(text, str):
            raise SimulatedCallError("Twilio error 31950: the bot sent a binary frame.")
        try:
            message = _decode(text)
        except msgspec.DecodeError as error:
            raise SimulatedCallError(f"Twilio error 31951: {error}, in {text[:120]!r}.") from None
        if message.stream_sid != self._stream_sid:
            raise SimulatedCallError(f"Twilio error 31951: the streamSid {message.stream_sid!r:.80} is not the call's.")
        if isinstance(message, _Media):
            self._queue(message.media.payload, now)
        elif isinstance(message, _Mark):
            self._marks.append((len(self.tape), message.mark.name))
        else:
            self.clears.append(now)
            self.cut(now)

    def cut(self, now: int) -> None:
        """Drop what is queued. Its marks are due at once, and look like any other."""
        del self.tape[now:]
        self.spans = [[start, min(end, now)] for start, end in self.spans if start < now]
        self._marks = deque((now, name) for _, name in self._marks)

    def due_marks(self, now: int) -> list[str]:
        names = []
        while self._marks and self._marks[0][0] <= now:
            names.append(self._marks.popleft()[1])
        return names

    def _queue(self, audio: bytes, now: int) -> None:
        if audio[:4] in (b"RIFF", b".snd", b"OggS", b"fLaC"):
            raise SimulatedCallError("The bot's audio begins with a file header, which Twilio would play as noise.")
        if len(self.tape) + len(audio) - now > _MAX_QUEUED_SAMPLES:
            raise SimulatedCallError("Twilio error 31931: the bot has queued over 10 minutes of audio.")
        if not audio:
            return
        if now > len(self.tape) or not self.spans or self.clears[-1:] == [len(self.tape)]:
            self.tape += line.SILENCE * (now - len(self.tape))
            self.spans.append([len(self.tape)] * 2)
        self.tape += audio
        self.spans[-1][1] = len(self.tape)
