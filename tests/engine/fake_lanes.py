"""Lanes that suffer on a CPU what CUDA streams and graphs suffer on a GPU."""

from collections import deque

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from voxtral_rt.engine.lanes import Lane


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        assert any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)), f"{operator} reads a value"
        self.calls.append((operator, args, kwargs or {}, result))
        return result


class ReplayLane(Lane):
    """A capture records operators. Its replay runs no model code, so Python numbers and tensors stay as recorded."""

    def capture(self, work):
        with _Recorder() as recorder:
            work()

        def replay():
            fresh = {}
            for operator, args, kwargs, recorded in recorder.calls:
                args, kwargs = tree_map(lambda leaf: fresh.get(id(leaf), leaf), (args, kwargs))
                for old, new in zip(tree_leaves(recorded), tree_leaves(operator(*args, **kwargs)), strict=True):
                    fresh[id(old)] = new

        return replay


class _Pending:
    def __init__(self, lane, work, after):
        self.lane, self.work, self.after, self.done = lane, work, after, False

    def synchronize(self):
        while not self.done:
            self.lane.run_one()


class DelayedLane(Lane):
    """Work waits until something needs it, except that it runs early with the chance `haste`."""

    asynchronous = True

    def __init__(self, rng, haste):
        self._rng, self._haste, self._queue = rng, haste, deque()

    def submit(self, work, after=None):
        pending = _Pending(self, work, after)
        self._queue.append(pending)
        while self._queue and self._rng.random() < self._haste:
            self.run_one()
        return pending

    def run_one(self):
        pending = self._queue.popleft()
        if pending.after:
            pending.after.synchronize()
        with torch.inference_mode():
            pending.work()
        pending.done = True
