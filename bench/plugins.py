"""What the Pipecat and LiveKit plugins add to first audio: `python -m bench.plugins`.

The engine is the stand-in, which answers at once. The clock runs from the reply's first token, with the rest right
behind it, until audio leaves the plugin, and until it reaches the output of a running pipeline or `AgentSession`.
"""

import asyncio
import logging
import os
import random
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from loguru import logger
from pipecat.frames.frames import LLMTextFrame, TTSAudioRawFrame

from bench.paced_engine import PacedRuntime
from bench.session import prose
from tests.integrations import livekit_agent, pipecat_bot
from tests.integrations.support import Loudspeaker, tokens
from voxtral_rt import Runtime, VoxtralSession
from voxtral_rt.integrations.livekit import VoxtralTTS
from voxtral_rt.integrations.pipecat import VoxtralTTSService

TURNS, SIZES = 40, (50, 2_000)
SETTLE_SECONDS = 0.03


class Stopwatch:
    """Notes when each place first has audio."""

    def __init__(self) -> None:
        self.began, self.laps, self.done = 0.0, {}, asyncio.Event()

    def lap(self, place: str, last: bool = False) -> None:
        self.laps.setdefault(place, time.perf_counter() - self.began)
        if last:
            self.done.set()

    def watch(self, speaker: Loudspeaker) -> None:
        speaker.write = lambda audio: self.lap("output", last=True)

    async def measure(self, name: str, say: Callable[[str], Awaitable], stop: Callable[[], Awaitable]) -> None:
        for size in SIZES:
            rng, turns = random.Random(size), []
            for _ in range(TURNS):
                text = prose(size, rng)
                self.began, self.laps, self.done = time.perf_counter(), {}, asyncio.Event()
                await say(text)
                await self.done.wait()
                turns.append(dict(self.laps))
                await stop()
                await asyncio.sleep(SETTLE_SECONDS)
            medians = (f"{place} {statistics.median(laps[place] for laps in turns) * 1e3:.1f} ms" for place in turns[0])
            print(f"{name}, {size} characters, median: {', '.join(medians)}")


async def stream(text: str) -> AsyncIterator[str]:
    for token in tokens(text):
        yield token


async def bare(runtime: Runtime) -> None:
    watch = Stopwatch()

    async def say(text: str) -> None:
        async for _ in session.say(stream(text)):
            watch.lap("session", last=True)
            break

    async with VoxtralSession(runtime) as session:
        await watch.measure("Session alone", say, lambda: asyncio.sleep(0))


async def pipecat(runtime: Runtime) -> None:
    watch = Stopwatch()

    class Timed(VoxtralTTSService):
        async def process_frame(self, frame, direction):
            if isinstance(frame, LLMTextFrame):
                watch.lap("first token in")
            await super().process_frame(frame, direction)

        async def push_frame(self, frame, *direction):
            if isinstance(frame, TTSAudioRawFrame):
                watch.lap("plugin")
            await super().push_frame(frame, *direction)

    async with pipecat_bot.running(Timed(runtime)) as bot:
        watch.watch(bot.speaker)
        await watch.measure("Pipecat", bot.reply, bot.interrupt)


async def livekit(runtime: Runtime) -> None:
    watch, tts = Stopwatch(), VoxtralTTS(runtime)

    async def say_to_plugin(text: str) -> None:
        async with tts.stream() as speech:
            for token in tokens(text):
                speech.push_text(token)
            speech.end_input()
            await anext(speech)
            watch.lap("plugin", last=True)

    async def say(text: str) -> None:
        call.session.say(stream(text), add_to_chat_ctx=False)

    await watch.measure("LiveKit", say_to_plugin, lambda: asyncio.sleep(0))
    async with livekit_agent.running(livekit_agent.new_session(tts)) as call:
        watch.watch(call.speaker)
        await watch.measure("LiveKit", say, call.session.interrupt)


async def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Pipecat loads ONNX Runtime
    logger.remove()
    logging.disable(logging.WARNING)  # LiveKit warns of each turn that is interrupted this early
    async with PacedRuntime(step_seconds=0.001) as runtime:
        for subject in (bare, pipecat, livekit):
            await subject(runtime)


if __name__ == "__main__":
    asyncio.run(main())
