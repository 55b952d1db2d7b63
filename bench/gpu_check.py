"""Everything that needs a GPU, in under eight minutes: `python bench/gpu_check.py [--out FOLDER]`.

It needs only torch, Triton, numpy, safetensors and msgspec, and no weights. Each part is a process with a time limit,
so a fault in one does not stop the rest. `--rehearse` runs the same parts on a CPU at a tiny size.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUDGET_SECONDS = 470
NEEDS = ("torch", "triton", "numpy", "safetensors", "msgspec")


def parts(rehearse: bool) -> dict[str, tuple[int, str]]:
    """Name to time limit and command, the most important first."""
    paper, calls = "--no-stages --trials 0", "--no-stages --streams --trials 3 --seconds 30"
    sizes, device = "", "cuda"
    if rehearse:
        paper, calls = f"{paper} --streams 1 32 --frames 5", f"{calls} --trials 1 --seconds 2 --calls 8"
        sizes, device = "--device cpu --model small", "cpu"
    batches, fp8 = "--batches 1 2" * rehearse, "bfloat16" if rehearse else "fp8"
    return {
        "tests": (130, f"tests.engine.on_device {device}" + " check_fp8_rows_restore_their_values" * rehearse),
        "stages": (90, f"bench.stages {sizes} {batches} --profile"),
        "paper": (110, f"bench.workloads {sizes} {paper} --out paper.json"),
        "start": (100, f"bench.workloads {sizes} {paper} --default-start --streams 1 --out start.json"),
        "call_centre": (170, f"bench.workloads {sizes} {calls} --out call_centre.json"),
        "stages_fp8": (60, f"bench.stages {sizes} {batches} --precision {fp8}"),
    }


def targets(out: Path) -> list[tuple[str, float, float | None]]:
    """Figure, target and measurement."""

    def read(name: str) -> dict:
        path = out / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    paper, start = {row["streams"]: row for row in read("paper").get("paper", [])}, read("start")
    one, many = paper.get(1), paper.get(32)
    return [
        ("first audio, 1 stream, ms", 15, one and one["first_audio_ms"]["p50"]),
        ("real-time factor, 1 stream", 0.05, one and one["real_time_factor"]),
        ("first audio, 32 at once, p99, ms", 100, many and many["first_audio_ms"]["p99"]),
        ("characters a second, 32 streams", 5_000, many and many["characters_per_second"]),
        (
            "characters a second, best batch",
            10_000,
            max((r["characters_per_second"] for r in paper.values()), default=None),
        ),
        ("gap-free streams, p95 under 100 ms", 512, read("call_centre").get("gap_free_streams")),
        ("max_streams by default", 512, start.get("engine", {}).get("max_streams")),
        ("ready after a warm start, s", 90, start.get("ready_seconds")),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("bench/results/gpu"))
    parser.add_argument("--only", nargs="+", choices=parts(False))
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if missing := [name for name in NEEDS if not importlib.util.find_spec(name)]:
        parser.error(f"install {', '.join(missing)} first")
    out, deadline, failed = arguments.out.resolve(), time.monotonic() + BUDGET_SECONDS, []
    out.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), "PYTHONUNBUFFERED": "1"}
    environment |= {"TRITON_INTERPRET": "1"} if arguments.rehearse else {}
    for name, (seconds, command) in parts(arguments.rehearse).items():
        if arguments.only and name not in arguments.only:
            continue
        log, start = out / f"{name}.log", time.monotonic()
        (out / f"{name}.json").unlink(missing_ok=True)
        with log.open("w") as file:
            try:
                done = subprocess.run(
                    [sys.executable, "-m", *command.split()],
                    cwd=out,
                    env=environment,
                    stdout=file,
                    stderr=file,
                    timeout=max(1, min(seconds, deadline - start)),
                )
                outcome = "FAILED" if done.returncode else "passed"
            except subprocess.TimeoutExpired:
                outcome = "TIMED OUT"
        failed += [name] * (outcome != "passed")
        print(f"== {name}: {outcome} in {time.monotonic() - start:.0f} s\n{log.read_text()[-2000:]}", flush=True)
    for figure, target, measured in targets(out):
        print(f"{figure:38} target {target:>7}   measured {'-' if measured is None else measured}")
    print(f"Failed: {', '.join(failed) or 'nothing'}. The logs are in {out}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
