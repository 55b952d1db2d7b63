"""The accelerated step against the plain one, stage by stage, on the loaded weights."""

from collections import defaultdict
from copy import copy
from dataclasses import replace
from itertools import cycle, islice

import torch
from torch import Tensor

from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.pages import Prefix, pages_for
from voxtral_rt.engine.plan import Ints, Plan
from voxtral_rt.engine.runner import Runner, codec_rows, flow_rows
from voxtral_rt.errors import DeviceError
from voxtral_rt.messages import Open, Speak
from voxtral_rt.model.ops import Ops

# Relative error over all rows. A few positions amplify any rounding; a wrong index or a stale buffer gives about 1.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.25, "int8": 0.4, "fp8": 0.4}
_TEXT_LENGTHS = (2, 21, 40, 11, 13)  # five streams pad a bucket of six
_FRAMES = 3
# A sentence in the released tokenizer, and the control ids around it: made-up input amplifies rounding twentyfold.
_SENTENCE = (22177, 1046, 20560, 1671, 9755, 3558, 28943, 2251, 1828, 27277, 3444, 63844, 1046)
_BEFORE_TEXT, _AFTER_TEXT = [36], [35, 25]

_Results = defaultdict[str, list[Tensor]]  # by stage: each step's [(fast, plain), rows, width]


def trial_segment(stream: int, prefix: Prefix, tokens: int, frames: int, vocabulary: int) -> Speak:
    text = [token % vocabulary for token in islice(cycle(_SENTENCE), tokens)]
    return Speak(stream, prefix.tokens + _BEFORE_TEXT + text + _AFTER_TEXT, frames, seed=stream, ignore_end=True)


def _stage_errors(engine: Engine) -> dict[str, float]:
    networks, (voice, prefix) = engine.runner.networks, next(iter(engine.prefixes.items()))
    lengths = _TEXT_LENGTHS[: engine.limits.batch_rows]
    share = pages_for(max(lengths) + _FRAMES) + 1
    limits = replace(engine.limits, live_streams=len(lengths), file_streams=0, stream_pages=share, spare_pages=0)
    limits = replace(limits, voice_places=0)
    networks = copy(networks)
    networks.voice_lengths = {voice: networks.voice_lengths[voice]}
    reference = Engine(networks, Ops(), limits)  # its slots and cells also exist in the larger engine
    for stream, length in enumerate(lengths):
        segment = trial_segment(stream, prefix, length, _FRAMES, networks.params.vocab_size)
        reference.submit(0, [Open(stream, voice, _FRAMES), segment], 0.0)
    results: _Results = defaultdict(list)
    with torch.inference_mode():
        while (plan := reference.scheduler.plan(0.0)) is not None:
            _compare_step(engine.runner, reference.runner, plan, results)
    pairs = {name: torch.cat(parts, 1) for name, parts in results.items()}
    return {name: ((found - wanted).norm() / wanted.norm()).item() for name, (found, wanted) in pairs.items()}


def self_check(engine: Engine, graphed: bool) -> dict[str, float]:
    """Each stage's relative error; past the tolerance, `DeviceError`. It overwrites slots, so call it first."""
    errors = _stage_errors(engine)
    for stage, error in errors.items():
        if not error <= _TOLERANCES[engine.runner.networks.precision]:
            options = "'kernels' to run without CUDA graphs, or " * graphed + "'none' to run without fused kernels"
            raise DeviceError(
                f"Self-check failed: the accelerated {stage} differs from plain PyTorch by {error:.1%}. "
                f"Set acceleration (--acceleration) to {options}."
            )
    engine.self_checked = True
    return errors


def _compare_step(fast: Runner, plain: Runner, plan: Plan, results: _Results) -> None:
    """After each stage the plain result replaces the fast one, so that one flipped code cannot spread."""
    count, slots = len(plan.slots), torch.tensor(plan.slots, device=fast.networks.device)

    def run_both(stage: str, rows: Ints) -> None:
        for runner in (fast, plain):
            _wait(runner)
            lane = runner.codec_lane if stage == "codec" else runner.model_lane
            lane.submit(lambda: getattr(runner, stage).run(rows, plan.span)).synchronize()  # noqa: B023 (waited for)

    def note(name: str, found: Tensor, wanted: Tensor) -> None:
        results[name].append(torch.stack([found, wanted]))

    for runner in (fast, plain):
        runner.model_lane.submit(lambda: runner.map_cells(plan)).synchronize()  # noqa: B023
    advanced, started = slots[: len(plan.advance)], slots[len(plan.advance) :]
    run_both("prefill", plan.prefill)
    note(fast.prefill.name, fast.hidden[started], plain.hidden[started])
    run_both("backbone", plan.advance)
    note(fast.backbone.name, fast.hidden[advanced], plain.hidden[advanced])
    fast.hidden[slots] = plain.hidden[slots]
    run_both("flow", flow_rows(plan))
    note(fast.flow.name, fast.acoustic_values[:count], plain.acoustic_values[:count])
    fast.codes[slots] = plain.codes[slots]
    fast.to_decode[:count] = plain.to_decode[:count] = plain.sampled[:count]
    run_both("codec", codec_rows(plan))
    note(fast.codec.name, fast.pcm[:count], plain.pcm[:count])


def _wait(runner: Runner) -> None:
    if runner.networks.device.type == "cuda":
        torch.cuda.synchronize()  # the copies between stages run outside the lanes
