"""How a clip and the decoder's attempt at it are compared. Phase plays no part: a codec does not reproduce it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE

# (window, windows a frame, mel bands, top in Hz). The first shows the pitch, by the lowest harmonics alone: the higher
# ones miss each other at the least error in pitch, and would mislead. The others show the envelope.
_RESOLUTIONS = ((2048, 2, 40, 600), (1024, 4, 48, 12_000), (512, 8, 32, 12_000))
WIDTH = sum(count * bands for _, count, bands, _ in _RESOLUTIONS)
_FLOOR_DB = -65  # 45 dB under levelled speech. Below it lie the room's noise and what a lossy format left out


class Spectra:
    def __init__(self, device: torch.device) -> None:
        windows = [torch.hann_window(size) for size, *_ in _RESOLUTIONS]
        self._windows = [(window / window.norm()).to(device) for window in windows]
        self._banks = [_mel_bank(size, bands, top).to(device) for size, _, bands, top in _RESOLUTIONS]

    def __call__(self, samples: Tensor) -> Tensor:
        """[B, T * 1920] to [B, T, WIDTH]: mel bands in decibels."""
        parts = []
        for (size, count, *_), window, bank in zip(_RESOLUTIONS, self._windows, self._banks, strict=True):
            hop = FRAME_SAMPLES // count
            padded = F.pad(samples, ((size - hop) // 2,) * 2)
            spectrum = torch.view_as_real(torch.fft.rfft(padded.unfold(1, size, hop) * window))
            parts.append((spectrum.square().flatten(2) @ bank).unflatten(1, (-1, count)).flatten(2))
        return (torch.cat(parts, 2) + 10 ** (_FLOOR_DB / 10)).log() * (10 / math.log(10))


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Between two results of `Spectra`, for each frame [B, T]: the mean difference in decibels."""
    return (first - second).abs().mean(-1)


def _mel_bank(size: int, bands: int, top_hertz: int) -> Tensor:
    """[bins * 2, bands]: the mean power in each band, from squared real and imaginary parts."""
    mels = torch.log1p(torch.fft.rfftfreq(size, 1 / SAMPLE_RATE) / 700)
    shares = (
        1 - (mels[:, None] * ((bands + 1) / math.log1p(top_hertz / 700)) - torch.arange(1, bands + 1)).abs()
    ).clamp_min(0)
    return (shares / shares.sum(0)).repeat_interleave(2, 0)
