"""The messages of the realtime protocol, as docs/protocol.md describes them. The server and our client share these."""

import random
import struct
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec.structs import asdict

from voxtral_rt.errors import VoxtralError
from voxtral_rt.runtime import SegmentTiming, WordTiming

REALTIME_PATH = "/v1/audio/speech/realtime"
VOICES_PATH = "/v1/audio/voices"
RETRY_AFTER_SECONDS = 1
_AUDIO_HEADER = struct.Struct("<IIB")  # offset, samples, length of the turn's id
_STATUS_CODES = {
    400: (
        "invalid_message",
        "invalid_option",
        "unknown_voice",
        "invalid_text",
        "text_too_long",
        "invalid_voice",
        "invalid_clip",
    ),
    401: ("unauthorized",),
    403: ("forbidden",),
    408: ("idle_timeout",),
    409: ("out_of_order", "not_interruptible", "voice_exists"),
    413: ("body_too_large", "clip_too_large"),
    429: ("overloaded", "too_many_turns"),
    503: ("engine_unavailable", "shutting_down"),
}
HTTP_STATUS = {name: status for status, names in _STATUS_CODES.items() for name in names}  # any other: 500

TurnId = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,64}\Z")]
Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class _Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class SessionUpdate(_Request, frozen=True, tag="session.update"):
    session: dict[str, Any]


class TurnStart(_Request, frozen=True, tag="turn.start"):
    turn_id: TurnId
    session: dict[str, Any] = {}
    text: str = ""
    end: bool = False


class TextAppend(_Request, frozen=True, tag="input_text.append"):
    text: str
    turn_id: TurnId | None = None


class TextCommit(_Request, frozen=True, tag="input_text.commit"):
    turn_id: TurnId | None = None


class TextFlush(_Request, frozen=True, tag="input_text.flush"):
    text: str | None = None
    turn_id: TurnId | None = None


class TextEnd(_Request, frozen=True, tag="input_text.end"):
    pass


class TurnCancel(_Request, frozen=True, tag="turn.cancel"):
    turn_id: TurnId | None = None
    played_ms: Milliseconds | None = None


class TurnPlayed(_Request, frozen=True, tag="turn.played"):
    turn_id: TurnId
    played_ms: Milliseconds


class Ping(_Request, frozen=True, tag="ping"):
    pass


TextMessage = TextAppend | TextCommit | TextFlush
ClientMessage = SessionUpdate | TurnStart | TextMessage | TextEnd | TurnCancel | TurnPlayed | Ping


class SessionCreated(msgspec.Struct, frozen=True, omit_defaults=True, tag="session.created"):
    session: dict[str, Any]
    voices: tuple[str, ...]
    languages: tuple[str, ...]
    formats: tuple[str, ...]
    limits: dict[str, int | float]
    presets: tuple[str, ...] | None = None  # only where voices are stored: the others in `voices` may come and go


class SessionUpdated(msgspec.Struct, frozen=True, tag="session.updated"):
    session: dict[str, Any]


class TurnStarted(msgspec.Struct, frozen=True, tag="turn.started"):
    turn_id: str
    format: str
    sample_rate: int


class AudioDelta(msgspec.Struct, frozen=True, gc=False, tag="speech.audio.delta"):
    turn_id: str
    offset: int
    samples: int
    audio_data: bytes  # base64 in JSON


class Word(msgspec.Struct, frozen=True, gc=False):
    text: str
    start: int
    end: int
    start_ms: float
    end_ms: float
    estimated: bool


class Segment(msgspec.Struct, frozen=True):
    """A `SegmentTiming` in the protocol's units."""

    index: int
    spoken: str
    start: int
    end: int
    start_ms: float
    end_ms: float
    final: bool
    words: list[Word]
    prompt_tokens: int = 0

    @classmethod
    def of(cls, timing: SegmentTiming) -> Self:
        return cls(**_in_ms(timing, words=[Word(**_in_ms(word)) for word in timing.words]))

    def timing(self) -> SegmentTiming:
        words = tuple(WordTiming(**_in_seconds(word)) for word in self.words)
        return SegmentTiming(**_in_seconds(self, words=words))


class Timings(msgspec.Struct, frozen=True, tag="speech.timings"):
    turn_id: str
    segment: Segment


class Usage(msgspec.Struct, frozen=True):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class AudioDone(msgspec.Struct, frozen=True, tag="speech.audio.done"):
    turn_id: str
    status: Literal["completed", "truncated"]
    audio_ms: float
    usage: Usage


class TurnCancelled(msgspec.Struct, frozen=True, tag="turn.cancelled"):
    turn_id: str | None
    final: bool = False
    played_ms: float = 0
    text_heard: str = ""
    text_remaining: str = ""


class ErrorDetail(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    message: str
    code: int
    retryable: bool
    retry_after_ms: int | None = None

    @classmethod
    def of(cls, error: VoxtralError) -> Self:
        status = HTTP_STATUS.get(error.code, 500)
        # Spread out, or the turns that one engine step refused would all come back in the same instant.
        wait_ms = round(1000 * RETRY_AFTER_SECONDS * random.uniform(0.5, 1.5)) if status in (429, 503) else None
        return cls(error.code, str(error), status, error.retryable, wait_ms)


class Error(msgspec.Struct, frozen=True, tag="error"):
    error: ErrorDetail
    turn_id: str | None = None
    final: bool = False


class Pong(msgspec.Struct, frozen=True, tag="pong"):
    pass


_encode = msgspec.json.Encoder().encode


def to_text(message: object) -> str:
    return _encode(message).decode()


def to_ms(seconds: float) -> int | float:
    """Finer than a sample at any rate, and a plain integer where it can be."""
    ms = round(1000.0 * seconds, 6)
    return int(ms) if ms.is_integer() else ms


def pack_audio(turn_id: str, offset: int, samples: int, data: bytes) -> bytes:
    return _AUDIO_HEADER.pack(offset, samples, len(turn_id)) + turn_id.encode() + data


def unpack_audio(frame: bytes) -> AudioDelta:
    offset, samples, id_length = _AUDIO_HEADER.unpack_from(frame)
    start = _AUDIO_HEADER.size + id_length
    return AudioDelta(frame[_AUDIO_HEADER.size : start].decode(), offset, samples, frame[start:])


def _in_ms(timing: SegmentTiming | WordTiming, **changes: Any) -> dict[str, Any]:
    fields = asdict(timing) | changes
    fields["start_ms"], fields["end_ms"] = to_ms(fields.pop("start_seconds")), to_ms(fields.pop("end_seconds"))
    return fields


def _in_seconds(timing: Segment | Word, **changes: Any) -> dict[str, Any]:
    fields = asdict(timing) | changes
    fields["start_seconds"], fields["end_seconds"] = fields.pop("start_ms") / 1000, fields.pop("end_ms") / 1000
    return fields
