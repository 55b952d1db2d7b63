"""New speakers from recorded ones, by moving the pitch and the formants of their analysis."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxtral_rt.training.guided.analysis import BANDS, LOG_PITCH, VOICING, band_centres, interpolation

_LOWEST_HZ, _HIGHEST_HZ = 85, 270  # of a speaker's median: the codec's pitches must reach well past it
_MONOTONE_SHARE = 0.06


@dataclass(frozen=True)
class Shift:
    """The median pitch goes from `source` to `target`, both logarithms, and intervals are multiplied by `spread`."""

    source: float
    target: float
    spread: float = 1.0
    formants: float = 1.0
    colour: Tensor | float = 0.0  # added to the bands' log amplitudes

    @classmethod
    def draw(cls, source: float, rng: np.random.Generator) -> "Shift":
        low, high = max(source - 0.5, math.log(_LOWEST_HZ)), min(source + 0.5, math.log(_HIGHEST_HZ))
        spread = 0 if rng.random() < _MONOTONE_SHARE else rng.uniform(0.6, 1.2)
        gains = colour(rng) * rng.uniform(0.8, 1.8)
        if rng.random() < 0.35:  # many recordings lose their highest bands
            gains = gains - (torch.arange(BANDS) - rng.uniform(27, BANDS - 2)).clamp(0, 5) * rng.uniform(0.3, 1)
        return cls(source, low + (high - low) * rng.random(), spread, math.exp(rng.uniform(-0.15, 0.15)), gains)

    def __call__(self, features: Tensor) -> Tensor:
        bands = features[:, :BANDS]
        if self.formants != 1:
            bands = bands @ interpolation(band_centres() / self.formants).T
        pitch = self.target + self.spread * (features[:, LOG_PITCH, None] - self.source)
        return torch.cat([bands + self.colour, features[:, VOICING, None], pitch], 1)


def colour(rng: np.random.Generator) -> Tensor:
    """[BANDS]: the smooth response of some microphone and room."""
    sizes = torch.from_numpy(rng.normal(0, [0.15, 0.4, 0.25, 0.2, 0.15, 0.12, 0.1])).float()
    curve = sizes[1:] @ (torch.arange(1, len(sizes))[:, None] * torch.linspace(0, math.pi, BANDS)).cos()
    return curve - curve[3:11].mean() + sizes[0]  # the first formant's bands set the loudness


def median_log_pitch(features: Tensor) -> float:
    voiced = features[:, VOICING] > 0.5
    return float(features[voiced if voiced.any() else ~voiced, LOG_PITCH].median())
