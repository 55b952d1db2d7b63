"""Loudness and pitch."""

import os
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import soxr

from voxtral_rt.audio.level import amplitude, block_levels
from voxtral_rt.audio.samples import BLOCK, Samples
from voxtral_rt.messages import SAMPLE_RATE

JUDGE_RATE = 16_000  # of Whisper, the speaker encoder and the pitch tracker alike
_SECOND = SAMPLE_RATE // BLOCK
_PITCH_RANGE = (50, 600)  # Hz
_MIN_VOICED_FRAMES = 10  # of 16 ms


class Loudness(NamedTuple):
    level_db: float  # RMS without the pauses, against full scale
    range_db: float  # the loudest second of speech over the quietest


class Pitch(NamedTuple):
    median_hz: float
    spread_semitones: float  # the standard deviation that the middle 68% of voiced frames imply


def resample(samples: Samples, rate: int, target: int) -> Samples:
    samples = np.asarray(samples, np.float32)
    return samples if rate == target else soxr.resample(samples, rate, target)


def speech_blocks(levels: Samples) -> np.ndarray:
    """Which of `block_levels` are speech: those within 30 dB of the loud ones, so that a fading voice still counts."""
    return levels > max(amplitude(-70), amplitude(-30) * np.percentile(levels, 95) if len(levels) else 0)


def loudness(samples: Samples, rate: int = SAMPLE_RATE) -> Loudness | None:
    """None for silence."""
    levels = block_levels(resample(samples, rate, SAMPLE_RATE))
    if not len(power := levels[speech_blocks(levels)].astype(np.float64) ** 2):
        return None
    seconds = np.convolve(power, np.ones(min(_SECOND, len(power))), "valid")
    return Loudness(float(10 * np.log10(power.mean())), float(10 * np.log10(seconds.max() / seconds.min())))


@cache
def _tracker() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the import starts threads that report to its maker
    from swift_f0 import SwiftF0

    return SwiftF0(threads=1, spin=False)


def pitch(samples: Samples, rate: int = SAMPLE_RATE) -> Pitch | None:
    """By SwiftF0. None if next to nothing is voiced. Percentiles keep a few octave errors out of the spread."""
    samples = resample(samples, rate, JUDGE_RATE)
    if not samples.any():
        return None
    track = _tracker().detect(samples * (0.5 / np.abs(samples).max()), JUDGE_RATE, *_PITCH_RANGE)
    if len(voiced := track.pitch_hz[track.confidence >= 0.5]) < _MIN_VOICED_FRAMES:
        return None
    low, median, high = np.percentile(voiced, [16, 50, 84])
    return Pitch(float(median), float(12 * np.log2(high / low) / 2))
