"""The hardware's limit: what a step must read and multiply, over the rates that this device is measured to reach."""

import time
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench.random_model import random_networks
from voxtral_rt.engine.capacity import timing_plan
from voxtral_rt.engine.plan import PAGE_CELLS, Limits
from voxtral_rt.engine.runner import Runner, codec_rows, flow_rows
from voxtral_rt.model.linear import exact_linear
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import Params


class _Products(TorchDispatchMode):
    weights = operations = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.mm.default:
            self.weights += args[1].numel()
            self.operations += 2 * len(args[0]) * args[1].numel()
        return operator(*args, **(kwargs or {}))


@dataclass(frozen=True)
class HardwareLimit:
    """In float32 or bfloat16. An 8-bit precision is held to the limit of bfloat16, which it can pass."""

    bytes_per_second: float
    operations_per_second: float
    weight_bytes: int  # read in each step
    operations: int  # for each stream in a step
    cell_bytes: int

    @classmethod
    def measure(cls, params: Params, device: torch.device, precision: str) -> "HardwareLimit":
        precision = "float32" if precision == "float32" else "bfloat16"
        dtype, networks = getattr(torch, precision), random_networks(params, torch.device("meta"), precision, Ops())
        runner, plan = Runner(networks, Ops(), Limits(1, 0, 1, 1, 0, 0), PAGE_CELLS), timing_plan(networks, 1, 1)
        with torch.no_grad(), _Products() as products:
            runner.backbone.run(plan.advance, plan.span)
            runner.flow.run(flow_rows(plan))
            runner.codec.run(codec_rows(plan))
        side = 8192 if device.type == "cuda" else 1024
        memory, matrix = torch.ones(2**28, device=device), torch.randn(side, side, device=device, dtype=dtype)
        linear = exact_linear(matrix, dtype)
        reading, multiplying = _fastest(memory.sum), _fastest(lambda: linear(matrix)[0, 0])
        work = (products.weights * dtype.itemsize, products.operations, networks.backbone.cell_bytes)
        return cls(memory.nbytes / reading, 2 * side**3 / multiplying, *work)

    def step_seconds(self, streams: float, position: int) -> float:
        products = max(
            self.weight_bytes / self.bytes_per_second, streams * self.operations / self.operations_per_second
        )
        return products + streams * position * self.cell_bytes / self.bytes_per_second


def _fastest(work) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        work().item()
        times.append(time.perf_counter() - start)
    return min(times)
