"""Convolutional discriminators on complex spectrograms. The codec learns only to match their activations."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.training.loop import ADVERSARY
from voxtral_rt.training.parameters import Parameters

# For each layer, over (time, frequency): kernel, stride, dilation.
_LAYERS = (
    ((3, 9), (1, 1), (1, 1)),
    ((3, 9), (1, 2), (1, 1)),
    ((3, 9), (1, 2), (2, 1)),
    ((3, 9), (1, 2), (4, 1)),
    ((3, 3), (1, 1), (1, 1)),
    ((3, 3), (1, 1), (1, 1)),
)
_INPUT_GAIN = 10  # brings the spectrum of speech near 1


def spectrum(samples: Tensor, size: int) -> Tensor:
    """Complex [B, frequency, time]."""
    window = torch.hann_window(size, device=samples.device)
    return torch.stft(samples, size, window=window, pad_mode="constant", normalized=True, return_complex=True)


def adversarial_losses(
    parameters: Parameters, fake: Tensor, real: Tensor, sizes: Sequence[int], channels: int
) -> dict[str, Tensor]:
    """One backward pass serves both sides: `features` reaches only `fake`, and `hinge` only the discriminators."""
    dtype, features, hinges = parameters.weights().dtype, [], []
    for size in sizes:
        layers = _read_layers(parameters, f"{ADVERSARY}{size}x{channels}", channels, dtype)
        fixed = [(kernel.detach(), bias.detach()) for kernel, bias in layers]
        fake_image, real_image = (
            torch.view_as_real(spectrum(_INPUT_GAIN * samples, size)).transpose(1, 3).to(dtype)
            for samples in (fake, real)
        )
        *wanted, real_verdicts = _activations(real_image, layers)
        hinges.append(hinge_loss(real_verdicts, _activations(fake_image.detach(), layers)[-1]))
        features.append(feature_loss(_activations(fake_image, fixed[:-1]), wanted))
    return {"features": torch.stack(features).mean(), "hinge": torch.stack(hinges).mean()}


def hinge_loss(real_verdicts: Tensor, fake_verdicts: Tensor) -> Tensor:
    return F.relu(1 - real_verdicts.float()).mean() + F.relu(1 + fake_verdicts.float()).mean()


def feature_loss(found: Sequence[Tensor], wanted: Sequence[Tensor]) -> Tensor:
    pairs = zip(found, wanted, strict=True)
    return torch.stack([(ours - theirs.detach()).abs().mean(dtype=torch.float32) for ours, theirs in pairs]).mean()


def _read_layers(parameters: Parameters, name: str, channels: int, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    widths, layers = [2, *[channels] * (len(_LAYERS) - 1), 1], []
    for index, (kernel, _, _) in enumerate(_LAYERS):
        inputs, outputs = widths[index : index + 2]
        direction = parameters(f"{name}.{index}.direction", (outputs, inputs, *kernel))
        gain, bias = parameters(f"{name}.{index}.gain", (outputs,)), parameters(f"{name}.{index}.bias", (outputs,))
        taps = F.normalize(direction, dim=(1, 2, 3)) * gain[:, None, None, None]  # type: ignore[arg-type]
        layers.append((taps.to(dtype), bias.to(dtype)))
    return layers


def _activations(image: Tensor, layers: Sequence[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """Of each layer, from `image` [B, (real, imaginary), time, frequency]. The last layer's are the verdicts."""
    x = image.contiguous(memory_format=torch.channels_last)
    found: list[Tensor] = []
    for (taps, bias), (kernel, stride, dilation) in zip(layers, _LAYERS, strict=False):
        x = F.conv2d(x, taps, bias, stride, (kernel[0] // 2 * dilation[0], kernel[1] // 2), dilation)
        found.append(x := F.leaky_relu(x, 0.2) if len(found) < len(_LAYERS) - 1 else x)
    return found
