"""The `session` object of the realtime protocol."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict

from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.options import require
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.server.vocabulary import MISTRAL_FORMATS, turn_options

_PAIRS = {"format": "response_format", "cfg": "expressiveness", "voice": "ref_audio"}  # each sets what the other does
_SYNONYMS = _PAIRS | {second: first for first, second in _PAIRS.items()}
_RESPONSE_FORMATS = {ours: theirs for theirs, ours in MISTRAL_FORMATS.items()}


class RealtimeSettings:
    """Checked when made, and never changed: a turn keeps the settings that it started with."""

    def __init__(self, runtime: VoxtralRuntime, fields: Mapping[str, Any], only_format: str | None = None) -> None:
        self._runtime, self._fields, self._only_format = runtime, fields, only_format
        rest = {name: value for name, value in fields.items() if value is not None}
        self.binary, self.timings, self.paced = (_flag(rest, name) for name in ("binary", "timings", "paced"))
        self._mode = mode = rest.pop("streaming_mode", "responsive")
        require("streaming_mode", mode, mode in ("responsive", "long_form"), "responsive or long_form")
        self.options = turn_options(runtime, rest, MISTRAL_FORMATS, only_format or MISTRAL_FORMATS["pcm"])
        require("format", self.options.format, only_format in (None, self.options.format), f"{only_format} here")
        if self.options.ref_audio:  # decoded once, however many turns change other settings
            self._fields = {**fields, "ref_audio": self.options.ref_audio}
        self.sample_rate = FORMATS[self.options.format].sample_rate

    def updated(self, changes: Mapping[str, Any]) -> "RealtimeSettings":
        if not changes:
            return self
        kept = {name: value for name, value in self._fields.items() if not _replaced(name, changes)}
        fields = {name: value for name, value in (kept | dict(changes)).items() if value is not None}
        return RealtimeSettings(self._runtime, fields, self._only_format)

    def describe(self) -> dict[str, Any]:
        options = asdict(self.options)
        clip = options.pop("ref_audio")
        return options | {
            "sample_rate": self.sample_rate,
            "binary": self.binary,
            "timings": self.timings,
            "paced": self.paced,
            # Mistral's client needs all of these, and takes only its own five formats.
            "response_format": _RESPONSE_FORMATS.get(self.options.format, "pcm"),
            "expressiveness": self.options.cfg,
            "streaming_mode": self._mode,
            "is_ref_audio": clip is not None,
        }


def _replaced(name: str, changes: Mapping[str, Any]) -> bool:
    if name == "voice":  # clients send a null `ref_audio` when they have none
        return bool(changes.get("ref_audio"))
    return _SYNONYMS.get(name) in changes


def _flag(fields: dict[str, Any], name: str) -> bool:
    value = fields.pop(name, False)
    require(name, value, isinstance(value, bool), "true or false")
    return value
