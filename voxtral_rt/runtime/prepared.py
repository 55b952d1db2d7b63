"""Turns rendered ahead of time, so that a greeting or a filler starts at once and takes no place in the engine."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

import msgspec

from voxtral_rt.errors import TextTooLongError, VoxtralError
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime.rendering import Listener, Rendering, SegmentTiming

MAX_PREPARED_CHARS = 1_000
MAX_PREPARED_BYTES = 64 * 2**20
_NO_LIMIT_SECONDS = 3_600.0  # more than any prepared text lasts
_EVENT_BYTES = 128  # what Python spends on keeping a chunk or a word, beyond the audio


class Recording:
    """A listener that keeps a whole turn."""

    def __init__(self) -> None:
        self.segments: dict[int, SegmentTiming] = {}
        self.audio: list[tuple[bytes, int]] = []
        self.size = 0
        self.truncated = False
        self.error: VoxtralError | None = None
        self.finished = asyncio.Event()

    def on_admitted(self) -> None:
        pass

    def on_segment(self, timing: SegmentTiming) -> None:
        self.segments[timing.index] = timing
        self.size += timing.final * len(timing.words) * _EVENT_BYTES

    def on_audio(self, data: bytes, samples: int) -> None:
        self.audio.append((data, samples))
        self.size += len(data) + _EVENT_BYTES

    def on_end(self, truncated: bool) -> None:
        self.truncated = truncated
        self.finished.set()

    def on_error(self, error: VoxtralError) -> None:
        self.error = error
        self.finished.set()

    def replay(self, listener: Listener) -> Rendering:
        return _Replay(self, listener)


async def record(text: str, render: Callable[[Listener], Rendering]) -> Recording:
    """Render a short text whole."""
    recording = Recording()
    rendering = render(recording)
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


class _Replay:
    """Hands over the whole recording in one pass of the loop: the session paces it."""

    def __init__(self, recording: Recording, listener: Listener) -> None:
        self._cancelled = False
        asyncio.get_running_loop().call_soon(self._run, recording, listener)

    def _run(self, recording: Recording, listener: Listener) -> None:
        if self._cancelled:
            return
        for timing in recording.segments.values():
            listener.on_segment(timing)
        listener.on_admitted()
        for data, samples in recording.audio:
            if not self._cancelled:
                listener.on_audio(data, samples)
        if not self._cancelled:
            listener.on_end(recording.truncated)

    def cancel(self) -> None:
        self._cancelled = True

    def write(self, text: str) -> None: ...
    def flush(self) -> None: ...
    def end(self) -> None: ...
    def advance(self, seconds: float) -> None: ...


class PreparedTurns:
    """The least recently used recordings go first. They are kept by `voice_key`, since a name may change its sound."""

    def __init__(self, voice_key: Callable[[TurnOptions], str | None]) -> None:
        self._voice_key = voice_key
        self._recordings: OrderedDict[tuple[str, str, str | None], Recording] = OrderedDict()
        self._size = 0

    def get(self, text: str, options: TurnOptions) -> Recording | None:
        if not self._recordings or len(text) > MAX_PREPARED_CHARS:
            return None
        if recording := self._recordings.get(key := self._key(text, options)):
            self._recordings.move_to_end(key)
        return recording

    def put(self, text: str, options: TurnOptions, recording: Recording, voice_key: str | None) -> None:
        """`voice_key` is from before the recording was made."""
        if (key := self._key(text, options)) in self._recordings or voice_key is None or voice_key != key[2]:
            return
        recording.size += len(key[0]) + len(key[1]) + _EVENT_BYTES
        self._recordings[key] = recording
        self._size += recording.size
        while self._size > MAX_PREPARED_BYTES:
            self._size -= self._recordings.popitem(last=False)[1].size

    def _key(self, text: str, options: TurnOptions) -> tuple[str, str, str | None]:
        return text, repr(as_prepared(options)), self._voice_key(options)


def check_preparable(text: str) -> None:
    if len(text) > MAX_PREPARED_CHARS:
        raise TextTooLongError(f"A prepared text can have {MAX_PREPARED_CHARS:,} characters; this has {len(text):,}.")


def as_prepared(options: TurnOptions) -> TurnOptions:
    """A file job, unless a seed promises the audio of a live turn, whose text is cut differently."""
    return msgspec.structs.replace(options, interruptible=True, live=options.live and options.seed is not None)
