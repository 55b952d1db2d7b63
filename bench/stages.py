"""Step time by batch size, each stage's share of it, graphs against eager, and a profile. No client is involved."""

import argparse
import json
import statistics
import time
from dataclasses import asdict

import numpy as np
import torch

from bench import subject
from bench.limit import HardwareLimit
from voxtral_rt.engine import devices
from voxtral_rt.engine.capacity import step_seconds, timing_plan
from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.pages import pages_for
from voxtral_rt.engine.plan import PAGE_CELLS, SCRATCH, TILE_TOKENS, Limits
from voxtral_rt.engine.runner import Runner, codec_rows, flow_rows
from voxtral_rt.engine.selfcheck import self_check
from voxtral_rt.messages import EngineConfig

POSITION = 490  # midway through the paper's workload: 240 of prompt and 250 frames
PROMPT_TILES = 7  # its 110 text tokens


def measure(config: EngineConfig, batches: list[int], *, profile: bool = False) -> dict:
    networks, ops = subject.load(config)
    limit = HardwareLimit.measure(networks.params, networks.device, networks.precision)
    rows, pages = max(batches), pages_for(POSITION + 1)
    engine = Engine(networks, ops, Limits(rows, 0, rows, PROMPT_TILES, pages, 0))
    runner, steps = engine.runner, {size: {} for size in batches}
    result = {"device": devices.device_name(networks.device), "precision": networks.precision, "limit": asdict(limit)}
    with torch.inference_mode():
        if config.acceleration == "graphs":
            runner.capture()
            result["error_against_plain"] = self_check(engine, graphed=True)
        _give_every_slot_its_own_cells(runner, pages * PAGE_CELLS)
        if config.acceleration == "graphs":
            eager = Runner(networks, ops, engine.limits, PAGE_CELLS)
            eager.cache, eager.locations = runner.cache, runner.locations
            for size in batches:
                plan = timing_plan(networks, size, POSITION)
                steps[size]["without_graphs_ms"] = 1e3 * min(step_seconds(eager, plan) for _ in range(4))
        tiles = np.array(
            [[1, 128 + TILE_TOKENS * i, TILE_TOKENS, SCRATCH] + [100] * TILE_TOKENS for i in range(PROMPT_TILES)],
            np.int32,
        )
        result["prefill_ms"] = _stage_ms(runner.model_lane, runner.prefill, tiles)
        for size in batches:
            plan = timing_plan(networks, size, POSITION)
            seconds = statistics.median(step_seconds(runner, plan) for _ in range(7))
            parts = {
                "backbone": _stage_ms(runner.model_lane, runner.backbone, plan.advance),
                "flow": _stage_ms(runner.model_lane, runner.flow, flow_rows(plan)),
                "codec": _stage_ms(runner.codec_lane, runner.codec, codec_rows(plan)),
            }
            steps[size] |= {
                "step_ms": 1e3 * seconds,
                "share_of_limit": limit.step_seconds(size, POSITION) / seconds,
                "stage_shares": {name: ms / sum(parts.values()) for name, ms in parts.items()},
            }
            if profile:
                steps[size]["profile_us"] = _profile(runner, plan)
    return result | {"steps": steps}


def _give_every_slot_its_own_cells(runner: Runner, cells: int) -> None:
    """Attention must read from memory, not from one cached cell."""
    for layer in runner.cache:
        layer.normal_()
    slots = len(runner.locations) - 1
    runner.locations[1:, :cells] = torch.arange(1, slots * cells + 1).view(slots, cells).to(runner.locations)
    runner.locations.sum().item()  # waits for the device


def _stage_ms(lane, stage, rows) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        lane.submit(lambda: stage.run(rows, POSITION + 1)).synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def _profile(runner: Runner, plan) -> dict[str, list[float]]:
    """The dearest kernels or operators of one step: name to [calls, microseconds]."""
    with torch.profiler.profile() as profiler:
        step_seconds(runner, plan)
    cost = "self_device_time_total" if runner.networks.device.type == "cuda" else "self_cpu_time_total"
    events = sorted(profiler.key_averages(), key=lambda event: -getattr(event, cost))
    return {event.key[:100]: [event.count, round(getattr(event, cost))] for event in events[:14]}


def rounded(value):
    """Four significant digits throughout a JSON document."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.4g}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    subject.add_arguments(parser)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 512])
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    print(json.dumps(rounded(measure(subject.configure(arguments), arguments.batches, profile=arguments.profile))))
