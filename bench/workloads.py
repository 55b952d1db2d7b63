"""The paper's workload and a call centre's, at clients of the engine process. Writes JSON, and a plot of it.

END is ignored and a character is one frame, as in the paper. On a GPU the model has the released size, with random
weights; on a CPU it is mini. Clients send token ids and take raw frames: `bench.server` measures what a front end adds.
"""

import argparse
import importlib.util
import json
import random
from pathlib import Path

import msgspec
import numpy as np
import torch

from bench import stages, subject
from bench.limit import HardwareLimit
from bench.listeners import EngineUnderTest, Turn
from bench.random_model import VOICE, VOICE_ROWS
from voxtral_rt.engine.pages import lay_out_prefixes
from voxtral_rt.messages import FRAME_SECONDS
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.params import read_params

PAPER_TOKENS, PAPER_FRAMES = 110, 500
PAPER_CHARACTERS_PER_SECOND = {1: 119, 16: 879, 32: 1431}
PAPER_FIRST_AUDIO_MS = {1: 70, 16: 331, 32: 552}
GPU_FIRST_AUDIO_MS = 100  # on a GPU, a call centre holds only if p95 is below this too
_MEAN_TURN_SECONDS = 110 * FRAME_SECONDS * 0.9  # one turn in five is cut, at half its length on average
_TEXT = "thank you for calling, your order is on its way and should reach you early next week. " * 3


class Prompts:
    """Real text for mini, so that its first audible sample means something; any tokens for random weights."""

    def __init__(self, model: str) -> None:
        self.params, self._encoder, self.voice = read_params(subject.PARAMS[model]), None, VOICE
        self._prefix = lay_out_prefixes(self.params, {VOICE: VOICE_ROWS})[VOICE].tokens
        if model == "mini":
            from voxtral_rt.model.prompt import PromptEncoder  # not on a bare GPU image

            checkpoint = Checkpoint.open("mini")
            self._encoder, self.voice = PromptEncoder(checkpoint), checkpoint.default_voice

    def of_tokens(self, count: int) -> list[int]:
        if self._encoder:
            return self._encoder.encode(_TEXT[:count], self.voice).tokens
        return [*self._prefix, 36, *(100 + index % 200 for index in range(count)), 35, 25]

    def segments(self, characters: int) -> list[tuple[list[int], int]]:
        longest, rate = self.params.abilities.max_segment_chars, 1 if self._encoder else PAPER_TOKENS / PAPER_FRAMES
        sizes = [min(longest, characters - start) for start in range(0, characters, longest)]
        return [(self.of_tokens(max(1, round(size * rate))), size) for size in sizes]


def summarise(turns: list[Turn]) -> dict:
    def percentiles(times: list[float]) -> dict | None:
        return (
            dict(zip(("p50", "p95", "p99"), 1e3 * np.percentile(times, [50, 95, 99]), strict=True)) if times else None
        )

    heard = [turn for turn in turns if turn.frames]
    return {
        "turns": len(turns),
        "failed": sum(turn.failed for turn in turns),
        "turns_with_gaps": sum(turn.gaps > 0 for turn in turns),
        "first_audio_ms": percentiles([turn.first_audio - turn.arrives for turn in heard]),
        "first_audible_ms": percentiles([t.first_audible - t.arrives for t in heard if t.first_audible is not None]),
        "real_time_factor": float(np.median([(t.last_audio - t.arrives) / (t.frames * FRAME_SECONDS) for t in heard])),
    }


