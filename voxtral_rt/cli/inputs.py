"""The text and the lexicon that `say` is given."""

import codecs
import re
import sys
from pathlib import Path
from typing import IO

import click
import msgspec

from voxtral_rt.errors import InvalidOptionError, InvalidTextError, TextTooLongError
from voxtral_rt.options import MAX_FILE_CHARS

_MAX_BYTES = 4 * MAX_FILE_CHARS + 4  # no encoding takes more for a text within the limit
_UNDECODED = re.compile("[\udc80-\udcff]")  # how Python keeps the bytes of an argument that it cannot decode


def read_text(text: str | None, file: str | None, encoding: str) -> str:
    if text is not None and file is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    if text is None and file is None and sys.stdin.isatty():
        raise click.UsageError("Give TEXT, or --file PATH, or pipe text in.")
    if text is None or text == "-":
        with click.open_file(file or "-", "rb") as stream:
            text = _decode(stream, "Standard input" if file in (None, "-") else str(file), encoding)
    elif _UNDECODED.search(text):
        raise InvalidTextError(
            f"TEXT is not in this locale's encoding, {sys.getfilesystemencoding()}. "
            "Use a UTF-8 locale and terminal (LC_ALL=C.UTF-8), or pipe the text in and name its --encoding."
        )
    if not text.strip():
        raise InvalidTextError("The text is empty.")
    if len(text) > MAX_FILE_CHARS:
        raise _too_long("The text")
    return text


def read_lexicon(path: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, str])
    except UnicodeError:
        raise InvalidOptionError(f"The lexicon {path} is not UTF-8. Save it as UTF-8.") from None
    except msgspec.DecodeError as error:
        example = '{"SQL": "sequel"}'
        raise InvalidOptionError(f"The lexicon {path} must be a JSON object such as {example}: {error}.") from None


def _decode(stream: IO[bytes], name: str, encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InvalidOptionError(f"--encoding must name a text encoding, such as cp1252, not {encoding!r}.") from None
    if len(data := stream.read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise _too_long(name)
    label = codecs.lookup(encoding).name.upper()
    remedy = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise InvalidTextError(f"{name} is not {label} text ({error}). {remedy}") from None
    if "\0" in text:
        raise InvalidTextError(f"{name} is not {label} text: it holds NUL characters. {remedy}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _too_long(name: str) -> TextTooLongError:
    return TextTooLongError(f"{name} has more than {MAX_FILE_CHARS:,} characters. Split it.")
