"""The first stage of the codec's encoder, built as a log filter bank. The later stages learn from what it hears.

The input convolution holds complex filters. The first block makes the constant from any sound at all, so loud that
the norms after it are linear. The second takes magnitudes, and the third their logarithms.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.model.params import CodecParams
from voxtral_rt.training.guided.analysis import HOP, interpolation
from voxtral_rt.training.guided.wiring import ONE, Wiring
from voxtral_rt.training.parameters import Parameters

# Samples in the window, first centre and spacing in hertz, filters, and the bands that they are pooled into.
# The long windows resolve harmonics, for the pitch.
_GROUPS = ((1_200, 60, 30, 19, 19), (480, 100, 90, 44, 39), (240, 4_060, 125, 32, 14))
BANDS = sum(group[-1] for group in _GROUPS)
_KNEES = (2.5, 11.0, 50.0, 230.0)  # in floors. Each doubles as a step of about 1.5 in the logarithm

_UNIT, _CONSTANT = 2.0**22, 2.0**10
_RAW, _MAGNITUDE = 2.0**-16, 2.0**-8  # each is written over the last, this much larger


def build_filterbank(parameters: Parameters, params: CodecParams, log_floor: Tensor) -> Tensor:
    """Returns the forms [BANDS + 1, D] that read, from the stage's output, each band's height and the constant."""
    width, root = params.dim, params.dim**0.5
    norm = torch.full([width], _CONSTANT / root).index_fill(0, torch.tensor(ONE), 1 / root)
    wiring = Wiring(parameters, params, _UNIT, norm)
    channel, filters, pools = wiring.channel, [], []
    for size, first, spacing, count, bands in _GROUPS:
        hertz = first + spacing * torch.arange(float(count))
        window = torch.hann_window(size) / torch.hann_window(size).norm()
        waves = torch.polar(window, 2 * math.pi / SAMPLE_RATE * hertz[:, None] * torch.arange(size))
        waves = waves / (interpolation(hertz) @ log_floor).exp()[:, None]
        filters.append(F.pad(torch.view_as_real(waves).mT, (params.patch_proj_kernel_size * HOP - size, 0)))
        pools.append(F.adaptive_avg_pool1d(torch.eye(count), bands).T)
    taps = F.pad(torch.cat(filters).flatten(0, 1), (0, 0, 2, 0)).unflatten(1, (-1, HOP)).mT
    wiring.convolution("input_proj", taps * (_UNIT * _RAW))

    # Near zero, silu(x) * x is x * x / 2; and the squares of a normalised vector sum to its width.
    squares = (channel / 256, channel, channel[ONE] * (512 * _CONSTANT / width))
    wiring.block("encoder_blocks.0.layers.0", squares, norm=torch.ones(width))

    # Ramps of a complex number's projections on three directions sum to its magnitude, within 7%.
    angles = torch.arange(3) * (2 * math.pi / 3)
    projections = torch.stack([angles.cos(), angles.sin()], 1) @ channel[2:].unflatten(0, (-1, 2)) / _RAW
    magnitudes, logarithms = channel[1 : 1 + BANDS], channel[-BANDS:]
    pooled = (torch.block_diag(*pools).T @ magnitudes).repeat_interleave(3, 0) * _MAGNITUDE
    wiring.block("encoder_blocks.0.layers.1", (*wiring.ramps(projections.flatten(0, 1), 0.0), pooled))

    shortfalls = [(*wiring.ramps(-magnitudes / (_MAGNITUDE * knee), -1.0, 8), -1.5 * logarithms) for knee in _KNEES]
    wiring.block("encoder_blocks.0.layers.2", *shortfalls)
    one = channel[ONE, None] / _CONSTANT
    return torch.cat([logarithms + 1.5 * len(_KNEES) * one, one]) / _UNIT
