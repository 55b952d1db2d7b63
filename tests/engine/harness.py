"""Drives the engine in-process on a virtual clock. It imports no more than the engine does."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file

from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.plan import Limits
from voxtral_rt.messages import FRAME_SAMPLES, Open, Speak
from voxtral_rt.model.checkpoint import WEIGHTS_FILE, Checkpoint
from voxtral_rt.model.networks import Networks, read_voice
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.weights import Weights, WeightsFile

DATA = Path(__file__).parent.parent / "data"
FIXTURE = DATA / "fixture" / "model"
CASES = json.loads((DATA / "fixture" / "cases.json").read_text(encoding="utf-8"))
GOLDEN = load_file(DATA / "fixture" / "golden.safetensors")
LIMITS = Limits(live_streams=6, file_streams=2, batch_rows=8, prefill_tiles=4, stream_pages=8, spare_pages=16)
PLENTY = 10**6


@cache
def load(folder=FIXTURE, precision="float32", device="cpu"):
    checkpoint = Checkpoint.open(folder)
    voices = {name: read_voice(checkpoint.voice_path(name), checkpoint.params) for name in checkpoint.voices}
    weights = Weights(WeightsFile(checkpoint.folder / WEIGHTS_FILE), torch.device(device), precision)
    return Networks(weights, checkpoint.params, voices)


def golden_noise(seeds, frames, width):
    """The seed is the case's number. A step launched past END gets the last row again."""
    tables = [GOLDEN[f"case{seed}.noise"] for seed in seeds]
    rows = [table[min(frame, len(table) - 1)] for table, frame in zip(tables, frames, strict=True)]
    return np.array(rows, np.float32).reshape(-1, width)


def golden_commands(number):
    case = CASES[number]
    prompt = GOLDEN[f"case{number}.prompt"].tolist()
    return [Open(number, case["voice"], PLENTY, case["cfg"]), Speak(number, prompt, 60, seed=number)]


def relative_error(found, wanted):
    found, wanted = np.asarray(found, np.float64), np.asarray(wanted, np.float64)
    assert found.shape == wanted.shape
    return np.abs(found - wanted).max() / np.abs(wanted).max()


class Driver:
    """One client of an engine whose unwritten memory is NaN, so that any wrong read shows."""

    def __init__(self, networks=None, limits=LIMITS, ops=None, capture=False, **options):
        self.engine = Engine(networks or load(), ops or Ops(), limits, **options)
        runner = self.engine.runner
        for tensor in (*runner.cache, runner.history, runner.hidden):
            tensor.fill_(torch.nan)
        if runner.networks.device.type == "cuda":
            torch.cuda.synchronize()
        if capture:
            runner.capture()
        self.now = 0.0
        self.frames, self.ends, self.failures = defaultdict(list), defaultdict(list), {}

    def send(self, *commands):
        self.engine.submit(1, commands, self.now)

    def segment(self, stream, voice, text, frames, seed=0, ignore_end=True):
        return Speak(stream, self.engine.prefixes[voice].tokens + text, frames, seed, ignore_end)

    def step(self, seconds=0.01):
        """Returns the streams that got a frame."""
        self.now += seconds
        report = self.engine.step(self.now).get(1)
        if report is None:
            return []
        pcm = np.frombuffer(report.pcm, np.float32).reshape(-1, FRAME_SAMPLES)
        for stream, samples in zip(report.streams, pcm, strict=True):
            self.frames[stream].append(samples)
        for end in report.ended:
            self.ends[end.stream].append(end.truncated)
        self.failures |= report.failed
        return report.streams

    def run(self):
        while not self.engine.idle:
            self.step()
        return self

    def waveform(self, stream):
        return np.concatenate(self.frames[stream])


def check_golden_batch(driver):
    """All four cases at once, on a driver made with `noise=golden_noise`."""
    for number in range(len(CASES)):
        driver.send(*golden_commands(number))
    driver.run()
    for number in range(len(CASES)):
        assert driver.ends[number] == [False]
        assert relative_error(driver.waveform(number), GOLDEN[f"case{number}.waveform"]) < 1e-4
