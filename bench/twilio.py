"""What the Twilio bridge costs: `python -m bench.twilio calls COUNT [--barge-in]`, or `... barge_in`.

`calls` runs the bot in a process of its own on the stand-in engine, and the simulator in this one. The bot never stops
speaking, so any break in what a caller hears is a gap. `barge_in` runs `mini`, which also speaks for the caller.
"""

import argparse
import asyncio
import gc
import itertools
import random
import statistics
import sys
import time

import numpy as np
import psutil
import uvloop

from bench.paced_engine import PacedRuntime
from bench.session import prose
from voxtral_rt import VoxtralRuntime, VoxtralSession
from voxtral_rt.telephony import Call, SimulatedCall, TwilioApp

SETTINGS = {"public_url": "https://bot.example.com", "auth_token": "benchmark"}
DIALLING_SECONDS, MEASURED_SECONDS = 5, 20
INTERJECTIONS = ["No.", "Stop.", "Wait a moment.", "Sorry, what was that?", "I want an agent.", "That is wrong."]


async def talk(call: Call) -> None:
    async def take_audio() -> None:
        async for _ in call.audio():
            pass

    rng = random.Random(call.parameters["seed"])
    async with asyncio.TaskGroup() as group:
        group.create_task(take_audio())
        playing = call.session.say(prose(rng.randint(40, 200), rng))
        while True:
            queued = call.session.say(prose(rng.randint(40, 200), rng))
            await playing
            playing = queued


async def bot(barge_in: bool) -> None:
    app = TwilioApp(PacedRuntime(step_seconds=0.02), talk, barge_in=barge_in, max_calls=2_000, **SETTINGS)
    async with app.listen() as address:
        gc.freeze()
        print(address, flush=True)
        await asyncio.to_thread(sys.stdin.read)


async def calls(count: int, barge_in: bool) -> None:
    command = [sys.executable, "-m", "bench.twilio", "bot", *["--barge-in"] * barge_in]
    child = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE
    )
    address, process, over = (
        (await child.stdout.readline()).decode().strip(),
        psutil.Process(child.pid),
        asyncio.Event(),
    )
    gc.disable()  # a pause of the simulator's would count as the bot's gap

    async def call(number: int) -> SimulatedCall:
        await asyncio.sleep(DIALLING_SECONDS * number / count)
        url = f"{SETTINGS['public_url']}/voice?seed={number}"
        async with SimulatedCall(url, SETTINGS["auth_token"], via=address) as phone:
            await over.wait()
        return phone

    calling = asyncio.gather(*map(call, range(count)))
    await asyncio.sleep(DIALLING_SECONDS + 2)
    cpu, own_cpu = sum(process.cpu_times()[:2]), time.process_time()
    await asyncio.sleep(MEASURED_SECONDS)
    cpu, own_cpu, memory = sum(process.cpu_times()[:2]) - cpu, time.process_time() - own_cpu, process.memory_info().rss
    over.set()
    phones = await calling
    child.stdin.close()
    await child.wait()
    assert all(phone.spans for phone in phones), "a call heard nothing"
    gaps = [
        (end, start - end)
        for phone in phones
        for (_, end), (start, _) in itertools.pairwise([*phone.spans, (phone.seconds, None)])
        if start > end
    ]
    for at, seconds in gaps[:5]:
        print(f"a gap of {1e3 * seconds:.0f} ms, {at:.2f} s into a call")
    played = sum(phone.played_seconds for phone in phones)
    first = [1e3 * phone.spans[0][0] for phone in phones]
    print(
        f"{count} calls, barge_in={barge_in}: {len(gaps)} gaps in {played:.0f} s, "
        f"{cpu / MEASURED_SECONDS:.0%} of a core, {memory / 2**20:.0f} MiB; stream's start to first audio: median "
        f"{statistics.median(first):.0f} ms, worst {max(first):.0f} ms (simulator: {own_cpu / MEASURED_SECONDS:.0%})"
    )


async def barge_in() -> None:
    results, delays, errors = asyncio.Queue(), [], []

    async def handle(call: Call) -> None:
        results.put_nowait(await call.session.say(prose(300, random.Random(0))))
        await call.wait_ended()

    async with VoxtralRuntime("mini") as runtime:
        app = TwilioApp(runtime, handle, barge_in=True, **SETTINGS)
        for seed, text in enumerate(INTERJECTIONS * 2):
            async with VoxtralSession(runtime, format="pcm_8000", live=False, seed=seed) as voice:
                pcm = b"".join([chunk.data async for chunk in voice.say(text)])
            onset = np.argmax(np.abs(np.frombuffer(pcm, np.int16)) > 300) / 8000
            async with SimulatedCall.to(app) as phone:
                await asyncio.sleep(0.7 + 0.03 * seed)
                began = phone.seconds
                await phone.play(pcm + bytes(3_200))
                clears = phone.clears
            result = await results.get()
            if clears:
                delays.append(1e3 * (clears[0] - began - onset))
                errors.append(1e3 * abs(result.played_seconds - phone.played_seconds))
            else:
                print(f"missed: {text}")
    print(f"caller's first sound to clear: median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms")
    print(f"error of played_seconds: median {statistics.median(errors):.0f} ms, worst {max(errors):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["calls", "barge_in", "bot"])
    parser.add_argument("count", type=int, nargs="?", default=200)
    parser.add_argument("--barge-in", action="store_true")
    given = parser.parse_args()
    if given.part == "calls":
        uvloop.run(calls(given.count, given.barge_in))
    else:
        uvloop.run(bot(given.barge_in) if given.part == "bot" else barge_in())
