"""Whisper teaches the semantic code: the frames that a token attends to should predict that token's state."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.audio.samples import Samples
from voxtral_rt.errors import CheckpointError
from voxtral_rt.evaluation.acoustics import JUDGE_RATE, resample
from voxtral_rt.evaluation.words import Whisper
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE
from voxtral_rt.training.job import Job, from_audio
from voxtral_rt.training.tts import weighted_mean

Lesson = tuple[Tensor, Tensor]  # the decoder's last states [tokens, ·], and their alignment [tokens, frames]

_WINDOW_SECONDS, _POSITIONS_PER_FRAME, _MEDIAN_WIDTH = 30, 4, 7


class Teacher(Whisper):
    def __init__(self, model: str, language: str, device: str) -> None:
        super().__init__(model, language, device)
        self._heads = getattr(self._settings, "alignment_heads", None) or []
        if not self._heads:
            raise CheckpointError(f"{model} does not name its alignment_heads, which distillation needs.")
        self._projected: dict[torch.nn.Module, Tensor] = {}
        for layer in self._network.decoder.layers:
            for projection in (layer.encoder_attn.q_proj, layer.encoder_attn.k_proj):
                projection.register_forward_hook(lambda module, _, output: self._projected.update({module: output[0]}))

    @torch.no_grad()
    def lesson(self, text: str, samples: Samples) -> Lesson:
        """It has no tokens if the recording is more than Whisper hears at once."""
        config, frames = self._network.config, len(samples) // FRAME_SAMPLES
        tokens = self._start + self._processor.tokenizer.encode(f" {text}", add_special_tokens=False)
        if len(samples) > _WINDOW_SECONDS * SAMPLE_RATE or len(tokens) > config.max_target_positions:
            return torch.zeros(0, config.d_model), torch.zeros(0, frames)
        encoded = self._encode(resample(samples, SAMPLE_RATE, JUDGE_RATE))
        states = self._network.decoder(torch.tensor([tokens], device=encoded.device), None, encoded)[0][0]
        first, attention = len(self._start) - 1, []  # a position attends to the token that it predicts
        for layer, head in self._heads:
            module = self._network.decoder.layers[layer].encoder_attn
            queries, keys = (
                self._projected[part].unflatten(1, (module.num_heads, -1))[:, head].float()
                for part in (module.q_proj, module.k_proj)
            )
            attention.append((module.scaling * queries[first:] @ keys[: frames * _POSITIONS_PER_FRAME].T).softmax(1))
        return states[first:].to("cpu", torch.half, copy=True), soft_alignment(
            torch.stack(attention), frames
        ).half().cpu()


def lessons(job: Job, model: str) -> list[Lesson]:
    teacher = cache(lambda: Teacher(model, job.settings.language, str(job.device)))  # a resumed run may not need it
    make = from_audio(lambda row, samples: teacher().lesson(row.text, samples))
    return job.prepared("whisper", (model, job.settings.language), make, shard_rows=50)


def soft_alignment(attention: Tensor, frames: int) -> Tensor:
    """[heads, tokens, positions] to [tokens, frames]: shared out over the tokens, median-filtered and averaged."""
    shares = attention / attention.sum(1, keepdim=True).clamp_min(1e-20)
    padded = F.pad(shares, (_MEDIAN_WIDTH // 2,) * 2, mode="replicate")
    smooth = padded.unfold(2, _MEDIAN_WIDTH, 1).median(3).values.mean(0)
    return F.interpolate(smooth[None], frames, mode="linear")[0]


def loss(projected: Tensor, lessons: Sequence[Lesson], starts: Sequence[int]) -> Tensor:
    """The mean cosine distance, for crops `projected` [B, T, ·] that begin at the frames `starts` of their lessons.

    A token counts by how much of its alignment lies within the crop.
    """
    distances, shares = [], []
    for frames, lesson, start in zip(projected, lessons, starts, strict=True):
        states, alignment = (part.to(frames) for part in lesson)
        within = alignment[:, start : start + len(frames)]
        distances.append(1 - F.cosine_similarity(within @ frames[: within.shape[1]], states, eps=1e-4))
        shares.append(within.sum(1) / alignment.sum(1).clamp_min(1e-6))
    return weighted_mean(torch.cat(distances), torch.cat(shares))
