"""The 36 acoustic values of a frame, from its eight rows of analysis: the pitch, then 35 principal components."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE
from voxtral_rt.training.guided.analysis import BANDS, HOP, LOG_PITCH, VOICING, band_centres

HOPS, COMPONENTS, LEVELS = FRAME_SAMPLES // HOP, 35, 21
FILTER = BANDS + 1  # the width of a filter row: each band's height over its floor, then the voicing

# The decoder remembers no phase, so a frame must hold whole periods: pitch moves in steps of the frame rate.
PITCH_STEP_HZ = SAMPLE_RATE / FRAME_SAMPLES
PITCHES_HZ = PITCH_STEP_HZ * (6 + torch.arange(LEVELS))

_FLOOR = 0.025  # of a band's usual amplitude. Detail below it is not worth a component


@dataclass(frozen=True)
class Latents:
    log_floor: Tensor  # [BANDS]
    mean: Tensor  # [HOPS * FILTER]
    basis: Tensor  # [HOPS * FILTER, COMPONENTS], scaled so that nearly every value falls within -1 and 1
    inverse: Tensor  # [2 * COMPONENTS, HOPS * FILTER] from this frame's rounded values and the last one's

    @classmethod
    def fit(cls, features: Tensor) -> "Latents":
        """`features` [rows, BANDS + 2] is speech laid end to end."""
        log_floor = (features[:, :BANDS] * 2).exp().mean(0).sqrt().mul(_FLOOR).log()
        frames = _filter_rows(features, log_floor).unfold(0, HOPS, HOPS // 2).mT.flatten(1).double()
        # Words are told apart by the bands of the first three formants most.
        hertz = band_centres()
        importance = (hertz / 350).clamp(0.4, 1) * (3_500 / hertz).clamp(0.6, 1)
        importance = torch.cat([importance, torch.tensor([2.5])]).repeat(HOPS)
        mean = frames.mean(0)
        centred = frames - mean
        _, vectors = torch.linalg.eigh((centred * importance).T.cov())
        basis = vectors.flip(1)[:, :COMPONENTS] * importance[:, None]
        basis = basis / (centred @ basis).abs().quantile(0.998, 0)
        values = rounded(centred @ basis)
        known = torch.cat([values[2:], values[:-2]], 1)
        inverse = torch.linalg.solve(known.T @ known + 1e-3 * torch.eye(2 * COMPONENTS), known.T @ centred[2:])
        return cls(log_floor, mean.float(), basis.float(), inverse.float())

    def filter_rows(self, features: Tensor) -> Tensor:
        return _filter_rows(features, self.log_floor)

    def values(self, features: Tensor) -> Tensor:
        """[..., T * HOPS, BANDS + 2] to [..., T, 36], within -1 and 1 and not rounded."""
        rows = self.filter_rows(features).unflatten(-2, (-1, HOPS))
        weights = rows[..., VOICING] * rows[..., :BANDS].mean(-1) + 1e-3
        hertz = (features[..., LOG_PITCH].unflatten(-1, (-1, HOPS)).exp() * weights).sum(-1) / weights.sum(-1)
        pitch = (hertz - PITCHES_HZ[LEVELS // 2]) / (PITCH_STEP_HZ * (LEVELS // 2))
        return torch.cat([pitch[..., None], (rows.flatten(-2) - self.mean) @ self.basis], -1).clamp(-1, 1)


def rounded(values: Tensor) -> Tensor:
    return (values.clamp(-1, 1) * (LEVELS // 2)).round() / (LEVELS // 2)


def _filter_rows(features: Tensor, log_floor: Tensor) -> Tensor:
    heights = torch.nn.functional.softplus(features[..., :BANDS] - log_floor)
    return torch.cat([heights, features[..., VOICING, None]], -1)
