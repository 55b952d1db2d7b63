"""The codec's decoder: codes to waveform, any number of frames at a time, exactly as if decoded whole.

Every layer is causal and looks back a fixed number of positions. A stream's *history* is those positions for all
layers, flattened into one row, so that a batch fetches and stores it with one copy each way.
"""

import math

import torch
from torch import Tensor

from voxtral_rt.model.codec_layers import Convolution, Quantiser, Transformer
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import CodecParams
from voxtral_rt.model.weights import Weights


class CodecDecoder:
    def __init__(self, weights: Weights, params: CodecParams) -> None:
        self._dtype, self._device, self.quantiser = weights.dtype, weights.device, Quantiser(weights, params)
        self.layers: list[Convolution | Transformer] = []
        rate, width, latent = 1, params.dim, params.semantic_dim + params.acoustic_dim
        for index, (blocks, kernel, stride) in enumerate(params.stages):
            convolution, transformer = (weights.under(f"decoder_blocks.{2 * index + part}") for part in (0, 1))
            if index:
                self.layers.append(Convolution(convolution, width, width, kernel, "transposed", stride))
            else:
                self.layers.append(Convolution(convolution, latent, width, kernel, "replicate"))
            rate *= stride
            halvings = sum(later > 1 for _, _, later in params.stages[index + 1 :])
            window = params.attn_sliding_window_size >> (halvings * params.half_attn_window_upon_downsampling)
            self.layers.append(Transformer(transformer, params, blocks, rate, window))
        patch, kernel = params.pretransform_patch_size, params.patch_proj_kernel_size
        self.layers.append(Convolution(weights.under("output_proj"), width, patch, kernel, "reflect"))
        self._history_sizes = [math.prod(layer.history_shape) for layer in self.layers]

    def new_history(self, streams: int) -> Tensor:
        return torch.zeros(streams, sum(self._history_sizes), dtype=self._dtype, device=self._device)

    def __call__(self, ops: Ops, codes: Tensor, history: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        """Samples [B, T * 1920] and the next history, for `codes` [B, T, 37] that start at `frame` [B].

        At frame 0 the history is ignored, whatever it holds. An END frame decodes to something finite.
        """
        x = self.quantiser.latents(codes)
        history, kept = history.masked_fill(frame[:, None] == 0, 0), []
        for layer, part in zip(self.layers, history.split(self._history_sizes, 1), strict=True):
            x, part = layer(ops, x, part.unflatten(1, layer.history_shape), frame)
            kept.append(part.flatten(1).to(self._dtype))
        return x.flatten(1), torch.cat(kept, 1)

    def whole(self, latents: Tensor) -> Tensor:
        """Samples [B, T * 1920] for whole clips of `latents` [B, T, semantic_dim + 36], which need not be rounded."""
        for layer in self.layers:
            latents = layer.whole(latents)
        return latents.flatten(1)
