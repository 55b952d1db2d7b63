"""Choosing the device and the precision, and knowing how much memory is left."""

import gc
import os
import platform
import re
from pathlib import Path

import torch

from voxtral_rt.errors import DeviceError
from voxtral_rt.messages import Precision

GB = 10**9
_FLOAT32_BUDGET = 2 * GB  # on a CPU, `auto` keeps float32 for a model below this
# The 8-bit forms leave the embeddings, the semantic head and the codec as they are.
_BYTES_PER_PARAMETER = {"float32": 3.8, "bfloat16": 2.1, "int8": 1.3, "fp8": 1.4}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise DeviceError(f"Unknown device {name!r:.80}. Use auto, cpu, cuda or cuda:N.")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        cause = f"{count} CUDA devices are visible" if torch.version.cuda else "this PyTorch was built without CUDA"
        raise DeviceError(f"The device {name} is not available: {cause}. Use device='cpu' (--device cpu).")
    torch.cuda.set_device(index)  # Triton launches on the current device
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False  # rounded partial sums flip codes
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each shape, and the span grows with every step
    return torch.device("cuda", index)


def choose_precision(precision: Precision, device: torch.device, parameters: int) -> str:
    on_cpu = device.type == "cpu"
    if precision == "auto":
        return "float32" if on_cpu and 4 * parameters < _FLOAT32_BUDGET else "bfloat16"
    if precision == "int8" and not (on_cpu and platform.machine() == "x86_64"):
        raise DeviceError("The precision int8 needs an x86-64 CPU as the device. On a GPU, use fp8.")
    if precision == "fp8" and (on_cpu or torch.cuda.get_device_capability(device) < (8, 9)):
        raise DeviceError("The precision fp8 needs a GPU of compute capability 8.9 or later. On a CPU, use int8.")
    return precision


def check_weights_fit(parameters: int, precision: str, device: torch.device) -> None:
    needed, free = parameters * _BYTES_PER_PARAMETER[precision], free_bytes(device)
    if needed > free:
        smallest = "int8" if device.type == "cpu" else "fp8"
        advice = "" if precision == smallest else f" The precision {smallest} needs less."
        raise DeviceError(
            f"Too little memory: the model needs {needed / GB:.1f} GB in {precision}, "
            f"and {device} has {free / GB:.1f} GB free.{advice}"
        )


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        gc.collect()  # a discarded runner and its stages refer to each other
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    available = _number_in("/proc/meminfo", r"MemAvailable:\s+(\d+)")
    free = available * 1024 if available else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if limit := _number_in("/sys/fs/cgroup/memory.max", r"(\d+)"):  # a container's; past it the process is killed
        free = min(free, limit - _number_in("/sys/fs/cgroup/memory.stat", r"^anon (\d+)"))
    return free


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _search("/proc/cpuinfo", r"model name\s*: (.+)") or platform.machine()


def _number_in(path: str, pattern: str) -> int:
    return int(_search(path, pattern) or 0)


def _search(path: str, pattern: str) -> str | None:
    match = Path(path).exists() and re.search(pattern, Path(path).read_text(), re.MULTILINE)
    return match[1] if match else None
