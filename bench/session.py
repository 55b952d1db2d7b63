"""What the session and the runtime cost: `python -m bench.session [latency] [streams] [memory] [long_form]`.

All but `long_form` use the stand-in engine, so they measure the front end alone.
"""

import asyncio
import gc
import random
import statistics
import sys
import time

import psutil
import uvloop

from bench.paced_engine import PacedRuntime
from voxtral_rt import AudioChunk, Runtime, VoxtralRuntime, VoxtralSession
from voxtral_rt.messages import FRAME_SECONDS, Speak
from voxtral_rt.runtime.link import EngineLink

_WHO = ["Your order", "The parcel from our depot", "A member of our team", "The engineer", "Your new card"]
_WHAT = ["should arrive", "will be with you", "is expected", "was due", "can be sent"]
_WHEN = ["on Tuesday", "by 4:30 p.m.", "within 3 days, at no cost", "for $4.75", "before the end of the week"]


def prose(chars: int, rng: random.Random) -> str:
    sentences = (
        f"{rng.choice(_WHO)} {rng.choice(_WHAT)} {rng.choice(_WHEN)}".rstrip(".") for _ in range(chars // 53 + 1)
    )
    return ". ".join(sentences) + "."


def spread(seconds: list[float]) -> str:
    return (
        f"median {statistics.median(seconds) * 1e3:.2f} ms, p99 {statistics.quantiles(seconds, n=100)[98] * 1e3:.2f} ms"
    )


async def first_audio(session: VoxtralSession, text: str) -> float:
    began = time.perf_counter()
    chunks = aiter(session.say(text))
    await anext(chunks)
    seconds = time.perf_counter() - began
    session.interrupt()
    await asyncio.sleep(0.003)
    return seconds


async def latency() -> None:
    rng, flush, sent = random.Random(1), EngineLink.flush, []

    def timed_flush(link: EngineLink) -> None:
        speaks = any(isinstance(command, Speak) for command in link._commands)
        flush(link)
        if speaks:
            sent.append(time.perf_counter())

    async with PacedRuntime(step_seconds=0) as runtime, VoxtralSession(runtime) as session:
        EngineLink.flush, added = timed_flush, []
        for _ in range(200):
            sent.clear()
            speech, text = session.say_stream(), prose(200, rng)
            for start in range(0, len(text), 4):
                began = time.perf_counter()
                speech.write(text[start : start + 4])
                await asyncio.sleep(0.002)
                if sent:
                    added.append(sent[0] - began)
                    break
            session.interrupt()
        EngineLink.flush = flush
        print(f"token that completes a phrase to the engine's socket: {spread(added)}")
        for chars in (200, 90_000):
            text = prose(chars, rng)
            times = [await first_audio(session, text) for _ in range(200)]
            print(f"say to first chunk, {len(text):,} characters, instant engine: {spread(times)}")
        await session.prepare(text := prose(100, rng))
        print(f"say to first chunk, prepared: {spread([await first_audio(session, text) for _ in range(200)])}")


class Listener:
    """An output that plays by the clock, and counts the times that it ran dry within a turn."""

    def __init__(self) -> None:
        self.written = self.ends_at = 0.0
        self.gaps = 0

    def write(self, chunk: AudioChunk) -> None:
        now = time.monotonic()
        self.gaps += chunk.offset > 0 and now > self.ends_at
        self.ends_at = max(self.ends_at, now) + chunk.seconds
        self.written += chunk.seconds

    def clear(self) -> None:
        self.written, self.ends_at = self.played_seconds, 0.0

    @property
    def played_seconds(self) -> float:
        return self.written - max(self.ends_at - time.monotonic(), 0)


async def call(runtime: Runtime, format: str, output: Listener, rng: random.Random) -> None:
    await asyncio.sleep(rng.uniform(0, 4))
    async with VoxtralSession(runtime, format=format, output=output) as session:
        while True:
            await session.say(prose(rng.randint(40, 200), rng))


async def streams() -> None:
    for format, count in (("pcm_24000", 500), ("mulaw_8000", 500)):
        async with PacedRuntime(step_seconds=0.02) as runtime:
            gc.freeze()  # as the manual advises
            outputs = [Listener() for _ in range(count)]
            calls = [asyncio.create_task(call(runtime, format, o, random.Random(n))) for n, o in enumerate(outputs)]
            await asyncio.sleep(6)
            written, cpu, began = sum(output.written for output in outputs), time.process_time(), time.monotonic()
            await asyncio.sleep(10)
            cpu, frames = time.process_time() - cpu, (sum(o.written for o in outputs) - written) / FRAME_SECONDS
            print(
                f"{count} streams of {format}: {cpu / (time.monotonic() - began):.0%} of a core, "
                f"{cpu / frames * 1e6:.0f} us a frame, {sum(output.gaps for output in outputs)} gaps"
            )
            for task in calls:
                task.cancel()
            await asyncio.wait(calls)


async def memory() -> None:
    rng = random.Random(2)
    for name, chars, live in (("short live turns", 200, True), ("one file job", 90_000, False)):
        async with PacedRuntime(step_seconds=0) as runtime, VoxtralSession(runtime, live=live) as session:
            seconds, marks = 0.0, {}
            while seconds < 3600:
                async for chunk in session.say(prose(chars, rng)):
                    if (minutes := int((seconds := seconds + chunk.seconds) // 600 * 10)) not in marks:
                        marks[minutes] = psutil.Process().memory_info().rss / 2**20
                session.interrupt()
            print(f"resident MiB, {name}: " + ", ".join(f"{marks[m]:.0f} at {m} min" for m in (10, 30, 60)))


async def long_form() -> None:
    text = prose(1_500, random.Random(3))
    async with VoxtralRuntime("mini") as runtime:
        for name, live in (("one segment at a time", True), ("as a file job", False)):
            async with VoxtralSession(runtime, format="mp3", live=live, seed=1) as session:
                began = time.perf_counter()
                seconds = sum([chunk.seconds async for chunk in session.say(text)])
                print(f"mini to MP3, {name}: {seconds / (time.perf_counter() - began):.1f} times real time")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, streams, memory, long_form)}
    for part in sys.argv[1:] or parts:
        uvloop.run(parts[part]())
