"""The codec's encoder: whole clips to latents and codes. The released checkpoint has none."""

import math

import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.errors import CheckpointError
from voxtral_rt.messages import FRAME_SAMPLES
from voxtral_rt.model.codec_layers import Convolution, Quantiser, Transformer
from voxtral_rt.model.params import CodecParams
from voxtral_rt.model.weights import Weights


class CodecEncoder:
    """`layers` holds `input_proj` and then `encoder_blocks`; `layer.whole(x)` runs one, starting from `patches`."""

    def __init__(self, weights: Weights, params: CodecParams, quantiser: Quantiser | None = None) -> None:
        """Pass the decoder's `quantiser` if `weights` gives each tensor only once."""
        self.quantiser = quantiser or Quantiser(weights, params)
        self._patch, self._least_patches = params.pretransform_patch_size, params.patch_proj_kernel_size
        stages, width, window = params.encoder_stages, params.dim, params.attn_sliding_window_size
        rate = math.prod(stride for _, _, stride in stages)
        if rate * self._patch != FRAME_SAMPLES or not all(n > 0 and size >= hop > 0 for n, size, hop in stages):
            raise CheckpointError(f"The encoder's lists in params.json do not make frames of {FRAME_SAMPLES} samples.")

        first = Convolution(weights.under("input_proj"), self._patch, width, params.patch_proj_kernel_size, "reflect")
        self.layers: list[Convolution | Transformer] = [first]

        def next_block() -> Weights:
            return weights.under(f"encoder_blocks.{len(self.layers) - 1}")

        for index, (blocks, kernel, stride) in enumerate(stages, 1):
            self.layers.append(Transformer(next_block(), params, blocks, rate, window))
            last = index == len(stages)
            if last or kernel > 1:
                outputs = sum(self.quantiser.widths) if last else width
                self.layers.append(Convolution(next_block(), width, outputs, kernel, "replicate", stride))
            rate //= stride
            window >>= stride > 1 and params.half_attn_window_upon_downsampling

    def patches(self, samples: Tensor) -> Tensor:
        """[B, samples] to [B, positions, patch], with zeros at the end."""
        count = max(-(-samples.shape[1] // self._patch), self._least_patches)
        return F.pad(samples, (0, count * self._patch - samples.shape[1])).unflatten(1, (count, self._patch))

    def __call__(self, samples: Tensor) -> Tensor:
        """[B, samples] to [B, frames, semantic_dim + 36], before `Quantiser.bound` and rounding."""
        x = self.patches(samples)
        for layer in self.layers:
            x = layer.whole(x)
        return x

    def codes(self, samples: Tensor) -> Tensor:
        """[B, frames, 37], as they are stored."""
        return self.quantiser.codes(self.quantiser.bound(self(samples)))
