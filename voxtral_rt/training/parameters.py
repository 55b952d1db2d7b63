"""The float32 tensors that training moves, under the names of the released checkpoint."""

import math
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from voxtral_rt.errors import CheckpointError
from voxtral_rt.model.weights import Shape, Weights

EXTRA = "extra."  # tensors that only training needs
CODEC = "audio_tokenizer."
CODEBOOK = CODEC + "quantizer.semantic_codebook."
TOKEN_TABLE = "mm_audio_embeddings.tok_embeddings.weight"
AUDIO_TABLE = "mm_audio_embeddings.audio_codebook_embeddings.embeddings.weight"

_GAIN = "conv.parametrizations.weight.original0"
# A fresh vector is filled with 1, and a fresh matrix keeps its input's size, except for these. Speech is near 0.1.
_FILLS = {"_scale": 0.01, ".bias": 0.0, f"input_proj.{_GAIN}": 8.0, f"output_proj.{_GAIN}": 0.02}
_MATRIX_GAINS = {"wo.weight": 0.3, "w2.weight": 0.3, "_codebook_output.weight": 0.1, "distillation": 0.02}
_TABLE_DEVIATIONS = {TOKEN_TABLE: 1.0, AUDIO_TABLE: 37**-0.5, CODEBOOK + "embedding_sum": 1.0}


class Parameters:
    """A `Source` for the serving networks. A tensor that it lacks is made, from its name and the seed."""

    def __init__(self, device: torch.device, precision: str = "auto", seed: int = 0) -> None:
        if precision == "auto":
            fast = (
                torch.cpu._is_avx512_bf16_supported() if device.type == "cpu" else torch.cuda.is_bf16_supported(False)
            )
            precision = "bfloat16" if fast else "float32"
        self.device, self.precision, self._seed = device, precision, seed
        self.tensors: dict[str, Tensor] = {}
        self._derived: dict[str, Callable[[], Tensor]] = {}
        self._frozen: tuple[str, ...] = (CODEBOOK,)  # it moves by running means, not by gradients

    def __call__(self, name: str, shape: Shape) -> Tensor:
        if name not in self.tensors and name not in self._derived:
            self.set(name, self._fresh(name, shape))
        tensor = self._derived[name]() if name in self._derived else self.tensors[name]
        if tensor.shape != shape:
            raise CheckpointError(f"The tensor {name} has shape {tuple(tensor.shape)}, but the sizes need {shape}.")
        return tensor

    def weights(self, precision: str | None = None) -> Weights:
        """Networks hold products and casts of the tensors, so build them again after each update."""
        return Weights(self, self.device, precision or self.precision, differentiable=True)

    def extra(self, name: str, *shape: int, fill: float | None = None) -> Tensor:
        """A tensor that is trained and resumed but not exported, such as an auxiliary head's [outputs, inputs]."""
        if fill is not None and EXTRA + name not in self.tensors:
            self.set(EXTRA + name, torch.full(shape, fill))
        return self(EXTRA + name, shape)

    def set(self, name: str, value: Tensor) -> None:
        """Give a tensor its starting value."""
        value = value.detach().to(self.device, torch.float32, copy=True, memory_format=torch.contiguous_format)
        self.tensors[name] = value.requires_grad_(not name.startswith(self._frozen))

    def derive(self, name: str, compute: Callable[[], Tensor]) -> None:
        """Make `name` a function of other tensors, for the networks and for export alike."""
        self.tensors.pop(name, None)
        self._derived[name] = compute

    def freeze(self, *prefixes: str) -> None:
        """Keep the tensors whose names start so as they are, those made later included."""
        self._frozen += prefixes
        for name, tensor in self.tensors.items():
            tensor.requires_grad_(not name.startswith(self._frozen))

    def load(self, path: Path, prefix: str = "") -> None:
        """Take the tensors of a safetensors file whose names start with `prefix`."""
        try:
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    if name.startswith(prefix):
                        self.set(name, file.get_tensor(name))
        except (SafetensorError, OSError) as error:
            raise CheckpointError(f"{path} is truncated or is not a safetensors file: {error}") from None

    @torch.no_grad()
    def released(self) -> dict[str, Tensor]:
        """What a checkpoint stores."""
        tensors = self.tensors | {name: compute() for name, compute in self._derived.items()}
        return {
            name: tensor.to("cpu", torch.bfloat16).contiguous()
            for name, tensor in tensors.items()
            if not name.startswith(EXTRA)
        }

    def _fresh(self, name: str, shape: Shape) -> Tensor:
        if len(shape) == 1 or name.endswith("original0"):
            return torch.full(shape, _by_ending(_FILLS, name))
        deviation = _TABLE_DEVIATIONS.get(name) or _by_ending(_MATRIX_GAINS, name) * math.prod(shape[1:]) ** -0.5
        generator = torch.Generator().manual_seed(zlib.crc32(f"{self._seed} {name}".encode()))
        return deviation * torch.randn(shape, generator=generator)


def _by_ending(values: dict[str, float], name: str) -> float:
    return next((value for ending, value in values.items() if name.endswith(ending)), 1.0)
