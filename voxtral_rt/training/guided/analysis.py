"""Speech as a source and a filter, every 10 ms: its spectral envelope, how voiced it is, and its pitch."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.messages import SAMPLE_RATE

HOP, BANDS, TOP_HZ = 240, 40, 8_000
VOICING, LOG_PITCH = BANDS, BANDS + 1  # the columns of a feature row after the bands' log amplitudes

_WINDOW, _FFT = 540, 1_024
_PITCH_WINDOW, _PITCH_FFT, _PITCH_RATE = 1_080, 2_048, 6_000
_LOWEST_HZ, _HIGHEST_HZ = 60, 420


def band_position(hertz: Tensor) -> Tensor:
    """From 0 at 0 Hz to `BANDS - 1` at `TOP_HZ`, on a scale like the mel scale."""
    return torch.log1p(hertz / 900) * ((BANDS - 1) / math.log1p(TOP_HZ / 900))


def band_centres() -> Tensor:
    return 900 * torch.expm1(torch.linspace(0, math.log1p(TOP_HZ / 900), BANDS))


def interpolation(hertz: Tensor) -> Tensor:
    """[len(hertz), BANDS]: values at the bands' centres to values at these frequencies."""
    return (1 - (band_position(hertz).clamp(0, BANDS - 1)[:, None] - torch.arange(BANDS)).abs()).clamp_min(0)


def analyse(samples: Tensor) -> Tensor:
    """[S] to [S // HOP + 1, BANDS + 2]. Row `j` is centred on sample `j * HOP`."""
    pitch, voicing = _track_pitch(samples)
    power = _power(samples, _WINDOW, _FFT)[:, : _FFT * 3 // 8]
    # Averaged over one harmonic's spacing, the spectrum no longer shows the pitch.
    spacing = torch.lerp(torch.tensor(100.0), pitch, voicing)[:, None] * (_FFT / SAMPLE_RATE)
    margin = math.ceil(_HIGHEST_HZ * _FFT / SAMPLE_RATE)
    bins = torch.arange(power.shape[1] - margin)
    # There is nothing under the fundamental: mirror its level down, so that the voice can be made lower.
    below = (spacing - bins[:margin]).clamp_min(0).round().long()
    power[:, :margin] += power.gather(1, below) * voicing[:, None] * (below > 0)
    total = F.pad(power[None], (margin, 0), "reflect")[0].double().cumsum(1)
    edges = bins + margin - 0.5 + torch.stack([spacing, -spacing]) / 2
    upper, lower = (
        torch.lerp(total.gather(1, e.long()), total.gather(1, e.long() + 1), e.frac().double()) for e in edges
    )
    bands = ((upper - lower).float() / spacing) @ _band_means(len(bins))
    return torch.cat([bands.clamp_min(1e-12).log() / 2, voicing[:, None], pitch.log()[:, None]], 1)


@cache
def _band_means(bins: int) -> Tensor:
    hertz = torch.arange(bins) * (SAMPLE_RATE / _FFT)
    shares = interpolation(hertz) * (hertz[:, None] <= TOP_HZ)
    return shares / shares.sum(0)


def _power(samples: Tensor, width: int, size: int) -> Tensor:
    """Scaled so that white noise of variance 1 gives 1."""
    window = torch.hann_window(width)
    frames = F.pad(samples, (width // 2, width // 2)).unfold(0, width, HOP) * (window / window.norm())
    spectrum = torch.fft.rfft(frames, size)
    return spectrum.real.square() + spectrum.imag.square()


def _track_pitch(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Hertz, drawn straight through unvoiced stretches, and voicing from 0 to 1, by autocorrelation under 1.5 kHz."""
    size = _PITCH_FFT * _PITCH_RATE // SAMPLE_RATE
    power = _power(samples, _PITCH_WINDOW, _PITCH_FFT)
    low = power[:, : size // 4] * (torch.arange(size // 4) > 3)
    lags = torch.arange(2 * _PITCH_RATE // _HIGHEST_HZ, 2 * _PITCH_RATE // _LOWEST_HZ)  # at twice the rate
    window = torch.fft.irfft(torch.fft.rfft(torch.hann_window(_PITCH_WINDOW // 2), 2 * size).abs().square())
    correlation = torch.fft.irfft(low**0.67, 2 * size)  # compressed, so that one strong formant cannot pass for a pitch
    strength = correlation[:, lags] / correlation[:, :1].clamp_min(1e-12) / (window[lags] / window[0]) ** 1.3
    octaves, energy = (2 * _PITCH_RATE / lags).log2(), low.sum(1)
    strength = strength * (energy > energy.max() * 3e-4)[:, None]
    peak, best = (strength + 0.08 * (octaves - octaves[-1])).max(1)
    sure = strength.gather(1, best[:, None])[:, 0] > 0.6
    if not sure.any():
        return torch.full_like(peak, 150), torch.zeros_like(peak)
    usual = octaves[best[sure]].median()
    best = (strength + 0.04 * (octaves - usual) - 0.6 * ((octaves - usual).abs() - 0.45).clamp_min(0)).argmax(1)
    peak = strength.gather(1, best[:, None])[:, 0]
    hiss = (power[:, size // 2 :].sum(1) / energy.clamp_min(1e-12)).log10()  # above 3 kHz against under 1.5
    voicing = ((peak - 0.3) / 0.25).clamp(0, 1) * (1 - hiss).clamp(0, 1)
    track = F.pad(octaves[best][None], (2, 2), "replicate")[0].unfold(0, 5, 1).median(1).values
    return 2 ** _bridge(track, (peak > 0.55) & (voicing > 0.5) | (peak == peak.max())), voicing


def _bridge(values: Tensor, known: Tensor) -> Tensor:
    at = known.nonzero()[:, 0]
    hops = torch.arange(len(values))
    following = torch.searchsorted(at, hops)
    before, after = at[(following - 1).clamp_min(0)], at[following.clamp_max(len(at) - 1)]
    return torch.lerp(values[before], values[after], ((hops - before) / (after - before).clamp_min(1)).clamp(0, 1))
