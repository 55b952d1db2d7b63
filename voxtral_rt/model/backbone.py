"""The autoregressive transformer: prompt tokens and earlier frames in, one hidden state a position out."""

from collections.abc import Callable

import torch
from torch import Tensor

from voxtral_rt.model.block import Block, read_qkv
from voxtral_rt.model.frames import FrameEmbedding
from voxtral_rt.model.ops import Ops, Tiles
from voxtral_rt.model.params import Params
from voxtral_rt.model.weights import Weights


class Backbone:
    def __init__(self, weights: Weights, params: Params) -> None:
        self._params, self._device, self._dtype = params, weights.device, weights.dtype
        self.embed_frames = FrameEmbedding(weights, params)
        self._tokens = weights.stored("mm_audio_embeddings.tok_embeddings.weight", params.vocab_size, params.dim)
        layers = [weights.under(f"layers.{index}") for index in range(params.n_layers)]
        self._qkv = [layer.linear(read_qkv(layer, params)) for layer in layers]
        # Most of the error of 8-bit floats comes from the down projection.
        self._blocks = [Block(layer, params, quantise_down=weights.precision != "fp8") for layer in layers]
        self._norm = weights.float32("norm.weight", params.dim)
        rates = 1 / params.rope_theta ** (torch.arange(0, params.head_dim, 2) / params.head_dim)
        angles = torch.arange(params.context)[:, None] * rates
        self._turns = torch.stack([angles.cos(), angles.sin()], -1).to(weights.device)

    @property
    def cell_bytes(self) -> int:
        """What one position takes in the cache."""
        return self._params.n_layers * 2 * self._params.n_kv_heads * self._params.head_dim * self._dtype.itemsize

    def new_cache(self, cells: int) -> list[Tensor]:
        """For each layer [cells, (key, value), G, d], unwritten: on a CPU it takes memory only as it is used."""
        shape = (cells, 2, self._params.n_kv_heads, self._params.head_dim)
        return [torch.empty(shape, dtype=self._dtype, device=self._device) for _ in self._blocks]

    def embed_prompt(self, tokens: Tensor, voice_rows: Tensor) -> Tensor:
        """[N] to [N, D]. A negative token stands for the row `~token` of `voice_rows`."""
        text, voice = torch.embedding(self._tokens, tokens.clamp_min(0)), voice_rows[(~tokens).clamp_min(0)]
        return torch.where(tokens[:, None] < 0, voice, text.float())

    def __call__(self, ops: Ops, x: Tensor, tiles: Tiles, cache: list[Tensor]) -> Tensor:
        """The hidden states [N, D] of the embeddings `x`, whose keys and values join the cache."""

        def attention(layer: int, qkv: Tensor, turns: Tensor) -> Tensor:
            return ops.paged_attention(ops.rope_store(qkv, turns, tiles.cells, cache[layer]), cache[layer], tiles)

        return self.run(ops, x, tiles.positions.flatten(), attention)

    def run(self, ops: Ops, x: Tensor, positions: Tensor, attention: Callable[[int, Tensor, Tensor], Tensor]) -> Tensor:
        """The blocks, with any `attention` from a layer's number, its QKV and the RoPE turns to [N, H * d]."""
        turns, branch = self._turns[positions], None
        for layer, (block, qkv) in enumerate(zip(self._blocks, self._qkv, strict=True)):
            x, normed = block.before_attention(ops, x, branch)
            x, branch = block.after_attention(ops, x, attention(layer, qkv(normed), turns))
        return ops.add_norm(x, branch, self._norm, self._params.norm_eps, torch.float32)[1]
