"""One part of a step, as a function of a static input buffer, so that it can be captured once for each batch size."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from voxtral_rt.engine.lanes import Lane, Work
from voxtral_rt.engine.plan import Ints
from voxtral_rt.errors import DeviceError


def buckets_up_to(rows: int) -> list[int]:
    """Padding stays under a third of a batch, and under a quarter of one above 16 rows."""
    sizes = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, *range(32, 64, 8), *range(64, 128, 16), *range(128, rows, 32))
    return [size for size in sizes if size < rows] + [rows]


class Stage:
    def __init__(
        self,
        name: str,
        function: Callable[[Tensor, int], None],
        padding: list[int],
        max_rows: int,
        lane: Lane,
        device: torch.device,
    ) -> None:
        """`function(rows, span)` writes its results in place. `padding` is a row that touches only the scratch slot."""
        self.name, self._function, self._lane = name, function, lane
        self._padding = np.tile(np.array(padding, np.int32), (max_rows, 1))
        self._rows = torch.tensor(self._padding, device=device)
        self._buckets: list[int] = []
        self._replays: dict[int, Work] = {}

    def warm(self) -> None:
        """Pad batches to buckets from now on, and run each once: oneDNN and Triton compile for each new shape."""
        self._buckets = buckets_up_to(len(self._rows))
        for size in self._buckets:
            self._lane.submit(partial(self._function, self._rows[:size], 1))

    def capture(self, span: int) -> None:
        """As `warm`, with a replay for each bucket. Call either before any `run`, while the buffer holds padding."""
        self._buckets = buckets_up_to(len(self._rows))
        for size in reversed(self._buckets):  # the largest first, so that the others fit in its memory
            try:
                self._replays[size] = self._lane.capture(partial(self._function, self._rows[:size], span))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise DeviceError(
                    f"The {self.name} could not be captured as a CUDA graph: {error} "
                    "To run without graphs, use acceleration='kernels' (--acceleration kernels)."
                ) from error

    def run(self, rows: Ints, span: int = 0) -> None:
        if not len(rows):
            return
        if self._buckets:
            size = self._buckets[bisect_left(self._buckets, len(rows))]
            rows = np.concatenate([rows, self._padding[len(rows) : size]])
        buffer = self._rows[: len(rows)]
        buffer.copy_(self._lane.staged(rows), non_blocking=True)
        if self._replays:
            self._replays[len(rows)]()
        else:
            self._function(buffer, span)
