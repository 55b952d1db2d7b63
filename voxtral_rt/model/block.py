"""The pre-norm transformer block that all three networks use. Each network supplies its own attention."""

import torch
from torch import Tensor

from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import BlockParams
from voxtral_rt.model.weights import Weights


def read_qkv(weights: Weights, params: BlockParams) -> Tensor:
    """A block's query, key and value matrices joined: [(H + 2 G) * d, D]."""
    heads = {"wq": params.n_heads, "wk": params.n_kv_heads, "wv": params.n_kv_heads}
    return torch.cat(
        [weights.stored(f"attention.{name}.weight", n * params.head_dim, params.dim) for name, n in heads.items()]
    )


class Block:
    """A block hands on `(x, branch)` with the sum still to do, so that the next norm can fuse it."""

    def __init__(
        self, weights: Weights, params: BlockParams, *, scaled: bool = False, quantise_down: bool = True
    ) -> None:
        width, hidden = params.dim, params.hidden_dim
        self._eps, self._dtype = params.norm_eps, weights.dtype
        self.attention_norm = weights.float32("attention_norm.weight", width)
        self._ffn_norm = weights.float32("ffn_norm.weight", width)
        out = weights.stored("attention.wo.weight", width, params.n_heads * params.head_dim)
        gate_up = torch.cat([weights.stored(f"feed_forward.{name}.weight", hidden, width) for name in ("w1", "w3")])
        down = weights.stored("feed_forward.w2.weight", width, hidden)
        if scaled:
            out = out * weights.float32("attention_scale", width)[:, None]
            down = down * weights.float32("ffn_scale", width)[:, None]
        self._out = weights.linear(out)
        self._gate_up = weights.linear(gate_up)
        self._down = (weights if quantise_down else weights.unquantised()).linear(down)

    def before_attention(self, ops: Ops, x: Tensor, branch: Tensor | None) -> tuple[Tensor, Tensor]:
        return ops.add_norm(x, branch, self.attention_norm, self._eps, self._dtype)

    def after_attention(self, ops: Ops, x: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
        x, normed = ops.add_norm(x, self._out(attended), self._ffn_norm, self._eps, self._dtype)
        return x, self._down(ops.swiglu(self._gate_up(normed)))
