"""Telling when someone speaks, with Silero's model. The detectors of one event loop share each run of it."""

import asyncio
import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from voxtral_rt.audio.samples import Samples
from voxtral_rt.errors import UsageError
from voxtral_rt.options import real_number, require

MAX_UTTERANCE_SECONDS = 30.0  # what Whisper takes at once
_WINDOW_SECONDS, _CONTEXT_SECONDS = 0.032, 0.004  # the model sees each window with the end of the one before
_STATE_SHAPE = (2, 128)
_SPEECH, _SILENCE = 0.5, 0.35  # probabilities; between them, a window counts as neither
_BURST_SILENCE_SECONDS = 0.12  # before speech is confirmed, this much quiet restarts the count: coughs do not add up
# The model takes some coughs for speech, and for as long as a word lasts. A word, unlike them, holds a pitch.
_PITCHED_SECONDS, _PITCHED_CORRELATION, _PITCH_HZ = 0.09, 0.6, (65, 400)
_UNPITCHED_SECONDS = 0.45  # a whisper has no pitch either, so it must last this much longer
_LEAD_IN_SECONDS = 0.3  # the model is late to a soft first sound
_BATCH_SECONDS = 0.016
_MAX_BACKLOG_SECONDS = 60


@functools.cache
def load_model() -> Any:
    """Call it at start-up, to learn early that the extra is missing and to spare the first call the wait."""
    package = importlib.util.find_spec("silero_vad")  # importing it would load torch, and limit torch to one thread
    if not (package and package.origin and importlib.util.find_spec("onnxruntime")):
        raise UsageError('Detecting speech needs the vad extra. In a clone of the project: pip install ".[vad]"')
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the import starts threads that report to its maker
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = Path(package.origin).parent / "data" / "silero_vad.onnx"
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class SpeechDetector:
    """Listens to one stream of mono int16 audio. Make it on the event loop, which calls the callbacks.

    `on_start()` comes once speech has lasted `min_speech_seconds`. `on_end(pcm)` comes with the whole utterance after
    `silence_seconds` of quiet. An utterance that reaches 30 s ends there, and another may start.
    """

    def __init__(
        self,
        sample_rate: int,
        on_start: Callable[[], object] | None = None,
        on_end: Callable[[bytes], object] | None = None,
        *,
        min_speech_seconds: float = 0.2,
        silence_seconds: float = 0.6,
    ) -> None:
        require("sample_rate", sample_rate, sample_rate in (8000, 16000), "8000 or 16000")
        self._min_speech = real_number("min_speech_seconds", min_speech_seconds, _WINDOW_SECONDS, 10)
        self._end_silence = real_number("silence_seconds", silence_seconds, _WINDOW_SECONDS, 10)
        self._on_start, self._on_end = on_start, on_end
        self._loop = asyncio.get_running_loop()
        self._batch = _batches.setdefault(self._loop, {}).setdefault(sample_rate, _Batch(sample_rate))
        self._bytes_per_second = 2 * sample_rate
        self._unjudged = bytearray(self._batch.context_bytes)  # begins with the context of its first window
        self._state = np.zeros(_STATE_SHAPE, np.float32)
        self._utterance = bytearray()
        self._speech = self._pitched = self._silence = 0.0  # seconds of each
        self._closed = False
        self.speaking = False

    def push(self, pcm: bytes) -> None:
        """Returns at once. The audio is judged within 16 ms of filling a window."""
        require("pcm's length", len(pcm), len(pcm) % 2 == 0, "a whole number of int16 samples")
        if len(self._unjudged) > _MAX_BACKLOG_SECONDS * self._bytes_per_second:
            raise UsageError(f"Over {_MAX_BACKLOG_SECONDS} s of audio is waiting to be judged. Push it as it comes.")
        if not self._closed:
            self._unjudged += pcm
            self._batch.offer(self)

    def close(self) -> None:
        """No callback follows."""
        self._closed = True
        self._unjudged.clear()

    def _judge(self, probability: float, samples: Samples) -> None:
        """Move past the first window, which `samples` holds."""
        context, window = self._batch.context_bytes, self._batch.window_bytes
        self._utterance += self._unjudged[context : context + window]
        del self._unjudged[:window]
        if probability >= _SPEECH:
            self._speech, self._silence = self._speech + _WINDOW_SECONDS, 0.0
            if self._pitched < _PITCHED_SECONDS and _has_pitch(samples, self._bytes_per_second // 2):
                self._pitched += _WINDOW_SECONDS
        elif probability < _SILENCE or self._silence:
            self._silence += _WINDOW_SECONDS
        full = len(self._utterance) + window > MAX_UTTERANCE_SECONDS * self._bytes_per_second

        if self.speaking:
            if self._silence >= self._end_silence or full:
                self._notify(self._on_end, bytes(self._utterance))
                self.speaking, self._speech, self._pitched = False, 0.0, 0.0
                self._utterance.clear()
        elif self._speech >= self._min_speech + (self._pitched < _PITCHED_SECONDS) * _UNPITCHED_SECONDS:
            self.speaking = True
            self._notify(self._on_start)
        elif not self._speech or self._silence >= _BURST_SILENCE_SECONDS or full:
            self._speech = self._pitched = 0.0
            del self._utterance[: -round(_LEAD_IN_SECONDS * self._bytes_per_second)]

    def _notify(self, callback: Callable[..., object] | None, *arguments: bytes) -> None:
        if callback:  # apart from the batch, so that one that raises disturbs no other stream
            self._loop.call_soon(lambda: self._closed or callback(*arguments))


def _has_pitch(samples: Samples, rate: int) -> bool:
    """Whether the start of the window comes again one pitch period later."""
    longest, shortest = (rate // hertz for hertz in _PITCH_HZ)
    samples = samples - samples.mean()
    start, later = samples[:-longest], samples[shortest:]
    energies = np.correlate(later * later, np.ones_like(start)) * (start @ start)
    return bool((np.correlate(later, start) > _PITCHED_CORRELATION * np.sqrt(energies)).any())


class _Batch:
    """A window costs a third as much among others as alone, so windows wait a moment for company."""

    def __init__(self, sample_rate: int) -> None:
        self._model, self._rate = load_model(), np.array(sample_rate, np.int64)
        self.window_bytes = 2 * round(_WINDOW_SECONDS * sample_rate)
        self.context_bytes = 2 * round(_CONTEXT_SECONDS * sample_rate)
        self._input_bytes = self.context_bytes + self.window_bytes
        self._waiting: set[SpeechDetector] = set()

    def offer(self, detector: SpeechDetector, delay: float = _BATCH_SECONDS) -> None:
        if len(detector._unjudged) >= self._input_bytes:
            if not self._waiting:
                detector._loop.call_later(delay, self._run)
            self._waiting.add(detector)

    def _run(self) -> None:
        detectors = [detector for detector in self._waiting if not detector._closed]
        self._waiting.clear()
        if not detectors:
            return
        pcm = np.frombuffer(b"".join(detector._unjudged[: self._input_bytes] for detector in detectors), np.int16)
        windows = pcm.reshape(len(detectors), -1) / np.float32(32768)
        states = np.stack([detector._state for detector in detectors], axis=1)  # (2, streams, 128)
        probabilities, states = self._model.run(None, {"input": windows, "state": states, "sr": self._rate})
        for row, (detector, (probability,)) in enumerate(zip(detectors, probabilities.tolist(), strict=True)):
            detector._state = states[:, row]
            detector._judge(probability, windows[row])
            self.offer(detector, delay=0)  # it has fallen behind


_batches: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, _Batch]] = WeakKeyDictionary()
