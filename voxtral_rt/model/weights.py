"""Where the networks get their tensors: by name and shape, from a file or from any other source."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor

from voxtral_rt.errors import CheckpointError
from voxtral_rt.model.fingerprint import ENCODER_TENSORS
from voxtral_rt.model.linear import Fp8Linear, Int8Linear, Linear, exact_linear
from voxtral_rt.model.ops import Ops

Shape = tuple[int, ...]
Source = Callable[[str, Shape], Tensor]


@dataclass(frozen=True)
class Weights:
    """A source seen from one place in the model, with the device and precision that its tensors should take."""

    source: Source
    device: torch.device
    precision: str  # float32, bfloat16, int8 or fp8
    ops: Ops = field(default_factory=Ops)
    prefix: str = ""
    differentiable: bool = False  # gradients pass through the linears, which are then not packed for speed

    @property
    def dtype(self) -> torch.dtype:
        """Of what goes into matrix products, and of cached state."""
        return torch.float32 if self.precision in ("float32", "int8") else torch.bfloat16

    def under(self, name: str) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def unquantised(self) -> "Weights":
        """For a part that is never in 8 bits. Beside int8 it takes bfloat16 only where the CPU multiplies that fast."""
        if self.precision in ("float32", "bfloat16"):
            return self
        fast = self.precision == "fp8" or torch.cpu._is_avx512_bf16_supported()
        return replace(self, precision="bfloat16" if fast else "float32")

    def stored(self, name: str, *shape: int) -> Tensor:
        """The tensor in the dtype it was saved in."""
        return self.source(self.prefix + name, shape).to(self.device)

    def float32(self, name: str, *shape: int) -> Tensor:
        return self.stored(name, *shape).float()

    def linear(self, matrix: Tensor) -> Linear:
        if self.precision == "int8":
            return Int8Linear(matrix)
        if self.precision == "fp8" and not any(size % 16 for size in matrix.shape):  # cuBLAS's alignment
            return Fp8Linear(matrix, self.ops)
        return self.exact_linear(matrix, self.dtype)

    def exact_linear(self, matrix: Tensor, dtype: torch.dtype) -> Linear:
        """For a product that has its own `dtype`, whatever the precision."""
        return partial(F.linear, weight=matrix.to(dtype)) if self.differentiable else exact_linear(matrix, dtype)


class WeightsFile:
    """A strict `Source`: a missing or misshapen tensor is an error, and `check_all_read` finds unknown ones."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with safe_open(path, "pt") as file:
                self._shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, OSError) as error:
            raise CheckpointError(f"{path} is truncated or is not a safetensors file: {error}") from None
        self._unread = {name for name in self._shapes if not name.startswith(ENCODER_TENSORS)}
        self.has_encoder = len(self._unread) < len(self._shapes)
        self.parameter_count = sum(math.prod(self._shapes[name]) for name in self._unread)

    def __call__(self, name: str, shape: Shape) -> Tensor:
        if name not in self._shapes:
            raise CheckpointError(f"{self._path} lacks the tensor {name}.")
        self._unread.discard(name)
        if (found := self._shapes[name]) != shape:
            raise CheckpointError(f"{self._path}: the tensor {name} has shape {found}, but params.json needs {shape}.")
        # Mapped afresh and copied, so that the file's pages are not resident beside the weights made from them.
        with safe_open(self._path, "pt") as file:
            tensor = file.get_tensor(name)
        if tensor.dtype not in (torch.bfloat16, torch.float16, torch.float32):
            raise CheckpointError(f"{self._path}: the tensor {name} is {tensor.dtype}; quantised files are not read.")
        return tensor.clone()

    def check_all_read(self) -> None:
        if self._unread:
            more = f" and {len(self._unread) - 1} more" if len(self._unread) > 1 else ""
            raise CheckpointError(f"{self._path} has the unknown tensor {min(self._unread)}{more}.")
