"""Finding the codes of a clip by gradient descent through the frozen decoder.

The acoustic values first move freely, with a smaller rate each time the distance stops falling. They are then fixed on
their levels a few at a time, the nearest first, while the rest make up for the rounding. The decoder only ever sees
semantic vectors that are in its codebook; their gradient passes straight through that choice.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from voxtral_rt.enrolment.spectra import Spectra, distance
from voxtral_rt.errors import EnrolmentError
from voxtral_rt.model.codec import CodecDecoder

RATE, PATIENCE = 0.03, 8
MAX_FREE_STEPS = 1_500
_RATE_SHARES = (1, 0.4)
_LEAST_GAIN = 0.02  # of the distance, from one round of steps to the next
_ROUNDING_SHARE = 0.3  # of the time, for the progress bar
# Towards the middle level, in dB for a mean square of 1. Values that cannot be heard would otherwise drift to the ends.
_PULL = 1.0


class Step(NamedTuple):
    latents: Tensor
    share: float  # of the work, roughly: its length is not known in advance


class Search:
    """`samples` is [B, T * 1920]. The decoder's weights must be `differentiable`."""

    def __init__(self, decoder: CodecDecoder, samples: Tensor) -> None:
        self._decoder, self._quantiser, self._analyse = decoder, decoder.quantiser, Spectra(samples.device)
        self.spectra = self._analyse(samples)

    @torch.no_grad()
    def measure(self, codes: Tensor) -> float:
        """The spectral distance in dB between the clip and these codes, decoded."""
        return _finite(self._distances(self._quantiser.latents(codes)).mean())

    def descend(self, codes: Tensor, rate: float = RATE, patience: int = PATIENCE) -> Iterator[Step]:
        """A round is `patience` steps, or a third of those so far, so a decoder that yields slowly is given longer."""
        quantiser = self._quantiser
        semantic, acoustic = (
            part.clone().requires_grad_() for part in quantiser.latents(codes).split(quantiser.widths, -1)
        )
        spread = quantiser.codebook.var(0, correction=0).mean().sqrt().item()
        least, greatest = quantiser.codebook.aminmax(dim=0)
        optimiser = torch.optim.Adam([{"params": [semantic]}, {"params": [acoustic]}], betas=(0.8, 0.95))

        def latents() -> Tensor:
            return torch.cat([semantic, acoustic], -1).detach()

        def nearest() -> list[Tensor]:
            return quantiser.latents(quantiser.codes(latents())).split(quantiser.widths, -1)

        def step(semantic_rate: float, acoustic_rate: float) -> float:
            chosen = nearest()[0] + (semantic - semantic.detach())
            found = self._distances(torch.cat([chosen, acoustic], -1)).mean()
            optimiser.zero_grad()
            (found + _PULL * acoustic.square().mean()).backward()
            optimiser.param_groups[0]["lr"], optimiser.param_groups[1]["lr"] = semantic_rate * spread, acoustic_rate
            optimiser.step()
            semantic.detach().clamp_(least, greatest)
            acoustic.detach().clamp_(-1, 1)
            return _finite(found)

        steps, last = 0, math.inf
        for share in _RATE_SHARES:
            while steps < MAX_FREE_STEPS:
                best = math.inf
                for _ in range(max(patience, steps // 3)):
                    best, steps = min(best, step(rate * share, rate * share)), steps + 1
                    yield Step(latents(), (1 - _ROUNDING_SHARE) * steps / (steps + 4 * patience))
                gained, last = best < (1 - _LEAST_GAIN) * last, min(best, last)
                if not gained:
                    break

        with torch.no_grad():  # the gradient cannot foresee a jump to another semantic code: undo those that harmed
            options = quantiser.latents(codes).split(quantiser.widths, -1)[0], nearest()[0]
            before, after = (self._distances(torch.cat([option, acoustic], -1)) for option in options)
            semantic.copy_(torch.where((before < after)[..., None], *options))

        rounding, done = max(3 * patience, steps // 2), (1 - _ROUNDING_SHARE) * steps / (steps + 4 * patience)
        fixed, values = torch.zeros_like(acoustic, dtype=torch.bool), acoustic.detach()
        for count in range(1, rounding + 1):
            levels = nearest()[1]
            fixed |= (values - levels).abs() <= quantiser.spacing / 2 * count / rounding
            values.copy_(levels.where(fixed, values))
            step(0, rate * _RATE_SHARES[-1] * (1 - count / rounding))
            values.copy_(levels.where(fixed, values))
            yield Step(latents(), done + (1 - done) * count / rounding)

    def _distances(self, latents: Tensor) -> Tensor:
        return distance(self._analyse(self._decoder.whole(latents)), self.spectra)


def _finite(found: Tensor) -> float:
    if not math.isfinite(value := found.item()):
        raise EnrolmentError("The decoder's distance from the clip is not finite, so no voice was made.")
    return value
