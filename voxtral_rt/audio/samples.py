"""Mono sample arrays, and their passage through FFmpeg's filters."""

from fractions import Fraction
from typing import Any

import av
import av.filter
import numpy as np
from numpy.typing import NDArray

from voxtral_rt.messages import SAMPLE_RATE

Samples = NDArray[np.float32]
NO_SAMPLES: Samples = np.zeros(0, np.float32)
BLOCK = SAMPLE_RATE // 50  # 20 ms: one Opus packet, and the span over which levels are measured


def to_int16(samples: Samples) -> NDArray[np.int16]:
    scaled = samples * np.float32(32768)
    return np.rint(scaled, out=scaled).clip(-32768, 32767, out=scaled).astype(np.int16)


def to_frame(samples: NDArray[Any], kind: str = "flt", rate: int = SAMPLE_RATE, pts: int = 0) -> av.AudioFrame:
    """A copy of at least one sample as FFmpeg takes it. `kind` names the array's type: flt, fltp or s16."""
    frame = av.AudioFrame(kind, "mono", len(samples))
    frame.planes[0].update(np.ascontiguousarray(samples))  # type: ignore[arg-type]
    frame.sample_rate = rate
    frame.pts = pts
    return frame


class Filter:
    """One FFmpeg audio filter that keeps its state between calls. It is spent after `flush`."""

    def __init__(self, name: str, arguments: str) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = 1  # or each graph starts a pool of threads that audio filters never use
        self._source = graph.add_abuffer(
            format="flt", sample_rate=SAMPLE_RATE, layout="mono", time_base=Fraction(1, SAMPLE_RATE)
        )
        self._sink = graph.add("abuffersink")
        graph.link_nodes(self._source, graph.add(name, arguments), self._sink).configure()
        self._taken = 0

    def push(self, samples: Samples, at_a_time: int = SAMPLE_RATE) -> Samples:
        for at in range(0, len(samples), at_a_time):
            self._source.push(to_frame(samples[at : at + at_a_time], pts=self._taken + at))
        self._taken += len(samples)
        return self._drain()

    def flush(self) -> Samples:
        self._source.push(None)
        return self._drain()

    def _drain(self) -> Samples:
        parts = [NO_SAMPLES]
        try:
            while True:
                frame: Any = self._sink.pull()
                parts.append(np.frombuffer(frame.planes[0], np.float32, frame.samples))
        except (av.BlockingIOError, av.EOFError):
            return np.concatenate(parts)


class Resampler:
    """From 24 kHz to `rate`, equal to resampling in one piece. It holds back up to 4.4 ms."""

    def __init__(self, rate: int) -> None:
        # FFmpeg's default filter folds 4.3 kHz into a telephone's band at -31 dB; this one, below one 16-bit step.
        self._filter = None if rate == SAMPLE_RATE else Filter("aresample", f"{rate}:filter_size=64:cutoff=0.92")

    def push(self, samples: Samples) -> Samples:
        return self._filter.push(samples) if self._filter else samples

    def flush(self) -> Samples:
        return self._filter.flush() if self._filter else NO_SAMPLES
