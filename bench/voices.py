"""What custom voices cost: `python -m bench.voices [gaps] [latency] [folder] [--model mini]`."""

import argparse
import asyncio
import gc
import json
import math
import os
import random
import shutil
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import numpy as np
import uvloop

from bench.session import Listener, call, first_audio, spread
from voxtral_rt import VoxtralRuntime, VoxtralSession
from voxtral_rt.audio.clips import decode
from voxtral_rt.model.fingerprint import fingerprint
from voxtral_rt.options import TurnOptions
from voxtral_rt.session import Audio

DATA = Path(__file__).parents[1] / "tests" / "data"
TEXT = "Thanks for calling, how can I help?"
QUIET_SECONDS = 20


def clip(number: int, seconds: int = 25) -> bytes:
    """A WAV file that gives other codes for each number."""
    samples = np.roll(np.resize(decode(DATA / "speech.ogg"), seconds * 24_000), 997 * number)
    return Audio(samples, (), truncated=False).encode("wav")


async def gaps(options: argparse.Namespace, folder: Path) -> None:
    """Callers with no jitter buffer fill a share of the engine's live streams: alone, then while voices are added."""
    async with VoxtralRuntime(options.model, voice_dir=folder) as runtime:
        gc.freeze()
        clips = [clip(number) for number in range(8)]
        outputs = [Listener() for _ in range(max(1, int(options.load * (runtime.info.max_streams - 1))))]
        calls = [asyncio.create_task(call(runtime, "pcm_24000", o, random.Random(n))) for n, o in enumerate(outputs)]

        async def count(name: str, work: Awaitable[object]) -> None:
            before, began = sum(output.gaps for output in outputs), time.monotonic()
            await work
            found, seconds = sum(output.gaps for output in outputs) - before, time.monotonic() - began
            print(f"{len(outputs)} of {runtime.info.max_streams} streams, {name}: {found} gaps in {seconds:.0f} s")

        async def add_and_speak() -> None:
            began, added = time.monotonic(), 0
            while time.monotonic() < began + QUIET_SECONDS:
                info = await runtime.add_voice("new", clips[added % len(clips)], replace=True)
                async with VoxtralSession(runtime, "new") as session:
                    await first_audio(session, TEXT)
                added += 1
            print(f"{added} voices of 25 s were added by {info.origin}, and each began a turn")

        await asyncio.sleep(6)
        await count("alone", asyncio.sleep(QUIET_SECONDS))
        await count("beside enrolment", add_and_speak())
        for task in calls:
            if task.done():
                task.result()
            task.cancel()
        await asyncio.wait(calls)


async def latency(options: argparse.Namespace, folder: Path) -> None:
    async with VoxtralRuntime(options.model, voice_dir=folder) as runtime:
        has_encoder = runtime.library.enroller.has_encoder

        async def timed(**voice: object) -> float:
            began = time.perf_counter()
            async with VoxtralSession(runtime, **voice) as session:
                await anext(aiter(session.say(TEXT)))
                return time.perf_counter() - began

        times: dict[str, list[float]] = {}
        for number in range(20 if has_encoder else 2):
            await runtime.add_voice(name := f"voice{number}", clip(number))
            cases = {"a preset": {}, "a stored voice, first turn": {"voice": name}, "later turns": {"voice": name}}
            if has_encoder:
                cases["a new ref_audio"] = cases["the same again"] = {"ref_audio": clip(100 + number)}
            for case, voice in cases.items():
                times.setdefault(case, []).append(await timed(**voice))
                await asyncio.sleep(0.05)
        for case, seconds in times.items():
            print(f"first audio, {case}: {spread(seconds)}")


async def folder(options: argparse.Namespace, folder: Path) -> None:
    """In CPU time, with the files in the page cache."""

    def report(name: str, work: Callable[[], object], repeats: int = 1) -> None:
        began = time.process_time()
        for _ in range(repeats):
            work()
        print(f"{name}: {(time.process_time() - began) / repeats * 1e3:.3f} ms")

    header, size = {}, 0
    for line in (DATA / "tensors.official.tsv").read_text().splitlines():
        name, *_, dimensions = line.split("\t")
        shape = [int(each) for each in "".join(c if c.isdigit() else " " for c in dimensions).split()]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, size := size + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    (weights := folder / "sparse").write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(weights, 8 + len(text) + size)
    fingerprint(weights)
    report(f"fingerprint of {size / 1e9:.1f} GB in {len(header)} tensors", lambda: fingerprint(weights), 5)

    for number in range(1_000):
        shutil.copy(DATA / "voices" / "sample.voice.safetensors", folder / f"voice{number}.voice.safetensors")
    (runtime := VoxtralRuntime(DATA / "fixture" / "model", voice_dir=folder)).load()
    report("listing 1,000 voices, the first time", lambda: runtime.voices)
    report("after a change", lambda: runtime.voices, 5)
    os.utime(folder, (0, 0))
    report("unchanged", lambda: runtime.voices, 500)
    turn = TurnOptions(voice="voice7")
    report("finding a turn's voice", lambda: runtime.library.find(turn), 1_000)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gaps, latency, folder)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--model", default="mini", help="Without an encoder, voices are added by optimisation.")
    parser.add_argument("--load", type=float, default=0.5, help="The share of max_streams that `gaps` fills.")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            uvloop.run(parts[part](arguments, Path(scratch)))
