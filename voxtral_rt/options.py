"""How one turn is spoken, and the limits on turns."""

import hashlib
import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any, TypedDict

import msgspec

from voxtral_rt.errors import ClipTooLargeError, InvalidClipError, InvalidOptionError

LEAD_SECONDS = 2.0  # audio is made this far ahead of the listener
MAX_TURN_CHARS = 100_000
MAX_FILE_CHARS = 5_000_000  # for a turn that is not live
MAX_QUEUED_TURNS = 64  # in one session, with the one that is playing
MAX_SEED = 2**64 - 1
MAX_UPLOAD_BYTES = 24 * 2**20  # of a clip that comes with a turn or a request
_SPEAKERS = ("voice", "ref_audio")
_RANGES = {"speed": (0.5, 2.0), "cfg": (0.0, 10.0), "noise_scale": (0.0, 10.0)}


class ReferenceClip:
    """A recording to take a turn's voice from, known by its content. A path is read at once."""

    def __init__(self, clip: str | os.PathLike[str] | bytes) -> None:
        require("ref_audio", clip, isinstance(clip, str | os.PathLike | bytes), "a recording's path, or its bytes")
        if not isinstance(clip, bytes):
            try:
                with open(clip, "rb") as file:
                    clip = file.read(MAX_UPLOAD_BYTES + 1)
            except (OSError, ValueError) as error:
                raise InvalidClipError(f"ref_audio cannot be read: {error!s:.300}") from None
        if not clip:  # a server would take it for no clip, and speak in its default voice
            raise InvalidClipError("The clip is empty.")
        if len(clip) > MAX_UPLOAD_BYTES:
            raise clip_too_large(MAX_UPLOAD_BYTES)
        self.data, self.digest = clip, hashlib.sha256(clip).hexdigest()

    def __repr__(self) -> str:
        return f"<clip {self.digest}>"


def clip_too_large(limit: int) -> ClipTooLargeError:
    return ClipTooLargeError(f"The clip is over {limit >> 20} MiB. Half a minute of it is enough.")


class TurnKeywords(TypedDict, total=False):
    """The fields of `TurnOptions` as keyword arguments."""

    voice: str | None
    ref_audio: str | os.PathLike[str] | bytes | None
    format: str
    language: str | None
    seed: int | None
    speed: float
    cfg: float
    noise_scale: float
    lexicon: Mapping[str, str] | None
    interruptible: bool
    live: bool
    raw: bool


class TurnOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Always valid: a wrong type or range raises `InvalidOptionError`. `Runtime.check` does the rest."""

    voice: str | None = None  # None: the checkpoint's default
    ref_audio: ReferenceClip | None = None  # instead of `voice`. It may be given as a path or as bytes
    format: str = "pcm_24000"
    language: str | None = None  # None: digits stay as written, unless the checkpoint has only one language
    seed: int | None = None  # None: a new one for each turn
    speed: float = 1.0
    cfg: float = 1.2
    noise_scale: float = 1.0
    lexicon: dict[str, str] | None = None  # written form: what to say instead
    interruptible: bool = True
    live: bool = True  # False: a file job, which yields to live turns and waits instead of being refused
    raw: bool = False  # the bare model: the text as given, in one piece, and the waveform untouched

    def __post_init__(self) -> None:
        for name in ("voice", "language"):
            require(name, value := getattr(self, name), isinstance(value, str | None), "a string")
        if self.ref_audio is not None and self.voice is not None:
            raise InvalidOptionError("voice and ref_audio both choose the voice. Give one of them.")
        if not isinstance(self.ref_audio, ReferenceClip | None):
            msgspec.structs.force_setattr(self, "ref_audio", ReferenceClip(self.ref_audio))
        require("format", self.format, isinstance(self.format, str), "a string")
        for name in ("interruptible", "live", "raw"):
            require(name, value := getattr(self, name), isinstance(value, bool), "True or False")
        # NumPy's scalars are welcome, but only Python's own cross a socket.
        for name, (low, high) in _RANGES.items():
            msgspec.structs.force_setattr(self, name, real_number(name, getattr(self, name), low, high))
        if self.seed is not None:
            msgspec.structs.force_setattr(self, "seed", whole_number("seed", self.seed, 0, MAX_SEED))
        if (lexicon := self.lexicon) is not None:
            valid = isinstance(lexicon, Mapping) and all(
                isinstance(written, str) and written.strip() and isinstance(said, str)
                for written, said in lexicon.items()
            )
            require("lexicon", lexicon, valid, "a mapping from written words to what is said instead")
            msgspec.structs.force_setattr(self, "lexicon", dict(lexicon) or None)
        if self.raw and (self.speed != 1 or self.lexicon):
            name = "lexicon" if self.lexicon else "speed"
            raise InvalidOptionError(f"{name} cannot be used with raw, which leaves the text and the audio untouched.")

    def replace(self, **changes: Any) -> "TurnOptions":
        """A `voice` takes the place of `ref_audio`, and the reverse. None for either changes nothing."""
        if unknown := changes.keys() - self.__struct_fields__:
            known = ", ".join(self.__struct_fields__)
            raise InvalidOptionError(f"Unknown option {min(unknown)!r:.80}. The options are: {known}.")
        chosen = {name: value for name in _SPEAKERS if (value := changes.pop(name, None)) is not None}
        if chosen:
            changes |= dict.fromkeys(_SPEAKERS) | chosen
        return TurnOptions(**msgspec.structs.asdict(self) | changes) if changes else self

    @property
    def max_chars(self) -> int:
        return MAX_TURN_CHARS if self.live else MAX_FILE_CHARS


def require(name: str, value: object, valid: bool, expected: str) -> None:
    if not valid:
        huge = isinstance(value, int) and value.bit_length() > 256  # Python refuses to print the longest integers
        raise InvalidOptionError(f"{name} must be {expected}, not {'a huge number' if huge else repr(value):.80}.")


def real_number(name: str, value: Any, low: float, high: float) -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    require(name, value, real and low <= value <= high, f"a number from {low:g} to {high:g}")
    return float(value)


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    valid = isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high
    require(name, value, valid, f"a whole number from {low} to {high}")
    return int(value)


def check_seconds(name: str, value: Any) -> float:
    return real_number(name, value, 0, sys.float_info.max)