def paper(engine: EngineUnderTest, prompts: Prompts, limit: HardwareLimit, streams: int, frames: int) -> dict:
    prompt = prompts.of_tokens(PAPER_TOKENS)
    turns = [Turn(0.0, [(prompt, frames)], paced=False) for _ in range(streams)]
    engine.play(turns)
    rate = sum(turn.frames for turn in turns) / max(turn.last_audio for turn in turns)
    best_rate = streams / limit.step_seconds(streams, len(prompt) + frames // 2)
    return {"streams": streams, **summarise(turns), "characters_per_second": rate, "share_of_limit": rate / best_rate}


def call_centre(engine: EngineUnderTest, prompts: Prompts, limit: HardwareLimit, streams: int, seconds: float) -> dict:
    """Poisson arrivals that do not wait for the engine, at the rate that keeps `streams` open on average."""
    rng, turns, now = random.Random(streams), [], 0.0
    while (now := now + rng.expovariate(streams / _MEAN_TURN_SECONDS)) < seconds:
        characters = rng.randint(20, 200)
        cut = rng.random() * characters * FRAME_SECONDS if rng.random() < 0.2 else float("inf")
        turns.append(Turn(now, prompts.segments(characters), paced=True, hangs_up_after=cut))
    mean_open = engine.play(turns, seconds + 1)  # a second more, for the last arrivals to start
    result = {"streams": streams, "measured_mean_streams": mean_open, **summarise(turns)}
    starved = sum(
        not turn.gaps
        and turn.frames < turn.wanted_frames
        and turn.plays_until < seconds
        and turn.played_seconds(seconds) < turn.hangs_up_after
        for turn in turns
    )
    result["turns_with_gaps"] += starved
    result["gap_free"] = result["turns_with_gaps"] + result["failed"] <= len(turns) / 1000
    result["share_of_limit"] = limit.step_seconds(streams, 200) / FRAME_SECONDS
    return result


def plot(result: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4), layout="constrained")
    figure.suptitle(f"{result['model']} model, {result['engine']['precision']}, {result['engine']['device_name']}")
    rate, latency, calls = figure.subplots(1, 3)
    streams = [row["streams"] for row in result["paper"]]
    rate.loglog(streams, [row["characters_per_second"] for row in result["paper"]], "o-", label="measured")
    rate.set(title="Paper's workload", xlabel="streams", ylabel="characters per second")
    latency.set(
        title="Paper's workload, all arriving at once", xlabel="streams", ylabel="first audio, ms", xscale="log"
    )
    calls.set(title="Call centre (x: had gaps)", xlabel="mean streams", ylabel="first audio, ms")
    for axes, rows in ((latency, result["paper"]), (calls, result["call_centre"])):
        for name in ("p50", "p95", "p99"):
            axes.semilogy(
                [row["streams"] for row in rows], [row["first_audio_ms"][name] for row in rows], "o-", label=name
            )
    for row in result["call_centre"]:
        if not row["gap_free"]:
            calls.plot(row["streams"], row["first_audio_ms"]["p99"], "kx", markersize=14)
    if result["model"] == "released":
        for axes, figures in ((rate, PAPER_CHARACTERS_PER_SECOND), (latency, PAPER_FIRST_AUDIO_MS)):
            axes.plot(list(figures), list(figures.values()), "ks--", label="paper, H200")
    for axes in (rate, latency, calls):
        axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subject.add_arguments(parser)
    parser.add_argument("--streams", type=int, nargs="*", default=[1, 16, 32, 128, 512], help="the paper's workload")
    parser.add_argument("--frames", type=int, default=PAPER_FRAMES)
    parser.add_argument("--calls", type=int, help="streams to start the search at: 512 on a GPU, 48 on a CPU")
    parser.add_argument("--trials", type=int, default=4, help="of the call centre")
    parser.add_argument("--seconds", type=float, default=60, help="of each trial")
    parser.add_argument("--no-stages", action="store_true")
    parser.add_argument("--default-start", action="store_true", help="let the engine time its own max_streams")
    parser.add_argument("--out", type=Path, default=Path("bench/results/workloads.json"))
    arguments = parser.parse_args()
    config = subject.configure(arguments)
    on_gpu, prompts = config.acceleration != "none", Prompts(config.folder)
    calls = arguments.calls or (512 if on_gpu else 48)
    result = {"model": config.folder, "paper": [], "call_centre": []}

    if not arguments.no_stages:
        result["stages"] = stages.measure(config, [1, 32, 256] if on_gpu else [1, 16, 64])
    device = torch.device("cuda" if on_gpu else "cpu")
    precision = "bfloat16" if config.folder == "released" and config.precision == "auto" else config.precision
    limit = HardwareLimit.measure(
        prompts.params, device, precision.replace("auto", "bfloat16" if on_gpu else "float32")
    )
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0] if on_gpu else 0
    if not arguments.default_start:  # admission is opened wide, so that what limits the streams is the device
        config = msgspec.structs.replace(
            config, max_streams=max([*arguments.streams, 2 * calls * bool(arguments.trials)])
        )

    def save() -> None:
        """After each row, so that a run that is cut short keeps what it measured."""
        result["host_gb"] = engine.peak_host_gb()
        result["device_gb"] = (free - torch.cuda.mem_get_info()[0]) / 1e9 if on_gpu else None
        arguments.out.write_text(json.dumps(stages.rounded(result), indent=1))

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with EngineUnderTest(config, prompts.voice) as engine:
        result |= {"engine": msgspec.structs.asdict(engine.info), "ready_seconds": engine.ready_seconds}
        paper(engine, prompts, limit, 1, 2)
        for streams in arguments.streams:
            result["paper"].append(paper(engine, prompts, limit, streams, arguments.frames))
            save()
        low, high = 0, 2 * calls
        for _ in range(arguments.trials):
            streams = max(1, (low + high) // 2)
            row = call_centre(engine, prompts, limit, streams, arguments.seconds)
            holds = row["gap_free"] and (not on_gpu or row["first_audio_ms"]["p95"] < GPU_FIRST_AUDIO_MS)
            low, high = (streams, high) if holds else (low, streams)
            result["call_centre"] = sorted([*result["call_centre"], row], key=lambda row: row["streams"])
            result["gap_free_streams"] = low
            save()

    print(json.dumps(stages.rounded(result)))
    if importlib.util.find_spec("matplotlib"):  # a bare GPU image may lack it
        plot(result, arguments.out.with_suffix(".png"))


if __name__ == "__main__":
    main()
