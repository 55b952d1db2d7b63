"""Setting a codec's layers by hand.

The codec has no biases, so channel `ONE` carries a constant. Its norms divide by `sqrt(mean square + 0.01)`, so they
are linear on a stream as faint as `FAINT`. A feed-forward unit is then `silu(gate) * up` of two chosen linear forms:
a ramp if `up` is the constant, a product otherwise. The numbers here are all in units of `FAINT`.
"""

import torch
from torch import Tensor

from voxtral_rt.model.params import CodecParams
from voxtral_rt.training.parameters import CODEC, Parameters

ONE, FAINT = 0, 2.0**-12
SHARP = 32  # silu(SHARP * x) / SHARP is a ramp


class Wiring:
    def __init__(self, parameters: Parameters, params: CodecParams) -> None:
        self._parameters, self._params = parameters, params
        self.channel = torch.eye(params.dim)  # row i is the linear form that reads channel i

    def convolution(self, name: str, taps: Tensor) -> None:
        gains = taps.norm(dim=(1, 2), keepdim=True)
        self._set(f"{name}.conv.parametrizations.weight.original0", gains)
        self._set(f"{name}.conv.parametrizations.weight.original1", torch.where(gains > 0, taps / gains, 1))

    def block(self, name: str, *groups: tuple[Tensor, Tensor, Tensor], linear: bool = True) -> None:
        """A block without attention. Each group of U units is its gates [U, D], its ups and where they add [U, D]."""
        params, width = self._params, self._params.dim
        units = [torch.cat([group[part].expand_as(group[0]) for group in groups] + [torch.zeros(0, width)]) for part in range(3)]
        gates, ups, downs = (torch.nn.functional.pad(part, (0, 0, 0, params.hidden_dim - len(part))) for part in units)
        for tensor, value in {"w1": gates, "w3": ups, "w2": downs.T}.items():
            self._set(f"{name}.feed_forward.{tensor}.weight", value)
        self._set(f"{name}.ffn_norm.weight", torch.full([width], params.norm_eps**0.5 / FAINT if linear else 1.0))
        self._set(f"{name}.ffn_scale", torch.full([width], FAINT))
        self._set(f"{name}.attention_scale", torch.zeros(width))

    def ramps(self, forms: Tensor, knees: Tensor | float, sharpness: float = SHARP) -> tuple[Tensor, Tensor]:
        """The gates and ups of units that give `max(form - knee, 0)`."""
        one = self.channel[ONE]
        return sharpness * (forms - torch.as_tensor(knees)[..., None] * one), one / sharpness

    def _set(self, name: str, value: Tensor) -> None:
        self._parameters.set(CODEC + name, value)
