"""A TTS service for Pipecat."""

import asyncio
import time
import unicodedata
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.errors import AuthenticationError, EngineError, InvalidOptionError, OverloadedError, VoxtralError
from voxtral_rt.integrations.options import OPTIONS, check_options
from voxtral_rt.integrations.reading import TimedText, read, was_interrupted
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime import Runtime
from voxtral_rt.session import Speech, SpeechStream, VoxtralSession

try:
    from pipecat.frames import frames
    from pipecat.processors.frame_processor import FrameDirection, FrameProcessorSetup
    from pipecat.services.settings import TTSSettings
    from pipecat.services.tts_service import TextAggregationMode, TTSService
    from pipecat.transcriptions.language import Language
    from pipecat.utils.errors import ErrorCategory
    from pipecat.utils.text.base_text_aggregator import TextType
    from pipecat.utils.types import NOT_GIVEN, NotGiven
except ModuleNotFoundError as error:
    raise ImportError('The Pipecat service needs an extra. In a clone, run: pip install ".[pipecat]"') from error

# Pipecat gives a service up for good after INVALID_REQUEST, so one bad text or setting is the application's error.
_CATEGORIES: dict[type[Exception], ErrorCategory] = {
    OverloadedError: ErrorCategory.RATE_LIMIT,
    EngineError: ErrorCategory.CONNECTIVITY,
    AuthenticationError: ErrorCategory.AUTHENTICATION,
    ValueError: ErrorCategory.APPLICATION,
}


@dataclass
class VoxtralTTSSettings(TTSSettings):
    """With `voice` and `language`, the options of `VoxtralSession` that have these names."""

    speed: float | NotGiven = field(default_factory=lambda: NOT_GIVEN)
    seed: int | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)
    cfg: float | NotGiven = field(default_factory=lambda: NOT_GIVEN)
    noise_scale: float | NotGiven = field(default_factory=lambda: NOT_GIVEN)
    lexicon: Mapping[str, str] | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)


@dataclass
class _Context:
    """One of Pipecat's audio contexts, which is one turn."""

    speech: Speech | None = None  # None if it was refused
    text_ended: bool = False
    failed: bool = False
    written_at: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] | None = None


