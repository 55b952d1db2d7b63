"""The codec's decoder: codes to waveform, any number of frames at a time, exactly as if decoded whole.

Every layer is causal and looks back a fixed number of positions. A stream's *history* is those positions for all
layers, flattened into one row, so that a batch fetches and stores it with one copy each way.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.block import Block, read_qkv
from voxtral_rt.model.linear import exact_linear
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import CODE_OFFSET, CodecParams
from voxtral_rt.model.weights import Weights


class _Convolution:
    """A causal convolution, plain or transposed, as one matrix product over sliding windows."""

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
            taps = taps.permute(3, 1, 0, 2).flatten(0, 1)
        self.history_shape = (taps.shape[2] - 1, inputs)
        # Samples rounded to bfloat16 would hiss, so the last convolution stays in float32.
        self._dtype = torch.float32 if padding == "reflect" else weights.dtype
        self._linear = exact_linear(taps.transpose(1, 2).flatten(1), self._dtype)

    def __call__(self, ops: Ops, x: Tensor, history: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        (batch, length, _), past = x.shape, history.shape[1]
        if self._padding != "transposed":
            start = x[:, :1] if self._padding == "replicate" else x[:, 1 : past + 1].flip(1)
            history = torch.where(frame[:, None, None] == 0, start, history)
        x = torch.cat([history.to(self._dtype), x.to(self._dtype)], 1)
        windows = x.unfold(1, past + 1, 1).transpose(2, 3).reshape(batch * length, -1)
        return self._linear(windows.contiguous()).float().view(batch, -1, self._outputs), x[:, length:]


class _Transformer:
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
        (batch, length, _), params = x.shape, self._params
        bias, kept, branch = self._bias(frame, length), [], None
        x = x.flatten(0, 1)
        for index, block in enumerate(self._blocks):
            x, normed = block.before_attention(ops, x, branch)
            queries, keys, values = self._qkv[index](normed).split(self._widths, 1)
            _, queries = ops.add_norm(
                queries.float(), None, self._query_norms[index], params.qk_norm_eps, torch.float32
            )
            _, keys = ops.add_norm(keys.float(), None, self._key_norms[index], params.qk_norm_eps, values.dtype)
            seen = torch.cat([history[:, index], torch.cat([keys, values], 1).view(batch, length, -1)], 1)
            kept.append(seen[:, length:])
            keys, values = seen.float().unflatten(2, (2, -1, params.head_dim)).permute(2, 0, 3, 1, 4)
            queries = queries.view(batch, length, -1, params.head_dim).transpose(1, 2)
            grouped = params.n_heads != params.n_kv_heads
            attended = F.scaled_dot_product_attention(queries, keys, values, bias, enable_gqa=grouped)
            x, branch = block.after_attention(ops, x, attended.transpose(1, 2).reshape(len(x), -1).to(normed.dtype))
        assert branch is not None
        return (x + branch).view(batch, length, -1), torch.stack(kept, 1)

    def _bias(self, frame: Tensor, length: int) -> Tensor:
        """[B, H, length, window + length]. Positions count from the first new one."""
        keys = torch.arange(-self._window, length, device=frame.device)
        distance = keys[self._window :, None] - keys
        exists = keys >= -self._rate * frame[:, None, None, None]
        visible = exists & (distance >= 0) & (distance <= self._window)
        return torch.where(visible, -self._slopes[:, None, None] * distance, -math.inf)


def alibi_slopes(heads: int) -> list[float]:
    power = 2 ** int(math.log2(heads))
    extra = [2 ** (-8 * index / power) for index in range(heads - power)]  # every second slope for twice `power`
    return [2 ** (-8 * index / power) for index in range(power)] + extra


class CodecDecoder:
    def __init__(self, weights: Weights, params: CodecParams) -> None:
        self._dtype, self._device, self._levels = weights.dtype, weights.device, params.acoustic_codebook_size
        book, size = weights.under("quantizer.semantic_codebook"), params.semantic_codebook_size
        usage = book.float32("cluster_usage", size).clamp_min(1e-5)
        self._codebook = book.float32("embedding_sum", size, params.semantic_dim) / usage[:, None]

        self._layers: list[_Convolution | _Transformer] = []
        rate, width, latent = 1, params.dim, params.semantic_dim + params.acoustic_dim
        for index, (blocks, kernel, stride) in enumerate(params.stages):
            convolution, transformer = (weights.under(f"decoder_blocks.{2 * index + part}") for part in (0, 1))
            if index:
                self._layers.append(_Convolution(convolution, width, width, kernel, "transposed", stride))
            else:
                self._layers.append(_Convolution(convolution, latent, width, kernel, "replicate"))
            rate *= stride
            halvings = sum(later > 1 for _, _, later in params.stages[index + 1 :])
            window = params.attn_sliding_window_size >> (halvings * params.half_attn_window_upon_downsampling)
            self._layers.append(_Transformer(transformer, params, blocks, rate, window))
        patch, kernel = params.pretransform_patch_size, params.patch_proj_kernel_size
        self._layers.append(_Convolution(weights.under("output_proj"), width, patch, kernel, "reflect"))
        self._history_sizes = [math.prod(layer.history_shape) for layer in self._layers]

    def new_history(self, streams: int) -> Tensor:
        return torch.zeros(streams, sum(self._history_sizes), dtype=self._dtype, device=self._device)

    def __call__(self, ops: Ops, codes: Tensor, history: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        """Samples [B, T * 1920] and the next history, for `codes` [B, T, 37] that start at `frame` [B].

        At frame 0 the history is ignored, whatever it holds. An END frame decodes to something finite.
        """
        levels = (codes - CODE_OFFSET).clamp_min(0)
        x = torch.cat([self._codebook[levels[..., 0]], levels[..., 1:] * (2 / (self._levels - 1)) - 1], -1)
        history, kept = history.masked_fill(frame[:, None] == 0, 0), []
        for layer, part in zip(self._layers, history.split(self._history_sizes, 1), strict=True):
            x, part = layer(ops, x, part.unflatten(1, layer.history_shape), frame)
            kept.append(part.flatten(1).to(self._dtype))
        return x.flatten(1), torch.cat(kept, 1)
