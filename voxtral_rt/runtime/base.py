"""What a session needs of a runtime, local or connected."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import msgspec

from voxtral_rt.audio.formats import audio_format
from voxtral_rt.errors import UsageError
from voxtral_rt.model.params import Abilities
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime.prepared import PreparedTurns, Recording, as_prepared, check_preparable, record
from voxtral_rt.runtime.rendering import Listener, Rendering
from voxtral_rt.text import TextRules
from voxtral_rt.voices.info import VoiceInfo

NOT_STARTED = "The runtime has not been started. Use it as `async with VoxtralRuntime(...) as runtime`."
_TAKES = 3


class Runtime(ABC):
    """Renders turns for any number of sessions on one event loop. `start` sets the attributes."""

    default_voice: str = ""
    languages: tuple[str, ...] = ()
    _running = False  # from the call of `start` to that of `aclose`

    @property
    @abstractmethod
    def voices(self) -> tuple[str, ...]:
        """The presets, and then the stored voices that can speak."""

    @abstractmethod
    async def start(self) -> None:
        """Returns when turns can be spoken. If it fails or is cancelled, nothing is left running."""

    @abstractmethod
    async def aclose(self) -> None:
        """Turns that are still being made fail with `EngineError`."""

    @abstractmethod
    def render(self, options: TurnOptions, listener: Listener) -> Rendering:
        """Begin a turn with options that have passed `check`. Failures go to the listener."""

    @abstractmethod
    def check_voice(self, options: TurnOptions) -> None:
        """Refuse a `voice` or a `ref_audio` that is known not to work."""

    @abstractmethod
    def voice_key(self, options: TurnOptions) -> str | None:
        """Changes whenever the sound of the turn's voice does. None if that cannot be known. It never raises."""

    @abstractmethod
    async def list_voices(self) -> list[VoiceInfo]:
        """The presets, and then the stored voices."""

    @abstractmethod
    async def add_voice(
        self,
        name: str,
        clip: str | os.PathLike[str] | bytes,
        *,
        consent: str | None = None,
        replace: bool = False,
        on_progress: Callable[[float], object] | None = None,
        **labels: Any,
    ) -> VoiceInfo:
        """Make a voice from a recording, and store it with the speaker's stated `consent`. Live turns go on."""

    @abstractmethod
    async def remove_voice(self, name: str) -> None:
        """Delete a stored voice and its clip. Turns that are being made in it finish."""

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @functools.cached_property
    def prepared(self) -> PreparedTurns:
        return PreparedTurns(self.voice_key)

    def check(self, options: TurnOptions) -> TurnOptions:
        """Refuse what this runtime cannot honour, and fill in the voice."""
        if not self.default_voice:
            raise UsageError(NOT_STARTED)
        if options.voice is None and not options.ref_audio:
            options = msgspec.structs.replace(options, voice=self.default_voice)
        self.check_voice(options)
        audio_format(options.format)
        self.text_rules(options)
        return options

    def text_rules(self, options: TurnOptions) -> TextRules:
        return text_rules(Abilities(languages=self.languages), options)

    async def prepare(self, text: str, options: TurnOptions) -> None:
        check_preparable(text)
        if self.prepared.get(text, options) is not None:
            return
        options, voice_key = as_prepared(options), self.voice_key(options)
        for _ in range(_TAKES):  # a runaway take would be played to every caller
            recording = await self.record(text, options)
            if not recording.truncated or options.seed is not None:
                break
        self.prepared.put(text, options, recording, voice_key)

    async def record(self, text: str, options: TurnOptions) -> Recording:
        return await record(text, functools.partial(self.render, options))


def text_rules(abilities: Abilities, options: TurnOptions) -> TextRules:
    return _text_rules(abilities, options.language, tuple(options.lexicon.items()) if options.lexicon else ())


@functools.lru_cache(maxsize=32)
def _text_rules(abilities: Abilities, language: str | None, lexicon: tuple[tuple[str, str], ...]) -> TextRules:
    return TextRules(
        max_segment_chars=abilities.max_segment_chars,
        languages=abilities.languages,
        alphabet=abilities.alphabet,
        language=language,
        lexicon=dict(lexicon) or None,
    )
