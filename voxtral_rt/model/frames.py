"""Frames of codes as the backbone reads them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.params import CODE_OFFSET, END, Params, padded_rows
from voxtral_rt.model.weights import Weights


class FrameEmbedding:
    def __init__(self, weights: Weights, params: Params) -> None:
        audio = params.multimodal.audio
        semantic, acoustic = audio.semantic_codebook_size + CODE_OFFSET, audio.acoustic_codebook_size + CODE_OFFSET
        starts = [0] + [semantic + acoustic * index for index in range(audio.n_acoustic_codebook)]
        self._starts = torch.tensor(starts, dtype=torch.int32, device=weights.device)
        name = "mm_audio_embeddings.audio_codebook_embeddings.embeddings.weight"
        self._table = weights.stored(name, padded_rows(starts[-1] + acoustic), params.dim)

    def __call__(self, codes: Tensor) -> Tensor:
        """[N, 37] to [N, D]."""
        if self._table.requires_grad:  # spares the backward pass a tensor of 37 rows a frame
            return F.embedding_bag(codes + self._starts, self._table, mode="sum")
        return torch.embedding(self._table, codes + self._starts).sum(1, dtype=torch.float32)

    def voice(self, codes: Tensor) -> Tensor:
        """The rows [N + 1, D] of the voice whose clip has these codes. The last is the END frame."""
        return self(with_end(codes))


def with_end(codes: Tensor) -> Tensor:
    """The frames `codes` [N, 37], and then the END frame."""
    frames = F.pad(codes.int(), (0, 0, 0, 1))
    frames[-1, 0] = END
    return frames
