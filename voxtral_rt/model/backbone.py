"""The autoregressive transformer: prompt tokens and earlier frames in, one hidden state a position out."""

import torch
from torch import Tensor

from voxtral_rt.model.block import Block, read_qkv
from voxtral_rt.model.ops import Ops, Tiles
from voxtral_rt.model.params import CODE_OFFSET, Params, padded_rows
from voxtral_rt.model.weights import Weights


class Backbone:
    def __init__(self, weights: Weights, params: Params) -> None:
        self._params, self._device, self._dtype = params, weights.device, weights.dtype
        audio, tables = params.multimodal.audio, weights.under("mm_audio_embeddings")
        semantic, acoustic = audio.semantic_codebook_size + CODE_OFFSET, audio.acoustic_codebook_size + CODE_OFFSET
        starts = [0] + [semantic + acoustic * index for index in range(audio.n_acoustic_codebook)]
        self._codebook_starts = torch.tensor(starts, dtype=torch.int32, device=weights.device)
        self._codes = tables.stored(
            "audio_codebook_embeddings.embeddings.weight", padded_rows(starts[-1] + acoustic), params.dim
        )
        self._tokens = tables.stored("tok_embeddings.weight", params.vocab_size, params.dim)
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
        text, voice = self._tokens[tokens.clamp_min(0)], voice_rows[(~tokens).clamp_min(0)]
        return torch.where(tokens[:, None] < 0, voice, text.float())

    def embed_frames(self, codes: Tensor) -> Tensor:
        """[N, 37] to [N, D]."""
        return torch.embedding(self._codes, codes + self._codebook_starts).sum(1, dtype=torch.float32)

    def __call__(self, ops: Ops, x: Tensor, tiles: Tiles, cache: list[Tensor]) -> Tensor:
        """The hidden states [N, D] of the embeddings `x`, whose keys and values join the cache."""
        turns, branch = self._turns[tiles.positions.flatten()], None
        for block, qkv, layer_cache in zip(self._blocks, self._qkv, cache, strict=True):
            x, normed = block.before_attention(ops, x, branch)
            queries = ops.rope_store(qkv(normed), turns, tiles.cells, layer_cache)
            x, branch = block.after_attention(ops, x, ops.paged_attention(queries, layer_cache, tiles))
        return ops.add_norm(x, branch, self._norm, self._params.norm_eps, torch.float32)[1]
