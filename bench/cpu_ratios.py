"""The released size on a CPU, as ratios to Mistral's own modules (`oracle.py`), one process after the other.

    python -m bench.cpu_ratios FOLDER --wheel VLLM_OMNI_WHEEL    FOLDER is written by `bench.random_model`

Both sides make 12 frames of one sentence, codec included. The oracle runs in both dtypes; each of its figures is the
better of the two. "Steady" leaves out the first frame, and with it the prompt.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from bench.listeners import EngineUnderTest, Turn
from bench.random_model import VOICE
from bench.stages import rounded
from voxtral_rt.messages import EngineConfig
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.prompt import PromptEncoder

FRAMES = 12
TEXT = (
    "Thank you for calling. Your order left our warehouse this morning, and it should reach you by the end of the "
    "week, so please keep an eye on your messages."
)


def oracle(folder: Path, wheel: Path, dtype: str, text: str) -> dict:
    options = ["--wheel", wheel, "--frames", str(FRAMES), "--dtype", dtype]
    command = [sys.executable, Path(__file__).with_name("oracle.py"), *options, folder, VOICE, text]
    times = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    total = times["first_frame_s"] + (FRAMES - 1) * times["median_frame_s"] + times["codec_s"]
    return {
        "first_s": times["first_frame_s"],
        "frames_per_s": FRAMES / total,
        "steady_frames_per_s": 1 / (times["median_frame_s"] + times["codec_s"] / FRAMES),
    }


def ours(folder: Path, precision: str, text: str) -> dict:
    prompt = PromptEncoder(Checkpoint.open(folder)).encode(text, VOICE).tokens
    config = EngineConfig(folder=str(folder), device="cpu", precision=precision, max_streams=8)
    with EngineUnderTest(config, VOICE, "voxtral_rt.engine") as engine:
        result = {"prompt_positions": len(prompt), "ready_s": engine.ready_seconds}
        for name, streams in [("new_voice", 1), ("one", 1), ("eight", 8)]:
            turns = [Turn(0.0, [(prompt, FRAMES)], paced=False) for _ in range(streams)]
            engine.play(turns)
            last, first = max(turn.last_audio for turn in turns), min(turn.first_audio for turn in turns)
            result[name] = {"first_s": first, "frames_per_s": streams * FRAMES / last}
            if streams == 1:
                result[name]["steady_frames_per_s"] = (FRAMES - 1) / (last - first)
        return result | {"peak_gb": engine.peak_host_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wheel", type=Path, required=True)
    parser.add_argument("--text", default=TEXT)
    arguments = parser.parse_args()
    folder, text = arguments.folder.resolve(), arguments.text
    result = {dtype: oracle(folder, arguments.wheel, dtype, text) for dtype in ("bfloat16", "float32")}
    best = {
        name: (min if name == "first_s" else max)(run[name] for run in result.values()) for name in result["float32"]
    }
    result = {"oracle": result}
    for precision in ("auto", "int8"):
        result[precision] = ours(folder, precision, text)
        for run in ("new_voice", "one", "eight"):
            figures = result[precision][run]
            figures["ratios"] = {name: value / best[name] for name, value in figures.items()}
    print(json.dumps(rounded(result), indent=1))


if __name__ == "__main__":
    main()
