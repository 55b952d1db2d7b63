"""A TTS plugin for LiveKit Agents."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.errors import EngineError, OverloadedError, VoxtralError
from voxtral_rt.integrations.options import check_options
from voxtral_rt.integrations.reading import read
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.options import require
from voxtral_rt.runtime import Runtime
from voxtral_rt.session import VoxtralSession

try:
    from livekit import rtc
    from livekit.agents import APIConnectionError, APIError, APIStatusError, APITimeoutError, tts, utils
    from livekit.agents.types import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, TimedString
except ModuleNotFoundError as error:
    raise ImportError('The LiveKit plugin needs an extra. In a clone, run: pip install ".[livekit]"') from error

_RATES = [entry.sample_rate for entry in FORMATS.values() if entry.name.startswith("pcm_")]


class VoxtralTTS(tts.TTS[Any]):
    """Speaks with `runtime`, which has been started and which the caller closes.

    `options` are `voice`, `language`, `speed`, `seed`, `cfg`, `noise_scale` and `lexicon`, as for `VoxtralSession`.
    """

    def __init__(self, runtime: Runtime, *, sample_rate: int = SAMPLE_RATE, **options: Any) -> None:
        require("sample_rate", sample_rate, sample_rate in _RATES, f"one of {', '.join(map(str, _RATES))}")
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=True)
        super().__init__(capabilities=capabilities, sample_rate=sample_rate, num_channels=1)
        self._runtime = runtime
        self._options: dict[str, Any] = {}
        self._streams: set[tts.SynthesizeStream | tts.ChunkedStream] = set()
        self.update_options(**options)

    @property
    def model(self) -> str:
        return getattr(self._runtime, "model", "unknown")

    @property
    def provider(self) -> str:
        return "voxtral_rt"

    def update_options(self, **options: Any) -> None:
        """For the turns that begin from now on. A bad option raises, and changes nothing."""
        check_options(self._runtime, self._options | options)
        self._options = self._options | options

    def stream(self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS) -> tts.SynthesizeStream:
        self._streams.add(stream := _Stream(tts=self, conn_options=conn_options))
        stream._task.add_done_callback(lambda _: self._streams.discard(stream))
        return stream

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        self._streams.add(stream := _WholeText(tts=self, input_text=text, conn_options=conn_options))
        stream._synthesize_task.add_done_callback(lambda _: self._streams.discard(stream))
        return stream

    async def aclose(self) -> None:
        """End the streams that are still running."""
        await asyncio.gather(*(stream.aclose() for stream in self._streams))

    def _initialize(self, emitter: tts.AudioEmitter, stream: bool) -> None:
        emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=self.sample_rate,
            num_channels=1,
            mime_type="audio/pcm",
            stream=stream,
        )

    async def _speak(self, text: str | AsyncIterator[str], emitter: tts.AudioEmitter, timeout: float) -> None:
        """One turn, in a session of its own: LiveKit orders the turns, and may make one while another plays."""
        loop, sounded, text_ended = asyncio.get_running_loop(), False, isinstance(text, str)

        def restart_timeout() -> None:
            """The engine is not to blame while the turn may be waiting for text."""
            if not deadline.expired():
                deadline.reschedule(loop.time() + timeout if text_ended else None)

        async def tokens(source: AsyncIterator[str]) -> AsyncIterator[str]:
            nonlocal text_ended
            async for token in source:
                yield token
            text_ended = True
            restart_timeout()

        try:
            session = VoxtralSession(self._runtime, format=f"pcm_{self.sample_rate}", **self._options)
            async with asyncio.timeout(None) as deadline, session:
                restart_timeout()
                speech = session.say(text if isinstance(text, str) else tokens(text))
                async with aclosing(read(speech, paced=not isinstance(text, str))) as pieces:
                    async for audio, words in pieces:
                        restart_timeout()
                        emitter.push_timed_transcript([TimedString(*word) for word in words])
                        if audio:
                            sounded = True
                            # As a frame: LiveKit would cut bytes up again, and hold some back with their words.
                            emitter.push_frame(rtc.AudioFrame(audio, self.sample_rate, 1, len(audio) // 2))
        except TimeoutError:
            raise APITimeoutError(f"The engine gave no audio for {timeout:g} s.", retryable=not sounded) from None
        except VoxtralError as error:
            raise _api_error(error, retryable=error.retryable and not sounded) from error  # a retry would repeat audio
        if not sounded and speech.text.strip():
            emitter.push(bytes(2 * (self.sample_rate // 100)))  # LiveKit takes a silent turn for a failure


class _Stream(tts.SynthesizeStream):
    _tts: VoxtralTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        self._tts._initialize(output_emitter, stream=True)
        async for first in self._input_ch:
            if isinstance(first, str):  # only now, so that a reply with no text takes no place in the engine
                self._mark_started()
                output_emitter.start_segment(segment_id=utils.shortuuid())
                await self._tts._speak(self._tokens(first), output_emitter, self._conn_options.timeout)
                return output_emitter.end_segment()

    async def _tokens(self, first: str) -> AsyncIterator[str]:
        yield first
        async for token in self._input_ch:
            if not isinstance(token, str):
                return  # LiveKit passes on no text after a flush
            yield token


class _WholeText(tts.ChunkedStream):
    _tts: VoxtralTTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        self._tts._initialize(output_emitter, stream=False)
        await self._tts._speak(self.input_text, output_emitter, self._conn_options.timeout)


def _api_error(error: VoxtralError, retryable: bool) -> APIError:
    if isinstance(error, EngineError):
        return APIConnectionError(str(error), retryable=retryable)
    status = 429 if isinstance(error, OverloadedError) else 400 if isinstance(error, ValueError) else 500
    return APIStatusError(str(error), status_code=status, body={"code": error.code}, retryable=retryable)
