"""A weight matrix [outputs, inputs] in the form that multiplies fastest at each precision."""

import platform
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.ops import Ops

Linear = Callable[[Tensor], Tensor]  # [N, inputs] to [N, outputs]

_TYPICAL_ROWS = 16  # oneDNN picks a weight layout for this many rows; the layout then serves any number
_CACHED_ROWS = 128  # quantised at a time, so that their float32 copy never leaves the CPU's cache
_ONEDNN_CALL_PRODUCTS = 800_000  # with fewer multiplications than this, a call to oneDNN costs more than it saves


def exact_linear(matrix: Tensor, dtype: torch.dtype) -> Linear:
    matrix = matrix.to(dtype)
    if not (matrix.is_cpu and _onednn_has(dtype)):
        return partial(F.linear, weight=matrix)
    # `F.linear` repacks the weight on every call, which can take twice as long as the product itself.
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix, _TYPICAL_ROWS)
    prepacked = torch.ops.mkldnn._linear_pointwise.default
    few_rows = _ONEDNN_CALL_PRODUCTS // matrix.numel()
    if few_rows:
        return lambda x: F.linear(x, matrix) if x.shape[0] <= few_rows else prepacked(x, packed, None, "none", [], "")
    return lambda x: prepacked(x, packed, None, "none", [], "")


def _onednn_has(dtype: torch.dtype) -> bool:
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Int8Linear:
    """8-bit weights and activations on a CPU, each with one scale a row, so streams never affect each other."""

    def __init__(self, matrix: Tensor) -> None:
        self._scales, levels = torch.empty(len(matrix)), torch.empty(matrix.shape, dtype=torch.int8)
        for start in range(0, len(matrix), _CACHED_ROWS):
            rows = matrix[start : start + _CACHED_ROWS].float()
            scales = self._scales[start : start + _CACHED_ROWS] = rows.abs().amax(1).clamp_min(1e-12) / 127
            levels[start : start + _CACHED_ROWS] = (rows / scales[:, None]).round_()
        self._packed = torch.ops.onednn.qlinear_prepack(levels, [_TYPICAL_ROWS, matrix.shape[1]])
        self._zeros = torch.zeros(len(matrix), dtype=torch.long)
        # Without VNNI, pairs of products are summed in 16 bits, which 8-bit activations would overflow.
        self._peak = 127 if torch.cpu._is_vnni_supported() else 63

    def __call__(self, x: Tensor) -> Tensor:
        scales = x.abs().amax(1, keepdim=True).clamp_min_(1e-12).div_(self._peak)
        zero = self._peak + 1
        levels = (x / scales).add_(zero + 0.5).to(torch.uint8)  # truncation rounds, after the added half
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, zero, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        ).mul_(scales)


class Fp8Linear:
    """8-bit float weights and activations on a GPU, each with one scale a row."""

    def __init__(self, matrix: Tensor, ops: Ops) -> None:
        levels, scales = Ops().fp8_rows(matrix)
        self._levels, self._scales, self._ops = levels.T, scales.view(1, -1), ops

    def __call__(self, x: Tensor) -> Tensor:
        levels, scales = self._ops.fp8_rows(x)
        return torch._scaled_mm(levels, self._levels, scales, self._scales, out_dtype=torch.bfloat16)
