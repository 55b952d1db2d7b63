"""An even level across voices: one fixed gain each, and a limiter for the peaks that it lifts too far."""

import numpy as np

from voxtral_rt.audio.samples import BLOCK, Samples
from voxtral_rt.messages import SAMPLE_RATE


def amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


TARGET = amplitude(-20)  # RMS of speech without its pauses
MAX_GAIN = amplitude(12)
CEILING = amplitude(-1)  # leaves room for the overshoot of resampling and lossy codecs
LOOKAHEAD = SAMPLE_RATE // 500  # 2 ms
_RELEASE = 1 / (0.2 * SAMPLE_RATE)  # gain regained per sample: slow enough not to follow the pitch


def block_levels(samples: Samples) -> Samples:
    """The RMS of each whole 20 ms block."""
    blocks = samples[: len(samples) // BLOCK * BLOCK].reshape(-1, BLOCK)
    return np.sqrt(np.einsum("ij,ij->i", blocks, blocks) / BLOCK)


def measure_gain(samples: Samples) -> float:
    """The factor, within 12 dB, that brings this speech to the common level. Pauses do not count; silence gives 1."""
    levels = block_levels(samples)
    levels = levels[levels > amplitude(-70)]
    if not len(levels):
        return 1.0
    speech = levels[levels >= amplitude(-10) * np.sqrt(np.mean(levels**2))]
    return float(np.clip(TARGET / np.sqrt(np.mean(speech**2)), 1 / MAX_GAIN, MAX_GAIN))


class Limiter:
    """Keeps samples under `CEILING` by turning down smoothly ahead of a peak. The output lags by `LOOKAHEAD`."""

    def __init__(self) -> None:
        self._ahead: Samples = np.zeros(LOOKAHEAD, np.float32)
        self._gain = 1.0  # at the last sample given out

    def push(self, samples: Samples) -> Samples:
        count = len(samples)
        window = np.concatenate((self._ahead, samples))
        self._ahead = window[count:].copy()
        size = np.abs(window)
        if not count or (self._gain == 1 and size[size.argmax()] <= CEILING):  # argmax costs a third of max
            return window[:count]
        # The highest gain curve under `allowed` that falls by at most 1 / LOOKAHEAD and rises by at most _RELEASE.
        allowed = CEILING / np.maximum(size, CEILING)
        steps = np.arange(1.0, len(window) + 1)
        fall, rise = steps / LOOKAHEAD, steps[:count] * _RELEASE
        gain = (np.minimum.accumulate((allowed + fall)[::-1])[::-1] - fall)[:count]
        gain = (np.minimum(np.minimum.accumulate(gain - rise), self._gain) + rise).astype(np.float32)
        self._gain = float(gain[-1])
        return window[:count] * gain
