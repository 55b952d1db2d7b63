"""What a session needs of a runtime, local or connected."""

import functools
from abc import ABC, abstractmethod
from typing import Self

import msgspec

from voxtral_rt.audio.formats import audio_format
from voxtral_rt.errors import UsageError
from voxtral_rt.model.checkpoint import check_voice
from voxtral_rt.model.params import Abilities
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime.prepared import PreparedTurns, Recording, as_prepared, check_preparable
from voxtral_rt.runtime.rendering import Listener, Rendering
from voxtral_rt.text import TextRules

NOT_STARTED = "The runtime has not been started. Use it as `async with VoxtralRuntime(...) as runtime`."
_TAKES = 3
_NO_LIMIT_SECONDS = 3_600.0  # more than any prepared text lasts


class Runtime(ABC):
    """Renders turns for any number of sessions on one event loop. `start` sets the attributes."""

    voices: tuple[str, ...] = ()
    default_voice: str = ""
    languages: tuple[str, ...] = ()
    _running = False  # from the call of `start` to that of `aclose`

    @abstractmethod
    async def start(self) -> None:
        """Returns when turns can be spoken. If it fails or is cancelled, nothing is left running."""

    @abstractmethod
    async def aclose(self) -> None:
        """Turns that are still being made fail with `EngineError`."""

    @abstractmethod
    def render(self, options: TurnOptions, listener: Listener) -> Rendering:
        """Begin a turn with options that have passed `check`. Failures go to the listener."""

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @functools.cached_property
    def prepared(self) -> PreparedTurns:
        return PreparedTurns()

    def check(self, options: TurnOptions) -> TurnOptions:
        """Refuse what this runtime cannot honour, and fill in the voice."""
        if not self.voices:
            raise UsageError(NOT_STARTED)
        if options.voice is None:
            options = msgspec.structs.replace(options, voice=self.default_voice)
        check_voice(options.voice or "", self.voices)
        audio_format(options.format)
        self.text_rules(options)
        return options

    def text_rules(self, options: TurnOptions) -> TextRules:
        return text_rules(Abilities(languages=self.languages), options)

    async def prepare(self, text: str, options: TurnOptions) -> None:
        check_preparable(text)
        if self.prepared.get(text, options) is not None:
            return
        options = as_prepared(options)
        for _ in range(_TAKES):  # a runaway take would be played to every caller
            recording = await self.record(text, options)
            if not recording.truncated or options.seed is not None:
                break
        self.prepared.put(text, options, recording)

    async def record(self, text: str, options: TurnOptions) -> Recording:
        """Render a short text whole."""
        recording = Recording()
        rendering = self.render(options, recording)
        try:
            rendering.write(text)
            rendering.end()
            rendering.advance(_NO_LIMIT_SECONDS)
            await recording.finished.wait()
        finally:
            rendering.cancel()
        if recording.error:
            raise recording.error
        return recording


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
