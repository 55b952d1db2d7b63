"""The layers that the codec's encoder and decoder are made of. All are causal, and take and give [B, positions, width].

Calling a layer streams: it takes the few earlier positions that it looks back at, its *history*, and gives the next.
`whole` takes clips from their start, in time and memory linear in their length, and can be differentiated.
"""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.block import Block, read_qkv
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import CODE_OFFSET, CodecParams
from voxtral_rt.model.weights import Weights

_MIN_TILE = 16  # positions that `Transformer.whole` attends for at a time


class Quantiser:
    """Between codes [..., 37], as they are stored, and latents [..., semantic_dim + 36], as the decoder takes them."""

    def __init__(self, weights: Weights, params: CodecParams) -> None:
        book, size = weights.under("quantizer.semantic_codebook"), params.semantic_codebook_size
        usage = book.float32("cluster_usage", size).clamp_min(1e-5)
        self.codebook = book.float32("embedding_sum", size, params.semantic_dim) / usage[:, None]
        self.widths = [params.semantic_dim, params.acoustic_dim]
        self.spacing = 2 / (params.acoustic_codebook_size - 1)  # of the acoustic levels, which run from -1 to 1

    def latents(self, codes: Tensor) -> Tensor:
        levels = (codes - CODE_OFFSET).clamp_min(0)
        return torch.cat([self.codebook[levels[..., 0]], levels[..., 1:] * self.spacing - 1], -1)

    def codes(self, latents: Tensor) -> Tensor:
        """The nearest ones."""
        semantic, acoustic = latents.detach().split(self.widths, -1)
        nearest = (self.codebook.square().sum(1) - 2 * semantic @ self.codebook.T).argmin(-1, keepdim=True)
        return torch.cat([nearest, ((acoustic.clamp(-1, 1) + 1) / self.spacing).round().long()], -1) + CODE_OFFSET

    def bound(self, encoded: Tensor) -> Tensor:
        """Latents, not yet rounded, from the output of the encoder's last layer."""
        semantic, acoustic = encoded.split(self.widths, -1)
        return torch.cat([semantic, acoustic.tanh()], -1)


