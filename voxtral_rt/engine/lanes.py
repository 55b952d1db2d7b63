"""A lane runs work in the order it was submitted: at once on a CPU, on a stream of its own on a GPU."""

import gc
from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Work = Callable[[], None]


class Marker(Protocol):
    def synchronize(self) -> None:
        """Block until the work before this point in its lane is done."""


class _Reached:
    def synchronize(self) -> None:
        return


class Lane:
    asynchronous = False

    def submit(self, work: Work, after: Marker | None = None) -> Marker:
        """Run `work` once another lane has reached `after`."""
        work()
        return _Reached()

    def staged(self, array: NDArray[np.generic]) -> Tensor:
        """`array` in host memory that the device can copy from without blocking."""
        return torch.from_numpy(array)

    def fetch(self, tensor: Tensor) -> Tensor:
        """A copy on the host, which the device fills by the time that this work's marker is reached."""
        return tensor.to("cpu", non_blocking=True, copy=True)

    def capture(self, work: Work) -> Work:
        """A replay of `work`, which may use only tensors that live as long as the replay, and no Python state."""
        return work


class CudaLane(Lane):
    asynchronous = True

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        # Graphs that share a pool, or a capturing stream's cuBLAS workspace, must never run at the same time.
        self._pool = torch.cuda.graph_pool_handle()

    def submit(self, work: Work, after: Marker | None = None) -> Marker:
        if isinstance(after, torch.cuda.Event):
            self._stream.wait_event(after)
        with torch.cuda.stream(self._stream):
            work()
        return self._stream.record_event()

    def staged(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).pin_memory()  # the allocator holds the block until its copy has run

    def capture(self, work: Work) -> Work:
        self.submit(work).synchronize()  # compiles kernels and allocates workspaces, which a capture cannot
        graph = torch.cuda.CUDAGraph()
        gc.disable()  # collecting an earlier engine's graph would end this capture
        try:
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                work()
        finally:
            gc.enable()
        return graph.replay


def new_lane(device: torch.device) -> Lane:
    return CudaLane(device) if device.type == "cuda" else Lane()
