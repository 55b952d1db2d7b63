"""Speech without `async`, for scripts and notebooks."""

import asyncio
import atexit
import base64
import os
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from voxtral_rt.errors import UsageError
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.model.checkpoint import RELEASED_MODEL
from voxtral_rt.options import require
from voxtral_rt.runtime import Runtime, VoiceInfo, VoxtralRuntime, WordTiming
from voxtral_rt.session.session import VoxtralSession
from voxtral_rt.session.turn import SpeechResult

if TYPE_CHECKING:
    from voxtral_rt.audio.samples import Samples

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Audio:
    """A whole turn. A notebook shows it as a player."""

    samples: "Samples" = field(repr=False)  # float32, mono
    words: tuple[WordTiming, ...] = field(repr=False)
    truncated: bool
    sample_rate: int = SAMPLE_RATE

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate

    def encode(self, format: str) -> bytes:
        """In any format but `opus_24000`, whose packets cannot be joined."""
        from voxtral_rt.audio.encoders import open_encoder

        require("format", format, format != "opus_24000", "one that can be joined, such as 'ogg'")
        encoder = open_encoder(format, whole=True)
        return b"".join(piece.data for piece in (*encoder.encode(self.samples), *encoder.finish()))

    def _repr_html_(self) -> str:
        return f'<audio controls src="data:audio/mpeg;base64,{base64.b64encode(self.encode("mp3")).decode()}"></audio>'


class Synthesizer:
    """Runs a runtime on a thread of its own, so it also works where an event loop is already running.

    `model` and `options` are as for `VoxtralRuntime`. `model` can also be an unstarted runtime, such as a connected
    one. Any thread may call it, and calls made at the same time share the engine's batch.
    """

    def __init__(self, model: str | os.PathLike[str] | Runtime = RELEASED_MODEL, **options: Any) -> None:
        given = isinstance(model, Runtime)
        require("options", options, not (given and options), "left out when the model is a runtime")
        self._runtime = model if isinstance(model, Runtime) else VoxtralRuntime(model, **options)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="voxtral-rt", daemon=True)
        self._thread.start()
        self._closed = False
        self._calls: set[asyncio.Task[Any]] = set()
        atexit.register(self.close)
        try:
            self._run(self._runtime.start)
        except BaseException:
            self.close()
            raise

    @property
    def voices(self) -> tuple[str, ...]:
        return self._runtime.voices

    def list_voices(self) -> list[VoiceInfo]:
        return self._run(self._runtime.list_voices)

    def add_voice(self, name: str, clip: str | os.PathLike[str] | bytes, **options: Any) -> VoiceInfo:
        """`options` are those of `Runtime.add_voice`."""
        return self._run(lambda: self._runtime.add_voice(name, clip, **options))

    def remove_voice(self, name: str) -> None:
        self._run(lambda: self._runtime.remove_voice(name))

    def say(self, text: str, **options: Any) -> Audio:
        """Render `text` into memory. `options` are those of `VoxtralSession.say`, but `format` and `live`."""
        import numpy as np

        async def render() -> Audio:
            async with self._session(options) as session:
                speech, data = session.say(text), bytearray()
                async for chunk in speech:
                    data += chunk.data
                return Audio(np.frombuffer(data, np.float32), speech.words, speech.truncated)

        return self._run(render)

    def save(
        self,
        text: str,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        srt: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> SpeechResult:
        """Render `text`, of any length, into the kind of file that the suffix names, with captions in `srt`."""
        from voxtral_rt.audio.files import AudioFile
        from voxtral_rt.session.files import save

        require("srt", srt, not srt or os.path.realpath(srt) != os.path.realpath(path), "another file than the audio")

        async def render() -> SpeechResult:
            async with self._session(options) as session:
                return await save(session.say(text), AudioFile(path, format), srt)

        return self._run(render)

    def close(self) -> None:
        """Stop the engine. It also stops when the program ends."""
        if self._closed:
            return
        self._closed = True
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _session(self, options: dict[str, Any]) -> VoxtralSession:
        for name in ("format", "live", "output"):
            require(name, options.get(name), name not in options, "left out here")
        return VoxtralSession(self._runtime, format="float32_24000", live=False, **options)

    def _run(self, work: Callable[[], Awaitable[Result]]) -> Result:
        if self._closed:
            raise UsageError("The synthesizer is closed.")

        async def call() -> Result:
            self._calls.add(task := cast(asyncio.Task[Any], asyncio.current_task()))
            task.add_done_callback(self._calls.discard)
            return await work()

        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    async def _shut_down(self) -> None:
        await self._runtime.aclose()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
