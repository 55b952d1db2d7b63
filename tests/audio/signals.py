"""Test signals, and the measurements made on them."""

import io
import itertools

import av
import numpy as np

RATE, FRAME = 24_000, 1_920


def tone(seconds, hertz=440.0, peak=0.3, phase=0.0, rate=RATE):
    return (peak * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate + phase)).astype(np.float32)


def noise(seconds, level_db, seed=0):
    samples = np.random.default_rng(seed).standard_normal(round(seconds * RATE))
    return (samples * 10 ** (level_db / 20)).astype(np.float32)


def voice(seconds, level_db=-20.0):
    """Harmonics of a gliding pitch, so that no stretch of it looks like another."""
    time = np.arange(round(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(2 * np.pi * 0.7 * time)) / RATE
    samples = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 16))
    return (samples * 10 ** ((level_db - decibels(samples)) / 20)).astype(np.float32)


def cut(samples, sizes=(FRAME,)):
    at = 0
    for size in itertools.cycle(sizes):
        if at >= len(samples):
            return
        yield samples[at : at + size]
        at += size


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=np.float64)) + 1e-20)


def pitch(samples, rate=RATE):
    return np.argmax(np.abs(np.fft.rfft(samples * np.hanning(len(samples))))) * rate / len(samples)


def largest_step(samples):
    """A click is a large step between neighbours. The audio lies between two silences."""
    return np.abs(np.diff(samples, prepend=0, append=0)).max()


def likeness(decoded, original, max_delay=2_400):
    """The correlation once a codec's delay is taken out."""
    padded = np.pad(decoded, (0, len(original) + max_delay))
    delay = np.argmax(np.correlate(padded[: 9_600 + max_delay], original[:9_600]))
    return np.corrcoef(padded[delay : delay + len(original)], original)[0, 1]


def decode_container(source):
    """Samples at 24 kHz, and the seconds that the header states, if it does."""
    with av.open(io.BytesIO(source) if isinstance(source, bytes) else str(source)) as container:
        resampler = av.AudioResampler("flt", "mono", RATE)
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
        stated = container.duration and container.duration / av.time_base
        return np.concatenate([frame.to_ndarray()[0] for frame in frames]), stated
