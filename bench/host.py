"""The host's work in one step of 512 streams: everything but the graphs and the device's copy of the results.

It covers decoding commands, scheduling, noise, staging the inputs, reading the results and packing the report.
Every stream gets an `Allow` in every step, and a turn ends and another begins every 100 frames.
"""

import json
import time

import msgspec
import numpy as np
import torch

from bench.random_model import CPU, FIXTURE, VOICE, random_networks
from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.lanes import Lane
from voxtral_rt.engine.plan import Limits
from voxtral_rt.messages import Allow, Close, Command, Open, Speak, pack
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import read_params

STREAMS, STEPS, TURN_FRAMES = 512, 1_000, 100


class NoDevice(Lane):
    asynchronous = True

    def capture(self, work):
        return lambda: None

    def fetch(self, tensor):
        return tensor


def main() -> None:
    torch.set_num_threads(1)
    networks = random_networks(read_params(FIXTURE / "params.json"), CPU, "float32", Ops())
    engine = Engine(networks, Ops(), Limits(STREAMS, 0, STREAMS, 128, 16, 0), lane=lambda device: NoDevice())
    engine.runner.capture()
    prompt, decode = engine.prefixes[VOICE].tokens + [100] * 25, msgspec.msgpack.Decoder(list[Command]).decode
    streams, opened, times, rows = {}, 0, [], []
    for step in range(STEPS):
        commands = [Allow(stream, 10**6) for stream in streams]
        for _ in range(min(STREAMS - len(streams), STREAMS // TURN_FRAMES + 1)):
            opened += 1
            streams[opened] = None
            commands += [Open(opened, VOICE, 10**6), Speak(opened, prompt, TURN_FRAMES, opened)]
        message = msgspec.msgpack.encode(commands)
        start = time.perf_counter()
        engine.submit(1, decode(message), step * 0.08)
        reports = engine.step(step * 0.08)
        for report in reports.values():
            engine.submit(1, [Close(end.stream) for end in report.ended], step * 0.08)
        stepped = time.perf_counter()
        for report in reports.values():
            pack(report)
        times.append((stepped - start, time.perf_counter() - stepped))
        for report in reports.values():
            rows.append(len(report.streams))
            for end in report.ended:
                del streams[end.stream]
    step_ms, pack_ms = 1e3 * np.array(times[STEPS // 4 :]).T
    figures = {"mean_rows": np.mean(rows[STEPS // 4 :]), "pack_ms_p50": np.median(pack_ms)}
    figures |= {f"total_ms_p{p}": np.percentile(step_ms + pack_ms, p) for p in (50, 99)}
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
