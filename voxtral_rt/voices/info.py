"""What is known about a voice besides its sound, and the rules for what a caller may say about one."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.options import require

MAX_NAME_CHARS, MAX_NOTE_CHARS = 64, 2_000
_MAX_NAME_BYTES = 200  # with its suffix, a file's name must fit in 255
_RESERVED = '/\\:*?"<>|%#'  # in a path or in a URL
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]")  # joiners and direction marks are text

_Word = Annotated[str, msgspec.Meta(max_length=MAX_NAME_CHARS)]
_Words = Annotated[tuple[_Word, ...], msgspec.Meta(max_length=32)]


class Labels(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """For finding a voice in a list. None of them changes how it sounds, or what it can say."""

    description: Annotated[str, msgspec.Meta(max_length=MAX_NOTE_CHARS)] | None = None
    languages: _Words = ()
    gender: Literal["female", "male", "neutral"] | None = None
    age: Annotated[int, msgspec.Meta(ge=0, le=200)] | None = None
    tags: _Words = ()
    color: _Word | None = None


class VoiceInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    origin: str = ""  # preset, encoder, optimisation or import
    created_at: str | None = None  # ISO 8601
    consent: str | None = None  # as whoever added the voice stated it
    model: str | None = None  # the name of the checkpoint that it was made for
    labels: Labels = Labels()
    problem: str | None = None  # why it cannot speak on this checkpoint


def is_name(name: object) -> bool:
    return (
        isinstance(name, str)
        and 0 < len(name) <= MAX_NAME_CHARS
        and name.isprintable()
        and len(name.encode()) <= _MAX_NAME_BYTES
        and name[0].isalnum()
        and name[-1] not in ". "
        and not any(character in _RESERVED for character in name)
    )


def describe_new(name: str, consent: str | None, replace: bool, labels: Mapping[str, Any]) -> VoiceInfo:
    """Check the arguments that every way of adding a voice takes. Raises `InvalidOptionError`."""
    require("replace", replace, isinstance(replace, bool), "true or false")
    rule = f"up to {MAX_NAME_CHARS} characters, from a letter or a digit, with no final dot or space and none of "
    name = unicodedata.normalize("NFC", name) if is_name(name) else name  # which can make it longer
    require("A voice's name", name, is_name(name), rule + " ".join(_RESERVED))
    stated = isinstance(consent, str) and len(consent) <= MAX_NOTE_CHARS and not _NOT_TEXT.search(consent)
    require("consent", consent, consent is None or stated, f"a statement of up to {MAX_NOTE_CHARS:,} characters")
    if unknown := labels.keys() - Labels.__struct_fields__:
        known = ", ".join(Labels.__struct_fields__)
        raise InvalidOptionError(f"{min(unknown)!r:.80} is not a label of a voice. The labels are: {known}.")
    try:
        given = msgspec.json.encode({key: value for key, value in labels.items() if value is not None})
        checked = msgspec.json.decode(given, type=Labels)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        raise InvalidOptionError(f"A label of the voice is not valid: {error!s:.200}.") from None
    return VoiceInfo(name=name, consent=(consent or "").strip() or None, labels=checked)
