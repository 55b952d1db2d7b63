"""The accelerated step against the plain one, stage by stage, on the loaded weights."""

from dataclasses import replace

import torch
from torch import Tensor

from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.pages import Prefix, pages_for
from voxtral_rt.engine.plan import Plan
from voxtral_rt.engine.runner import Runner, codec_rows, flow_rows
from voxtral_rt.errors import DeviceError
from voxtral_rt.messages import Open, Speak
from voxtral_rt.model.ops import Ops

# Relative error. Rounding in another order stays well below these; a wrong index or a stale buffer gives about 1.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1, "int8": 0.25, "fp8": 0.25}
_TEXT_LENGTHS = (5, 21, 40)  # three streams pad a bucket of four, and end inside their tiles
_FRAMES = 3


def trial_segment(stream: int, prefix: Prefix, tokens: int, frames: int, vocabulary: int) -> Speak:
    text = [(100 + 37 * (stream + index)) % vocabulary for index in range(tokens)]
    return Speak(stream, prefix.tokens + text, frames, seed=stream, ignore_end=True)


def stage_errors(engine: Engine) -> dict[str, float]:
    """Each stage's worst relative error. Call it before the engine has run a step: it overwrites slots and pages."""
    networks, (voice, prefix) = engine.runner.networks, next(iter(engine.prefixes.items()))
    lengths = _TEXT_LENGTHS[: engine.limits.batch_rows]
    share = pages_for(max(lengths) + _FRAMES)
    limits = replace(engine.limits, live_streams=len(lengths), file_streams=0, stream_pages=share, spare_pages=0)
    reference = Engine(networks, Ops(), limits)  # its slots and cells also exist in the larger engine
    for stream, length in enumerate(lengths):
        segment = trial_segment(stream, prefix, length, _FRAMES, networks.params.vocab_size)
        reference.submit(0, [Open(stream, voice, _FRAMES), segment], 0.0)
    errors: dict[str, float] = {}
    with torch.inference_mode():
        while (plan := reference.scheduler.plan(0.0)) is not None:
            _compare_step(engine.runner, reference.runner, plan, errors)
    return errors


def self_check(engine: Engine, graphed: bool) -> None:
    for stage, error in stage_errors(engine).items():
        if not error <= _TOLERANCES[engine.runner.networks.precision]:
            options = "'kernels' to run without CUDA graphs, or " * graphed + "'none' to run without fused kernels"
            raise DeviceError(
                f"Self-check failed: the accelerated {stage} differs from plain PyTorch by {error:.1%}. "
                f"Set acceleration (--acceleration) to {options}."
            )
    engine.self_checked = True


def _compare_step(fast: Runner, plain: Runner, plan: Plan, errors: dict[str, float]) -> None:
    """After each stage the plain result replaces the fast one, so that one flipped code cannot spread."""
    count, slots = len(plan.slots), torch.tensor(plan.slots, device=fast.networks.device)

    def run_both(stage: str, rows: object) -> None:
        for runner in (fast, plain):
            _wait(runner)
            lane = runner.codec_lane if stage == "codec" else runner.model_lane
            lane.submit(lambda: getattr(runner, stage).run(rows, plan.span)).synchronize()  # noqa: B023 (waited for)

    def note(name: str, found: Tensor, wanted: Tensor) -> None:
        if found.numel():
            error = ((found - wanted).norm() / wanted.norm()).nan_to_num(torch.inf).item()
            errors[name] = max(errors.get(name, 0.0), error)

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
