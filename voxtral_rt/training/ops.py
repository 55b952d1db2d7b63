"""The backbone over whole sequences, with no cache."""

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.backbone import Backbone
from voxtral_rt.model.ops import Ops, rotate
from voxtral_rt.model.params import BlockParams

_WRITTEN_OUT_LENGTH = 512  # up to this, a CPU differentiates plain bfloat16 products faster than fused attention


class SequenceOps(Ops):
    def __init__(self, params: BlockParams) -> None:
        self._size, self._heads = params.head_dim, [params.n_heads, params.n_kv_heads]

    def hidden_states(self, backbone: Backbone, x: Tensor) -> Tensor:
        """Float32 [B, L, D] from embeddings [B, L, D]. Attention is causal, so padding on the right needs no mask."""
        batch, length, _ = x.shape

        def attention(layer: int, qkv: Tensor, turns: Tensor) -> Tensor:
            turning, values = qkv.unflatten(1, (-1, self._size)).split([sum(self._heads), self._heads[1]], 1)
            parts = (*rotate(turning, turns).split(self._heads, 1), values)
            attended = self.attend(layer, *(part.unflatten(0, (batch, length)).transpose(1, 2) for part in parts))
            return attended.transpose(1, 2).reshape(batch * length, -1)

        positions = torch.arange(length, device=x.device).repeat(batch)
        return backbone.run(self, x.flatten(0, 1), positions, attention).view_as(x)

    def attend(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[B, H, L, d] from rotated `queries` [B, H, L, d], and rotated `keys` and `values` [B, G, L, d]."""
        (_, heads, length, size), groups = queries.shape, keys.shape[1]
        if not (queries.is_cpu and queries.dtype == torch.bfloat16 and length <= _WRITTEN_OUT_LENGTH):
            return F.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=heads != groups)
        mask = queries.new_full((length, length), -torch.inf).triu(1).repeat(heads // groups, 1)
        scores = torch.baddbmm(mask, queries.reshape(-1, len(mask), size), keys.flatten(0, 1).mT, alpha=size**-0.5)
        return (scores.softmax(-1) @ values.flatten(0, 1)).view(queries.shape)
