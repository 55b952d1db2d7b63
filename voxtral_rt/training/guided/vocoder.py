"""The codec's decoder, built as a source-filter vocoder.

The convolutions turn a frame's values into eight filter rows. The last stage looks up the spectrum of 20 ms of a pulse
train by the pitch and the place in the frame, and multiplies it, and a noise, by the envelope. The output convolution
is the inverse lapped transform. Bins are 50 Hz wide; the lowest also have sine parts, which cancel their aliasing.
"""

import math

import torch
from torch import Tensor

from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.model.params import CodecParams
from voxtral_rt.training.guided.analysis import BANDS, HOP, TOP_HZ, interpolation
from voxtral_rt.training.guided.latents import COMPONENTS, HOPS, LEVELS, PITCHES_HZ, Latents
from voxtral_rt.training.guided.wiring import ONE, SHARP, Units, Wiring
from voxtral_rt.training.parameters import Parameters

_BIN_HZ = SAMPLE_RATE / 2 / HOP
_BINS, _VOICED_BINS, _SINE_BINS = round(TOP_HZ / _BIN_HZ), 88, 32
WIDTH = _BINS + _SINE_BINS
_VOICED = torch.cat([torch.arange(_VOICED_BINS), _BINS + torch.arange(_SINE_BINS)])  # of the WIDTH coefficients

# Channels. The filter rows of a position fill the last ones.
_PITCH, _PLACE = 1, 1 + LEVELS
_PULSES = _PLACE + HOPS
_FAINT = 2.0**-12  # a norm divides by sqrt(mean square + 0.01), so it is linear on a stream of this size
_LOUD = 2.0**14  # the spectrum is written over the other channels, this much louder
_LOUDEST = 6.0  # the greatest height of a band, whatever the codes
# Well under zero, -silu is near an exponential: exp(h) is about -_GAIN * silu(_GATE_ZERO + _GATE_SLOPE * h).
_GATE_ZERO, _GATE_SLOPE, _GAIN = -11.5, 1.14, 8_300.0


