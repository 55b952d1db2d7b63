"""The flow's starting noise: a pure function of seed and frame, so a stream's audio never depends on its batch."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from voxtral_rt.engine.plan import Floats, Ints

NoiseSource = Callable[[NDArray[np.uint64], Ints, int], Floats]  # seeds [B], frames [B], width: [B, width]

_STEP = np.uint64(0x9E3779B97F4A7C15)


def seeded_noise(seeds: NDArray[np.uint64], frames: Ints, width: int) -> Floats:
    """Standard normal values: the Box-Muller transform of a SplitMix64 sequence, entered at the frame's place."""
    pairs = (width + 1) // 2
    places = frames.astype(np.uint64)[:, None] * np.uint64(pairs) + np.arange(1, pairs + 1, dtype=np.uint64)
    halves = _mix(_mix(seeds)[:, None] + places * _STEP).view(np.uint32)
    uniform = ((halves >> 9).astype(np.float32) + 0.5) * 2.0**-23  # never 0 or 1
    radius, angle = np.sqrt(-2 * np.log(uniform[:, ::2])), 2 * np.pi * uniform[:, 1::2]
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], 1)[:, :width]


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
