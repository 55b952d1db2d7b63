"""A folder of recordings with transcripts, in the LJSpeech style or as JSON Lines."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import msgspec

from voxtral_rt.audio.clips import OPEN_OPTIONS
from voxtral_rt.errors import CorpusError

Phone = tuple[str, float, int]  # label, start in seconds, index of the character being spoken

_HEADER_ONLY = {"probesize": "4096"}  # so that a large corpus is checked in moments
_LISTS = ("metadata.jsonl", "metadata.csv")
_SOLE_SPEAKER = "speaker"
_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Utterance:
    audio: Path
    text: str
    speaker: str
    line: int
    normalised: str | None = None  # the text with its numbers and abbreviations written out
    phones: list[Phone] | None = None


class _Row(msgspec.Struct):
    audio: str
    text: str
    speaker: str | int = _SOLE_SPEAKER
    normalised: str | None = None
    phones: object = None  # other tools' lists have a field of this name too


def read_corpus(path: Path) -> list[Utterance]:
    """`path` is the list, or a folder that holds it. Raises `CorpusError` with the line of every bad row."""
    path = find_list(path)
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError as error:
        raise CorpusError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from None
    parse, utterances, faults = _ljspeech_row if path.suffix.lower() == ".csv" else _json_row, [], []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                utterances.append(_checked(parse(line), path.parent, number))
        except (ValueError, msgspec.DecodeError) as error:
            faults.append((number, str(error)))
    report(path, faults)
    if not utterances:
        raise CorpusError(f"{path} has no rows.")
    return utterances


def find_list(path: Path) -> Path:
    if path.is_file():
        return path
    if found := next((path / name for name in _LISTS if (path / name).is_file()), None):
        return found
    raise CorpusError(f"{path} is neither a list of recordings nor a folder with {' or '.join(_LISTS)}.")


def report(path: Path, faults: Sequence[tuple[int, str]]) -> None:
    """Raise if there are `faults`, each a line and its cause."""
    if faults:
        lines = [f"  line {number}: {cause}" for number, cause in sorted(faults)[:_FAULTS_SHOWN]]
        more = [f"  and {len(faults) - len(lines)} more"] * (len(faults) > len(lines))
        raise CorpusError("\n".join([f"{path} has {len(faults)} bad row{'s' * (len(faults) > 1)}:", *lines, *more]))


def fingerprint(utterances: Iterable[Utterance]) -> str:
    """Tells corpora apart without reading their audio. A corpus that is moved or copied keeps it."""
    rows = [(row.audio.name, row.audio.stat().st_size, row.text, row.normalised, row.speaker) for row in utterances]
    return hashlib.sha256(msgspec.json.encode(rows)).hexdigest()


def _json_row(line: str) -> _Row:
    return msgspec.json.decode(line, type=_Row)


def _ljspeech_row(line: str) -> _Row:
    """Not CSV, despite the file's name: quotation marks are part of the text."""
    name, *texts = line.split("|")
    if len(texts) not in (1, 2):
        raise ValueError(f"expected ID|text or ID|text|normalised text, but found {len(texts)} '|'")
    return _Row(f"wavs/{name.strip().removesuffix('.wav')}.wav", texts[0], normalised=texts[1] if texts[1:] else None)


def _clean(text: str) -> str:
    """Any kind of space becomes a plain one, and accents are composed, as in text that is served."""
    text = re.sub(r"\s", " ", unicodedata.normalize("NFC", text.strip()))
    if control := re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError(f"the text holds the control character {control[0]!r}")
    return text


def _checked(row: _Row, folder: Path, line: int) -> Utterance:
    audio, text = folder / row.audio, _clean(row.text)
    if not text:
        raise ValueError("the text is empty")
    if not os.path.isfile(audio):  # `Path.is_file` raises for a name that is too long
        raise ValueError(f"there is no file {str(audio)!r}")
    try:
        with audio.open("rb") as file, av.open(file, "r", options=OPEN_OPTIONS | _HEADER_ONLY):
            pass
    except (av.FFmpegError, OSError) as error:
        raise ValueError(f"{str(audio)!r} cannot be read as audio ({error.strerror})") from None
    return Utterance(audio, text, str(row.speaker), line, _clean(row.normalised or "") or None, _phones(row))


def _phones(row: _Row) -> list[Phone] | None:
    try:
        return msgspec.convert(row.phones, list[Phone])
    except msgspec.ValidationError:
        return None
