"""`train codec`: the encoder, the bottleneck and the decoder, on crops of the recordings."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.messages import FRAME_SAMPLES, FRAME_SECONDS
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.codec_layers import Quantiser
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.params import CODE_OFFSET
from voxtral_rt.training import distillation
from voxtral_rt.training.discriminators import adversarial_losses, spectrum
from voxtral_rt.training.export import export
from voxtral_rt.training.job import Job, from_audio
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import train
from voxtral_rt.training.parameters import CODEBOOK, CODEC, Parameters

_COMMITMENT, _RECONSTRUCTION_DECAY = 0.1, 0.9999
_MAGNITUDE_SIZES, _MAGNITUDE_FLOOR = (2048, 512, 128), 1e-4
_CODEBOOK_DECAY, _DEAD_USAGE = 0.99, 0.05  # a code of average use has a usage of 1


def run(job: Job) -> None:
    settings = job.settings.codec
    layout = Layout.scratch(job.settings.sizes, Layout.read(job.start) if job.start else None)
    sizes = layout.params.multimodal.codec
    identity = job.identity(layout)
    clips = job.prepared("audio", None, from_audio(lambda _, samples: torch.from_numpy(samples).half()))
    lessons = distillation.lessons(job, settings.whisper) if settings.whisper else []
    frames, crop = (
        np.array([len(clip) // FRAME_SAMPLES for clip in clips]),
        round(settings.crop_seconds / FRAME_SECONDS),
    )
    parameters = job.parameters(settings.seed, CODEC)

    def losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        rows = rng.choice(len(clips), settings.batch, p=frames / frames.sum())
        starts = rng.integers(np.maximum(frames[rows] - crop, 0) + 1)
        real = torch.zeros(len(rows), crop * FRAME_SAMPLES)
        for target, row, start in zip(real, rows, starts, strict=True):
            part = clips[row][start * FRAME_SAMPLES : (start + crop) * FRAME_SAMPLES]
            target[: len(part)] = part
        real, weights = real.to(job.device), parameters.weights().under(CODEC.rstrip("."))
        encoder, decoder = CodecEncoder(weights, sizes), CodecDecoder(weights, sizes)
        quantiser = encoder.quantiser
        latents = quantiser.bound(encoder(real))
        codes = quantiser.codes(latents)
        rounded = quantiser.latents(codes)
        fake = decoder.whole(bottleneck(latents, rounded, quantiser))

        semantic, nearest = latents[..., : sizes.semantic_dim], rounded[..., : sizes.semantic_dim]
        update_codebook(parameters, semantic.flatten(0, 1), codes[..., 0].flatten() - CODE_OFFSET)
        named = autoencoder_losses(fake, real, semantic, nearest, step)
        if settings.discriminators:
            named |= adversarial_losses(
                parameters, fake, real, settings.discriminators, settings.discriminator_channels
            )
        if lessons:
            chosen = [lessons[row] for row in rows]
            projection = parameters.extra("distillation", chosen[0][0].shape[1], sizes.semantic_dim)
            projected = F.linear(straight_through(semantic, nearest), projection)
            named["distillation"] = distillation.loss(projected, chosen, starts.tolist())
        return named

    train(parameters, losses, settings, job.state, identity)
    export(job.out, layout, parameters, {})


def straight_through(latents: Tensor, rounded: Tensor) -> Tensor:
    """The value of `rounded` with the gradient of `latents`."""
    return latents + (rounded - latents).detach()


def bottleneck(latents: Tensor, rounded: Tensor, quantiser: Quantiser) -> Tensor:
    """What the decoder gets of `latents` [B, T, ·]. Half the clips have their semantic part quantised.

    Apart from that, half have their acoustic part quantised, a quarter have noise added to it, and a quarter keep it.
    """
    semantic, acoustic = latents.split(quantiser.widths, -1)
    on_code, on_level = straight_through(latents, rounded).split(quantiser.widths, -1)
    first, second = torch.rand(2, len(latents), 1, 1, device=latents.device)
    levels = 2 / quantiser.spacing + 1
    noisy = acoustic + (second < 0.75) * torch.empty_like(acoustic).uniform_(-1 / levels, 1 / levels)
    return torch.cat([torch.where(first < 0.5, on_code, semantic), torch.where(second < 0.5, on_level, noisy)], -1)


@torch.no_grad()
def update_codebook(parameters: Parameters, vectors: Tensor, nearest: Tensor) -> None:
    """Each code follows the running mean of its `vectors` [N, ·]. One that has gone out of use restarts at any."""
    sums, usage = (parameters.tensors[CODEBOOK + name] for name in ("embedding_sum", "cluster_usage"))
    shares = F.one_hot(nearest, len(usage)).T * (len(usage) / len(vectors))
    sums.lerp_(shares @ vectors, 1 - _CODEBOOK_DECAY)
    usage.lerp_(shares.sum(1), 1 - _CODEBOOK_DECAY)
    dead = usage < _DEAD_USAGE
    sums[dead] = vectors[torch.randint(len(vectors), (int(dead.sum()),))]
    usage[dead] = 1


def autoencoder_losses(fake: Tensor, real: Tensor, semantic: Tensor, nearest: Tensor, step: int) -> dict[str, Tensor]:
    fading = _RECONSTRUCTION_DECAY**step
    return {
        "waveform": fading * F.l1_loss(fake, real),
        "magnitude": fading * magnitude_loss(fake, real),
        "commitment": _COMMITMENT * F.mse_loss(semantic, nearest),
    }


def magnitude_loss(fake: Tensor, real: Tensor) -> Tensor:
    """The mean distance between log STFT magnitudes, at three resolutions."""

    def levels(samples: Tensor, size: int) -> Tensor:
        return (spectrum(samples, size).abs() + _MAGNITUDE_FLOOR).log()

    return torch.stack([F.l1_loss(levels(fake, size), levels(real, size)) for size in _MAGNITUDE_SIZES]).mean()