class Convolution:
    """A causal convolution, plain or transposed, as one matrix product over sliding windows.

    A plain one with a stride does not stream.
    """

    def __init__(
        self,
        weights: Weights,
        inputs: int,
        outputs: int,
        kernel: int,
        padding: Literal["replicate", "reflect", "transposed"],
        stride: int = 1,
    ) -> None:
        self._padding, self._outputs = padding, outputs
        shape = (inputs, outputs, kernel) if padding == "transposed" else (outputs, inputs, kernel)
        direction = weights.float32("conv.parametrizations.weight.original1", *shape)
        gain = weights.float32("conv.parametrizations.weight.original0", shape[0], 1, 1)
        taps = direction * (gain / direction.norm(dim=(1, 2), keepdim=True))
        if padding == "transposed":  # output `stride * t + j` sums input `t - m` times tap `stride * m + j`
            taps = F.pad(taps, (0, -kernel % stride)).unflatten(2, (-1, stride)).flip(2)
            taps, stride = taps.permute(3, 1, 0, 2).flatten(0, 1), 1
        self._span, self._hop = taps.shape[2], stride
        self.history_shape = (self._span - self._hop, inputs)
        # Samples rounded to bfloat16 would hiss, so the convolutions next to them stay in float32.
        self._dtype = torch.float32 if padding == "reflect" else weights.dtype
        self._linear = weights.exact_linear(taps.transpose(1, 2).flatten(1), self._dtype)

    def __call__(self, ops: Ops, x: Tensor, history: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        length = x.shape[1]
        if self._padding != "transposed":
            history = torch.where(frame[:, None, None] == 0, self._lead_in(x), history)
        x = torch.cat([history.to(self._dtype), x.to(self._dtype)], 1)
        return self._project(x.unfold(1, self._span, 1).transpose(2, 3)), x[:, length:]

    def whole(self, x: Tensor) -> Tensor:
        tail = x[:, -1:].expand(-1, -x.shape[1] % self._hop, -1)
        length = x.shape[1] + tail.shape[1]
        x = torch.cat([self._lead_in(x), x, tail], 1).to(self._dtype)
        # Slices, because the gradient of `unfold` is slow.
        taps = [x[:, tap : tap + length : self._hop] for tap in range(self._span)]
        return self._project(torch.stack(taps, 2))

    def _lead_in(self, x: Tensor) -> Tensor:
        """What stands before a clip's first position."""
        past = self.history_shape[0]
        if self._padding == "transposed":
            return x.new_zeros(len(x), *self.history_shape)
        return x[:, :1].expand(-1, past, -1) if self._padding == "replicate" else x[:, 1 : past + 1].flip(1)

    def _project(self, windows: Tensor) -> Tensor:
        """`windows` is [B, positions, span, inputs]."""
        rows = windows.flatten(2).flatten(0, 1).contiguous()
        return self._linear(rows).float().view(len(windows), -1, self._outputs)


class Transformer:
    """Blocks with sliding-window attention and ALiBi, at `rate` positions a frame."""

    def __init__(self, weights: Weights, params: CodecParams, blocks: int, rate: int, window: int) -> None:
        self._params, self._rate, self._window = params, rate, window
        self._widths = [heads * params.head_dim for heads in (params.n_heads, params.n_kv_heads, params.n_kv_heads)]
        layers = [weights.under(f"layers.{index}") for index in range(blocks)]
        self._blocks = [Block(layer, params, scaled=True) for layer in layers]
        self._qkv = [layer.linear(read_qkv(layer, params)) for layer in layers]
        self._query_norms = [layer.float32("attention.q_norm.weight", self._widths[0]) for layer in layers]
        self._key_norms = [layer.float32("attention.k_norm.weight", self._widths[1]) for layer in layers]
        self._slopes = torch.tensor(alibi_slopes(params.n_heads), device=weights.device)
        self.history_shape = (blocks, window, 2 * self._widths[1])

    def __call__(self, ops: Ops, x: Tensor, history: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        length, kept = x.shape[1], []

        def recall(block: int, new: Tensor) -> Tensor:
            seen = torch.cat([history[:, block], new], 1)
            kept.append(seen[:, length:])
            return seen

        return self._run(ops, x, self._bias(self._rate * frame, length), recall), torch.stack(kept, 1)

    def whole(self, x: Tensor) -> Tensor:
        """Each tile of positions runs as a stream of its own, whose history is the end of the tile before it."""
        (batch, length, width), tile = x.shape, max(self._window, _MIN_TILE)
        tiles = F.pad(x, (0, 0, 0, -length % tile)).reshape(-1, tile, width)
        starts = torch.arange(0, length, tile, device=x.device).repeat(batch)

        def recall(block: int, new: Tensor) -> Tensor:
            before = new[:, tile - self._window :].unflatten(0, (batch, -1))[:, :-1]
            return torch.cat([F.pad(before, (0, 0, 0, 0, 1, 0)).flatten(0, 1), new], 1)

        return self._run(Ops(), tiles, self._bias(starts, tile), recall).view(batch, -1, width)[:, :length]

    def _run(self, ops: Ops, x: Tensor, bias: Tensor, recall: Callable[[int, Tensor], Tensor]) -> Tensor:
        """`recall` puts a block's `window` earlier keys and values before its new ones, [B, length, 2 * G * d]."""
        (batch, length, _), params, branch = x.shape, self._params, None
        x = x.flatten(0, 1)
        for index, block in enumerate(self._blocks):
            x, normed = block.before_attention(ops, x, branch)
            queries, keys, values = self._qkv[index](normed).split(self._widths, 1)
            _, queries = ops.add_norm(
                queries.float(), None, self._query_norms[index], params.qk_norm_eps, torch.float32
            )
            _, keys = ops.add_norm(keys.float(), None, self._key_norms[index], params.qk_norm_eps, values.dtype)
            seen = recall(index, torch.cat([keys, values], 1).view(batch, length, -1))
            keys, values = seen.float().unflatten(2, (2, -1, params.head_dim)).permute(2, 0, 3, 1, 4)
            queries = queries.view(batch, length, -1, params.head_dim).transpose(1, 2)
            grouped = params.n_heads != params.n_kv_heads
            attended = F.scaled_dot_product_attention(queries, keys, values, bias, enable_gqa=grouped)
            x, branch = block.after_attention(ops, x, attended.transpose(1, 2).reshape(len(x), -1).to(normed.dtype))
        assert branch is not None
        return (x + branch).view(batch, length, -1)

    def _bias(self, earlier: Tensor, length: int) -> Tensor:
        """[B, H, length, window + length], for streams that have had `earlier` [B] positions."""
        keys = torch.arange(-self._window, length, device=earlier.device)
        distance = keys[self._window :, None] - keys
        exists = keys >= -earlier[:, None, None, None]
        visible = exists & (distance >= 0) & (distance <= self._window)
        return torch.where(visible, -self._slopes[:, None, None] * distance, -math.inf)


def alibi_slopes(heads: int) -> list[float]:
    power = 2 ** int(math.log2(heads))
    extra = [2 ** (-8 * index / power) for index in range(heads - power)]  # every second slope for twice `power`
    return [2 ** (-8 * index / power) for index in range(power)] + extra
