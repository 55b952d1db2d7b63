"""Setting a codec's layers by hand.

The codec has no biases, so channel `ONE` carries a constant. Where a block's norm can be kept linear, a feed-forward
unit is `silu(gate) * up` of two chosen linear forms: a ramp if `up` is the constant, and a product otherwise.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.params import CodecParams
from voxtral_rt.training.parameters import CODEC, Parameters

ONE = 0
SHARP = 32  # silu(SHARP * x) / SHARP is a ramp

Units = tuple[Tensor, Tensor, Tensor]  # gates [U, D], ups and where they add, each [U, D] or [D]


class Wiring:
    def __init__(self, parameters: Parameters, params: CodecParams, unit: float, norm: Tensor) -> None:
        """A value of 1 is `unit` in the residual stream, and the norm weights `norm` [D] give the 1 back."""
        self._parameters, self._params, self._unit, self._norm = parameters, params, unit, norm
        self.channel = torch.eye(params.dim)  # row i is the linear form that reads channel i

    def convolution(self, name: str, taps: Tensor) -> None:
        for part, value in weight_norm(taps).items():
            self._set(f"{name}.{part}", value)

    def block(self, name: str, *groups: Units, norm: Tensor | None = None) -> None:
        """Without attention. With no units it passes its input on."""
        width, hidden = self._params.dim, self._params.hidden_dim
        gates, ups, downs = (
            torch.cat([torch.zeros(0, width), *(group[part].expand_as(group[0]) for group in groups)])
            for part in range(3)
        )
        spare = (0, 0, 0, hidden - len(gates))
        assert len(gates) <= hidden
        self._set(f"{name}.feed_forward.w1.weight", F.pad(gates, spare))
        self._set(f"{name}.feed_forward.w3.weight", F.pad(ups, spare))
        self._set(f"{name}.feed_forward.w2.weight", F.pad(downs, spare).T)
        self._set(f"{name}.ffn_norm.weight", self._norm if norm is None else norm)
        self._set(f"{name}.ffn_scale", torch.full([width], self._unit))
        self._set(f"{name}.attention_scale", torch.zeros(width))

    def ramps(self, forms: Tensor, knees: Tensor | float, sharpness: float = SHARP) -> tuple[Tensor, Tensor]:
        """The gates and ups of units that give `max(form - knee, 0)`."""
        one = self.channel[ONE]
        return sharpness * (forms - torch.as_tensor(knees)[..., None] * one), one / sharpness

    def _set(self, name: str, value: Tensor) -> None:
        self._parameters.set(CODEC + name, value)


def weight_norm(taps: Tensor) -> dict[str, Tensor]:
    """The two tensors that store a convolution, by their names under it."""
    gains = taps.norm(dim=(1, 2), keepdim=True)
    direction = torch.where(gains > 0, taps / gains.clamp_min(1e-30), 1)
    return {"conv.parametrizations.weight.original0": gains, "conv.parametrizations.weight.original1": direction}