def build_decoder(parameters: Parameters, params: CodecParams, latents: Latents) -> None:
    """The first dimension of every semantic code must be 1, or 0 for digital silence."""
    wiring = Wiring(parameters, params, _FAINT, torch.full([WIDTH], params.norm_eps**0.5 / _FAINT))
    channel, values = wiring.channel, params.semantic_dim + 1
    first = torch.zeros(WIDTH, params.semantic_dim + params.acoustic_dim, 2)
    first[ONE, 0, 1], first[_PLACE, values - 1, 1] = 1, LEVELS // 2
    first[-2 * COMPONENTS : -COMPONENTS, values:, 1] = first[-COMPONENTS:, values:, 0] = torch.eye(COMPONENTS)
    wiring.convolution("decoder_blocks.0", first * _FAINT)
    wiring.block("decoder_blocks.1.layers.0", *_pitch_levels(wiring, channel[_PLACE]))
    rows = latents.inverse.T @ channel[-2 * COMPONENTS :] + latents.mean[:, None] * channel[ONE]
    places = channel[ONE, None]
    for stage in (1, 2, 3):
        taps = torch.zeros(2, WIDTH, WIDTH)  # [half, output, input]
        for half, half_rows in enumerate(rows.chunk(2)):
            taps[half, :_PLACE] = channel[:_PLACE]
            taps[half, _PLACE + half : _PLACE + 2**stage : 2] = places
            taps[half, -len(half_rows) :] = half_rows
        wiring.convolution(f"decoder_blocks.{2 * stage}", taps.permute(2, 1, 0))
        rows, places = channel[-len(rows) // 2 :], channel[_PLACE : _PLACE + 2**stage]
        if stage < 3:
            wiring.block(f"decoder_blocks.{2 * stage + 1}.layers.0")
    wiring.block("decoder_blocks.7.layers.0", _pulse_table(wiring, places), *_limits(wiring, rows))
    wiring.block("decoder_blocks.7.layers.1", *_filters(wiring, rows, places, latents.log_floor))
    output = torch.zeros(HOP, WIDTH, params.patch_proj_kernel_size)
    output[..., -1], output[..., -2] = _transform().T.chunk(2)
    wiring.convolution("output_proj", output / (_FAINT * _LOUD))


def _pitch_levels(wiring: Wiring, pitch: Tensor) -> list[Units]:
    """A channel for each level, as second differences of ramps. They rise away from the middle, to stay small."""
    middle, one = LEVELS // 2, wiring.channel[ONE]
    groups = [(SHARP * one[None], one / SHARP, wiring.channel[_PITCH + middle])]
    for sign in (1, -1):
        levels = wiring.channel[_PITCH + middle + sign * torch.arange(middle + 1)]
        downs = torch.cat([levels[1:], 0 * levels[:2]]) - 2 * torch.cat([levels, 0 * levels[:1]])
        downs[1:] += levels
        downs[0] += levels[0]
        groups.append((*wiring.ramps(sign * pitch, torch.arange(middle + 2.0)), downs))
    return groups


def _transform() -> Tensor:
    """[WIDTH, 2 * HOP]: windowed cosines, then sines."""
    times, bins = torch.arange(2 * HOP) + 0.5, torch.arange(_BINS)[:, None] + 0.5
    angles = math.pi / HOP * (times + HOP / 2) * bins
    return torch.cat([angles.cos(), angles[:_SINE_BINS].sin()]) * (math.pi * times / (2 * HOP)).sin() * (2 / HOP) ** 0.5


def _pulse_table(wiring: Wiring, places: Tensor) -> Units:
    """A unit for each pitch and place. Pulse trains have the power density of unit noise."""
    # Every train has a pulse in the middle of the frame's first patch, where one frame fades into the next.
    seconds = (torch.arange(HOPS * HOP + HOP).double() - HOP / 2) / SAMPLE_RATE
    spectra = []
    for pitch in PITCHES_HZ.double():
        hertz = pitch * torch.arange(1, int(_VOICED_BINS * _BIN_HZ / pitch) + 1)[:, None]
        lag = 14 * torch.log1p(hertz / 900)  # low harmonics come later, as in a voice, which softens the pulse
        train = (2 * math.pi * hertz * seconds - lag).cos().sum(0) * (4 * pitch / SAMPLE_RATE) ** 0.5
        spectra.append(train.float().unfold(0, 2 * HOP, HOP) @ _transform().T)
    sine_share = 0.5 * (torch.arange(_SINE_BINS, 0, -1) / 8).clamp_max(1)
    shares = torch.cat([1 - sine_share, torch.ones(_BINS - _SINE_BINS), sine_share])
    table = (torch.cat(spectra) * shares)[:, _VOICED] @ wiring.channel[_PULSES : _PULSES + len(_VOICED)]
    keys = wiring.channel[_PITCH:_PLACE, None] + 2 * (places - wiring.channel[ONE])
    return *wiring.ramps(keys.flatten(0, 1), 0.125), table / 0.875


def _limits(wiring: Wiring, row: Tensor) -> list[Units]:
    """Take the floor off each band and cap it, and keep the voicing within 0 and 1 with a steeper rise."""
    heights, voicing = row[:BANDS], row[BANDS:]
    return [
        (*wiring.ramps(-heights, -0.75, sharpness=4), -3.5 * heights),
        (*wiring.ramps(heights, _LOUDEST), -heights),
        (*wiring.ramps(-voicing, -0.125), voicing),
        (*wiring.ramps(voicing, 0.75), -voicing),
    ]


def _filters(wiring: Wiring, row: Tensor, places: Tensor, log_floor: Tensor) -> list[Units]:
    one = wiring.channel[ONE]
    voicing = (row[BANDS] - 0.125 * one) / 0.625
    hertz = (torch.arange(WIDTH) % _BINS + 0.5) * _BIN_HZ
    shares = interpolation(hertz)
    heights, floors = shares @ row[:BANDS], (shares @ log_floor).exp()
    # In voiced speech the pulses give way to noise near their highest bin; below, the noise is 30 dB under them.
    noisy = ((hertz - 3_000) / (_VOICED_BINS * _BIN_HZ - 3_000)).clamp(0, 1)
    noise = torch.randn(_BINS, HOPS, generator=torch.Generator().manual_seed(0))
    noise = torch.nn.functional.normalize(noise) * HOPS**0.5

    def units(bins: Tensor, log_gains: Tensor, source: Tensor, gains: Tensor) -> Units:
        gates = _GATE_ZERO * one + _GATE_SLOPE * (heights[bins] + log_gains)
        return gates, source, wiring.channel[bins] * (-_GAIN * _LOUD * floors * gains)[bins, None]

    pulses = wiring.channel[_PULSES : _PULSES + len(_VOICED)]
    return [
        units(_VOICED, 2 * (voicing - one), pulses, (1 - noisy**2).sqrt()),
        units(torch.arange(_BINS), -3.4 * (1 - noisy[:_BINS, None]) * voicing, noise @ places, (hertz > 50).float()),
    ]