class VoxtralTTSService(TTSService):
    """Speaks with `runtime`, which has been started and which the caller closes.

    The fields of `Settings` may also be given as keywords. Other keywords go to `TTSService`.
    """

    Settings = VoxtralTTSSettings
    _settings: VoxtralTTSSettings

    def __init__(self, runtime: Runtime, *, settings: TTSSettings | None = None, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name, getattr(TurnOptions(), name)) for name in OPTIONS}
        stored: TTSSettings = VoxtralTTSSettings(model=getattr(runtime, "model", None), **options)
        self._runtime = runtime
        self._check(stored, settings or TTSSettings())
        stored.apply_update(settings or TTSSettings())
        # The session cuts the text. Failures are reported by name, so silence is no reason to give the service up.
        kwargs.setdefault("text_aggregation_mode", TextAggregationMode.TOKEN)
        kwargs.setdefault("max_consecutive_zero_audio_contexts", 0)
        super().__init__(
            settings=stored, push_start_frame=True, push_stop_frames=True, push_text_frames=False, **kwargs
        )
        self._session: VoxtralSession | None = None
        self._contexts: dict[str, _Context] = {}
        self._readers: set[asyncio.Task[None]] = set()
        self._notices: dict[str, Speech] = {}  # turns that outlast a barge-in and belong in the history, until played
        self._source: frames.Frame | None = None  # where `run_tts` has its text from

    def can_generate_metrics(self) -> bool:
        return True

    @property
    def supports_processing_metrics(self) -> bool:
        return False  # `run_tts` only hands the text over

    def language_to_service_language(self, language: Language) -> str:
        return language.value

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        if f"pcm_{self._sample_rate}" not in FORMATS:
            self._sample_rate = SAMPLE_RATE  # the transport resamples
        self._session = VoxtralSession(self._runtime, format=f"pcm_{self._sample_rate}")

    async def stop(self, frame: frames.EndFrame) -> None:
        for context_id in list(self._contexts):
            await self.flush_audio(context_id)
        await super().stop(frame)

    async def cancel(self, frame: frames.CancelFrame) -> None:
        await self._close()
        await super().cancel(frame)

    async def cleanup(self) -> None:
        await self._close()
        await super().cleanup()

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        if isinstance(frame, frames.InterruptionFrame) and self._session:
            self._session.interrupt()
        elif isinstance(frame, frames.TextFrame | frames.TTSSpeakFrame):
            self._source = frame
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.InterruptionFrame):
            await self._reopen_notice()

    async def push_frame(self, frame: frames.Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM) -> None:
        if isinstance(frame, frames.TTSTextFrame | frames.AggregatedTextProgressFrame):
            context = self._contexts.get(frame.context_id or "")
            if context and context.failed:
                return  # Pipecat would put the rest of the text in the history, as if it had been spoken
        await super().push_frame(frame, direction)

    def create_context_id(self) -> str:
        if context := self._contexts.get(self._turn_context_id or ""):
            context.written_at = time.monotonic()
            if context.text_ended:  # the reply goes on after a long pause
                self._turn_context_id = str(uuid.uuid4())
        return super().create_context_id()

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[frames.Frame | None]:
        source = self._source
        whole = isinstance(source, frames.TTSSpeakFrame) or context_id != self._turn_context_id
        if not (context := self._contexts.get(context_id)):
            context = await self._open(context_id, text if whole else None)
        sentence = not self._is_streaming_tokens or (
            isinstance(source, frames.AggregatedTextFrame) and source.text_type != TextType.TOKEN
        )
        if isinstance(context.speech, SpeechStream) and not context.text_ended:
            with suppress(VoxtralError):  # it also fails the turn, whose reader reports it
                context.speech.write(f"{text} " if sentence else text)
            if sentence:
                context.speech.flush()
        if sentence or whole:
            await self._end_sentence(context_id)
        await self.start_tts_usage_metrics(text)
        if not whole:
            await asyncio.sleep(0)  # Pipecat would work through a burst of tokens before any audio got its turn
        yield None

    async def flush_audio(self, context_id: str | None = None) -> None:
        """The context's text has ended."""
        context_id = context_id or self.get_active_audio_context_id() or ""
        if (context := self._contexts.get(context_id)) and not context.text_ended:
            context.text_ended = True
            await self._end_sentence(context_id)
            if context.failed:
                await self.remove_audio_context(context_id)
            elif isinstance(context.speech, SpeechStream):
                context.speech.end()

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        if (context := self._contexts.pop(context_id, None)) and context.speech and context.task:
            context.speech.interrupt()
            await self.cancel_task(context.task)

    async def on_audio_context_completed(self, context_id: str) -> None:
        self._contexts.pop(context_id, None)

    async def _update_settings(self, delta: TTSSettings) -> dict[str, Any]:  # type: ignore[override]
        try:
            self._check(self._settings, delta)
        except VoxtralError as error:
            await self._report(error)
            return {}
        return await super()._update_settings(delta)

    def _check(self, settings: TTSSettings, delta: TTSSettings) -> None:
        options = settings.given_fields() | delta.given_fields()
        if options.pop("model") != settings.model:
            raise InvalidOptionError("The model is the runtime's, and cannot be set here.")
        check_options(self._runtime, options)

    async def _open(self, context_id: str, whole_text: str | None) -> _Context:
        assert self._session
        context = self._contexts[context_id] = _Context(text_ended=whole_text is not None)
        options = {name: getattr(self._settings, name) for name in OPTIONS}
        options["interruptible"] = self._tts_contexts[context_id].interruptible
        try:
            say, say_stream = self._session.say, self._session.say_stream
            context.speech = say_stream(**options) if whole_text is None else say(whole_text, **options)
        except VoxtralError as error:
            await self._fail(context_id, context, error)
        else:
            context.task = self.create_task(self._play(context_id, context, context.speech, set(self._readers)))
            self._readers.add(context.task)
            context.task.add_done_callback(self._readers.discard)
            if not options["interruptible"] and self._tts_contexts[context_id].append_to_context:
                self._notices[context_id] = context.speech
                context.speech.add_done_callback(lambda _: self._notices.pop(context_id, None))
        return context

    async def _reopen_notice(self) -> None:
        """A barge-in closes the assistant's message, and Pipecat stores no more words until speech starts again."""
        if playing := next((context_id for context_id, speech in self._notices.items() if speech.played_seconds), None):
            started = frames.TTSStartedFrame(context_id=playing)
            started.pts = self.get_clock().get_time()  # so that it waits among the words, not behind the audio
            await self.push_frame(started)

    async def _play(self, context_id: str, context: _Context, speech: Speech, earlier: set[asyncio.Task[None]]) -> None:
        watcher = self.create_task(self._watch(context_id, context))
        try:
            if earlier:  # Pipecat times a turn's words from its first audio, so that must not wait in the transport
                await asyncio.wait(earlier)
            async with aclosing(read(speech)) as pieces:
                async for audio, words in pieces:
                    if audio:
                        frame = frames.TTSAudioRawFrame(audio, self.sample_rate, 1, context_id=context_id)
                        await self.append_to_audio_context(context_id, frame)
                    if (
                        not context.text_ended
                        and speech.segments
                        and not speech.text[speech.segments[-1].end :].strip()
                    ):
                        await self._end_sentence(context_id)  # the LLM has paused there
                    await self.add_word_timestamps(_word_times(words), context_id)
            if not was_interrupted(speech):
                await self.remove_audio_context(context_id)
                await speech
        except VoxtralError as error:
            await self._fail(context_id, context, error)
        finally:
            await self.cancel_task(watcher)

    async def _watch(self, context_id: str, context: _Context) -> None:
        """Pipecat's timeout is for a pause in the text. It must not cut off a slow engine."""
        while True:
            await asyncio.sleep(self._stop_frame_timeout_s / 10)
            self._refresh_audio_context(context_id)
            if time.monotonic() - context.written_at >= self._stop_frame_timeout_s:
                await self.flush_audio(context_id)  # frames that wait behind the turn, and its place, are released

    async def _end_sentence(self, context_id: str) -> None:
        """Pipecat holds a sentence's words back until it sees the next one begin, so a barge-in would lose them."""
        await self._push_sequencer_frames(await self._aggregated_frame_sequencer.finalize(context_id), context_id)

    async def _fail(self, context_id: str, context: _Context, error: VoxtralError) -> None:
        context.failed = True
        if context.text_ended:
            await self.remove_audio_context(context_id)
        await self._report(error)

    async def _report(self, error: VoxtralError) -> None:
        category = next((value for kind, value in _CATEGORIES.items() if isinstance(error, kind)), ErrorCategory.SERVER)
        await self.push_error(str(error), exception=error, category=category)

    async def _close(self) -> None:
        if self._session:
            await self._session.aclose()
        for reader in list(self._readers):
            await self.cancel_task(reader)
        self._contexts.clear()


def _word_times(words: list[TimedText]) -> list[tuple[str, float]]:
    """Pipecat finds each word in its own copy of the text. It waits for a lone mark, but would repeat a lone symbol."""
    parts = ((part, word.start_seconds) for word in words for part in word.text.split())
    return [(part, start) for part, start in parts if any(unicodedata.category(char)[0] in "LNP" for char in part)]
