"""CPU per stream for each output format, and for the shaper at several speeds: `python -m bench.formats [RECORDING]`.

Many streams take a frame in turn, as in a server, so that no encoder keeps the processor's caches to itself.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import av
import numpy as np

from voxtral_rt.audio.encoders import open_encoder
from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.audio.level import measure_gain
from voxtral_rt.audio.samples import Samples
from voxtral_rt.audio.shaper import Shaper
from voxtral_rt.messages import FRAME_SAMPLES, FRAME_SECONDS, SAMPLE_RATE

Stream = Callable[[Samples], object]


def read(path: str) -> Samples:
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    with av.open(path) as recording:
        frames = [out for frame in recording.decode(audio=0) for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def syllables(seconds: int) -> Samples:
    """A stand-in for speech: four bursts a second of a gliding, breathy buzz."""
    times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(4 * times)) / SAMPLE_RATE
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 30))
    breath = 0.05 * np.random.default_rng(0).standard_normal(len(times))
    return (0.1 * (buzz + breath) * np.abs(np.cos(4 * np.pi * times))).astype(np.float32)


def report(label: str, start: Callable[[], Stream], frames: Samples, count: int) -> None:
    start()(frames[0])  # tables and libraries load once in a process
    began = time.process_time()
    streams = [start() for _ in range(count)]
    set_up = (time.process_time() - began) / count
    rounds = []
    for step in range(50):
        began = time.process_time()
        for offset, stream in enumerate(streams):
            stream(frames[(step + offset) % len(frames)])
        rounds.append((time.process_time() - began) / count)
    mean = statistics.fmean(rounds)
    print(f"| {label} | {set_up * 1e6:,.0f} | {mean * 1e6:,.0f} | {FRAME_SECONDS / mean:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", help="speech to encode (default: a synthetic signal)")
    parser.add_argument("--streams", type=int, default=128)
    arguments = parser.parse_args()
    samples = read(arguments.recording) if arguments.recording else syllables(20)
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    gain = measure_gain(samples)

    def encoder(name: str) -> Stream:
        return open_encoder(name).encode

    def shaper(gain: float, speed: float) -> Stream:
        return Shaper(gain, speed).push

    stages = {f"`{name}`": functools.partial(encoder, name) for name in FORMATS}
    stages |= {f"Shaping at speed {speed}": functools.partial(shaper, gain, speed) for speed in (1, 0.5, 1.25, 2)}
    stages["Shaping, 18 dB too loud"] = functools.partial(shaper, 8 * gain, 1)
    print("| Stage | Set-up, µs | µs per 80 ms of input | Streams per core |\n|---|--:|--:|--:|")
    for label, start in stages.items():
        report(label, start, frames, arguments.streams)


if __name__ == "__main__":
    main()
