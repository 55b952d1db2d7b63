"""Playing aloud on this machine, through PortAudio."""

import threading
import time
from typing import Any, Protocol, Self

from voxtral_rt.errors import PlaybackError
from voxtral_rt.messages import SAMPLE_RATE

_BYTES_PER_SECOND = 2 * SAMPLE_RATE


class _Chunk(Protocol):
    @property
    def data(self) -> bytes: ...
    @property
    def samples(self) -> int: ...
    @property
    def sample_rate(self) -> int: ...


class Speaker:
    """A session's `output` that plays `pcm_24000` on the default sound device. Close it, or use `with`."""

    def __init__(self) -> None:
        try:
            # Importing it loads PortAudio and probes the devices.
            import sounddevice  # type: ignore[import-untyped]
        except OSError as error:
            raise PlaybackError(
                "Cannot play aloud: PortAudio is not installed (on Debian or Ubuntu: apt install libportaudio2). "
                "Install it, or write to a file."
            ) from error
        self._lock = threading.Lock()  # PortAudio calls `_fill` from its own thread
        self._queued = bytearray()
        self._handed_over = 0  # bytes given to the device
        self._heard_at = 0.0  # when the last of them comes out of it
        self._played = 0.0
        try:
            self._stream = sounddevice.RawOutputStream(SAMPLE_RATE, channels=1, dtype="int16", callback=self._fill)
            self._latency = float(self._stream.latency)
            self._stream.start()
        except sounddevice.PortAudioError as error:
            raise PlaybackError(f"Cannot play aloud: no sound device works ({error}). Write to a file.") from error

    def write(self, chunk: _Chunk) -> None:
        if chunk.sample_rate != SAMPLE_RATE or len(chunk.data) != 2 * chunk.samples:
            raise PlaybackError("Speaker plays pcm_24000 only. Leave the session's format at that default.")
        with self._lock:
            self._queued += chunk.data

    def clear(self) -> None:
        """Drop what is queued. The few milliseconds that the device already holds still play."""
        with self._lock:
            self._queued.clear()
            self._heard_at = 0.0  # count them now, not towards what is written next

    @property
    def played_seconds(self) -> float:
        """All that has come out of the device since it opened. Cleared audio never counts."""
        with self._lock:
            if self._queued and not self._stream.active:
                raise PlaybackError("The sound device stopped playing. It may have been unplugged.")
            in_device = max(self._heard_at - time.monotonic(), 0)
            self._played = max(self._played, self._handed_over / _BYTES_PER_SECOND - in_device)
            return self._played

    def close(self) -> None:
        self._stream.stop()  # waits for what the device holds
        self._stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _fill(self, buffer: Any, *details: object) -> None:
        with self._lock:
            data = self._queued[: len(buffer)]
            del self._queued[: len(data)]
            if data:
                self._handed_over += len(data)
                self._heard_at = time.monotonic() + self._latency + len(data) / _BYTES_PER_SECOND
        buffer[:] = data.ljust(len(buffer), b"\0")
