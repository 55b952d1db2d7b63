"""The loop that every stage runs: updates, progress, and a state from which a killed run goes on exactly."""

import os
import re
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from voxtral_rt.errors import TrainingError
from voxtral_rt.training.parameters import EXTRA, Parameters
from voxtral_rt.training.settings import Schedule

# The entries are summed, except that one without a gradient is only shown. All randomness must come from the given
# generator or from torch's own, which are both seeded by the step.
Losses = Callable[[int, np.random.Generator], Mapping[str, Tensor]]

ADVERSARY = EXTRA + "discriminator."  # has a loss of its own, and so is clipped apart
_STATE_VERSION = 1
_BLOCK_MATRIX = re.compile(r"layers\.\d+\.(attention|feed_forward)\.w[qkvo123]\.weight$")
_LINE_SECONDS = 30  # between progress lines, where there is no terminal


def train(parameters: Parameters, losses: Losses, schedule: Schedule, state: Path, identity: Mapping[str, str]) -> None:
    """Run to `schedule.steps`, from `state` if that file exists. It must have been saved with the same `identity`."""
    optimiser, step = _Optimiser(parameters, schedule), 0
    if saved := read_state(state, identity):
        step = saved["step"]
        for name, tensor in saved["tensors"].items():
            parameters.set(name, tensor)
        optimiser.restore(saved["moments"])
        say(f"Resuming from step {step}.")
    del saved
    saved_at = time.monotonic()
    with _stop_requests() as stop, Progress(state.stem, step, schedule.steps) as progress:
        while step < schedule.steps:
            rng = np.random.default_rng([schedule.seed, step])
            torch.manual_seed(rng.integers(2**63))
            named = losses(step, rng)
            total = torch.stack([loss.float() for loss in named.values() if loss.requires_grad]).sum()
            total.backward()
            values = {name: loss.item() for name, loss in named.items()}
            if not (total.isfinite() and optimiser.update(rate_factor(step, schedule))):
                raise TrainingError(
                    f"The loss or its gradient is not finite at step {step + 1} ({_describe(values)}). "
                    "Lower the rates and run the command again: it goes on from the last saved step."
                )
            step += 1
            progress.show(values)
            stopping = stop.is_set() and step < schedule.steps
            if stopping or step == schedule.steps or time.monotonic() - saved_at >= schedule.save_seconds:
                tensors = {name: tensor.detach() for name, tensor in parameters.tensors.items()}
                write_state(state, identity, step=step, tensors=tensors, moments=optimiser.moments())
                saved_at = time.monotonic()
            if stopping:
                raise TrainingError(f"Stopped and saved at step {step}. Run the same command to go on.")


def rate_factor(step: int, schedule: Schedule) -> float:
    """Up over the warm-up, level, then down in a line that would reach zero one step after the last."""
    falling = (schedule.steps - step) / max(schedule.decay_share * schedule.steps, 1)
    return min(1.0, (step + 1) / max(schedule.warmup_steps, 1), falling)


def write_state(path: Path, identity: Mapping[str, str], **content: Any) -> None:
    """Whatever happens meanwhile, `path` holds the old state or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save({"version": _STATE_VERSION, "identity": dict(identity), **content}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_state(path: Path, identity: Mapping[str, str]) -> dict[str, Any] | None:
    if not path.exists():
        return None
    remedy = f"Choose another --out, or delete {path.parent} to start again."
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version, theirs = state["version"], state["identity"]
    except Exception as error:  # pickle, zipfile and torch each raise their own
        raise TrainingError(f"{path} is not a training state ({type(error).__name__}). {remedy}") from error
    if version > _STATE_VERSION:
        raise TrainingError(f"{path} was saved by a newer voxtral-rt. {remedy}")
    if changed := [key for key in {**identity, **theirs} if identity.get(key) != theirs.get(key)]:
        raise TrainingError(f"{path} belongs to a run with other {' and '.join(changed)}. {remedy}")
    return state


class _Optimiser:
    """Muon and AdamW. A tensor joins when it first has a gradient, since networks make theirs on demand."""

    def __init__(self, parameters: Parameters, schedule: Schedule) -> None:
        self._tensors, self._schedule = parameters.tensors, schedule
        self._adam = torch.optim.AdamW([{"params": []}], betas=(0.9, 0.98), weight_decay=0, fused=True)
        self._muon = torch.optim.Muon([{"params": []}], momentum=0.93, weight_decay=schedule.weight_decay)

    def update(self, factor: float) -> bool:
        """False, with nothing moved, if a gradient is not finite."""
        moving = {name: tensor for name, tensor in self._tensors.items() if tensor.grad is not None}
        for adversary in (False, True):
            side = [tensor for name, tensor in moving.items() if name.startswith(ADVERSARY) == adversary]
            if not torch.nn.utils.clip_grad_norm_(side, self._schedule.clip).isfinite():
                return False
        for optimiser, rate in ((self._adam, self._schedule.rate), (self._muon, self._schedule.muon_rate)):
            own = [tensor for name, tensor in moving.items() if self._owner(name) is optimiser]
            optimiser.param_groups[0].update(params=own, lr=rate * factor)
            optimiser.step()
            optimiser.zero_grad()
        return True

    def moments(self) -> dict[str, dict[str, Tensor]]:
        return {name: found for name, tensor in self._tensors.items() if (found := self._owner(name).state.get(tensor))}

    def restore(self, moments: dict[str, dict[str, Tensor]]) -> None:
        for name, saved in moments.items():
            owner, tensor = self._owner(name), self._tensors[name]
            if ("momentum_buffer" in saved) == (owner is self._muon):  # else Muon has been switched on or off
                owner.state[tensor] = {key: value.to(tensor.device, copy=True) for key, value in saved.items()}

    def _owner(self, name: str) -> torch.optim.Optimizer:
        return self._muon if self._schedule.muon_rate and _BLOCK_MATRIX.search(name) else self._adam


class Progress:
    """A bar on a terminal, else a line now and then. Values are shown as their means since the last time."""

    def __init__(self, name: str, done: int, total: int, unit: str = "step") -> None:
        self._name, self._done, self._total, self._unit = name, done, total, unit
        self._bar = tqdm(desc=name, initial=done, total=total, unit=unit, disable=done >= total or None)
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._first, self._shown, self._shown_at = done, done, time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, values: dict[str, float], count: int = 1) -> None:
        self._done += count
        self._bar.update(count)
        for name, value in values.items():
            self._recent[name].append(value)
        elapsed, at_an_end = time.monotonic() - self._shown_at, self._shown == self._first or self._done == self._total
        if elapsed < (_LINE_SECONDS if self._bar.disable else 2) and not at_an_end:
            return
        means = _describe({name: float(np.mean(recent)) for name, recent in self._recent.items()})
        if self._bar.disable:
            pace = elapsed / (self._done - self._shown)
            timing = f"{pace:.2f} s a {self._unit}, {tqdm.format_interval(pace * (self._total - self._done))} left"
            say(f"{self._name} {self._unit} {self._done}/{self._total}{': ' * bool(means)}{means} ({timing})")
        else:
            self._bar.set_postfix_str(means)
        self._recent.clear()
        self._shown, self._shown_at = self._done, time.monotonic()


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _describe(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the step in hand ends and is saved."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
