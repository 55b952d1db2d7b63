"""What the turns of a local runtime share: the link to the engine, the tokenizer and each voice's profile."""

import asyncio
import math
from collections.abc import Callable, Iterable

import numpy as np

from voxtral_rt.audio.level import measure_gain
from voxtral_rt.errors import GenerationError, InvalidTextError
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.prompt import PromptEncoder
from voxtral_rt.model.voice import Voice
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime.assembly import VoiceProfile, weight_of
from voxtral_rt.runtime.base import Runtime
from voxtral_rt.runtime.library import VoiceLibrary
from voxtral_rt.runtime.link import EngineLink
from voxtral_rt.runtime.prepared import record
from voxtral_rt.runtime.renderer import Renderer
from voxtral_rt.runtime.rendering import Listener
from voxtral_rt.text import TextRules, split_text

_SENTENCE = "Thank you for calling, how can I help you today?"
_GAIN_STEPS_PER_DECADE = 40  # 0.5 dB, so that rounding in the engine seldom changes a seed's audio


class LocalBackend:
    def __init__(
        self, runtime: Runtime, checkpoint: Checkpoint, library: VoiceLibrary, known: dict[str, tuple[float, float]]
    ) -> None:
        """Blocks while the tokenizer loads, so call it in a thread. `known` is another's `measured_profiles`."""
        self.find_voice: Callable[[TurnOptions], str | Voice | asyncio.Task[Voice]] = library.find
        self.text_rules: Callable[[TurnOptions], TextRules] = runtime.text_rules
        self.prompts = PromptEncoder(checkpoint)
        self.link = EngineLink()
        self._profiles = {voice: VoiceProfile(*fields) for voice, fields in known.items()}
        self._measuring: dict[str, asyncio.Task[VoiceProfile]] = {}

    def render(self, options: TurnOptions, listener: Listener) -> Renderer:
        return Renderer(self, options, listener)

    def profile(self, voice: str | Voice) -> "VoiceProfile | asyncio.Task[VoiceProfile]":
        """The voice's profile, or else the task that is measuring it."""
        if isinstance(voice, Voice) and not voice.data.embedded:
            return VoiceProfile()  # a voice takes the level of its clip, which has been levelled
        if (key := voice if isinstance(voice, str) else voice.key) in self._profiles:
            return self._profiles[key]
        if key not in self._measuring or self._measuring[key].done():  # done: it failed
            self._measuring[key] = task = asyncio.create_task(self._measure(key, voice))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())  # its turn may be gone
        return self._measuring[key]

    async def measure(self, voices: Iterable[str | Voice]) -> None:
        await asyncio.gather(*(task for task in map(self.profile, voices) if isinstance(task, asyncio.Task)))

    def measured_profiles(self) -> dict[str, tuple[float, float]]:
        return {voice: (profile.gain, profile.seconds_per_weight) for voice, profile in self._profiles.items()}

    async def aclose(self) -> None:
        await self.link.aclose()  # which also fails the measurements
        await asyncio.gather(*self._measuring.values(), return_exceptions=True)

    async def _measure(self, key: str, voice: str | Voice) -> VoiceProfile:
        options = TurnOptions(format="float32_24000", seed=0, raw=True, live=False)
        try:
            segment = split_text(_SENTENCE, self.text_rules(options))[0]
            recording = await record(segment.text, lambda listener: Renderer(self, options, listener, voice))
        except (InvalidTextError, GenerationError):  # the checkpoint cannot say the sentence: leave its level alone
            profile = VoiceProfile()
        else:
            samples = np.frombuffer(b"".join(data for data, _ in recording.audio), np.float32)
            steps = round(math.log10(measure_gain(samples)) * _GAIN_STEPS_PER_DECADE)
            pace = len(samples) / SAMPLE_RATE / weight_of(segment)
            usual_pace = VoiceProfile().seconds_per_weight
            profile = VoiceProfile(10 ** (steps / _GAIN_STEPS_PER_DECADE), usual_pace if recording.truncated else pace)
        self._profiles[key] = profile
        return profile
