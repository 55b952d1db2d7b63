"""The front end alone, over the stand-in engine: latency added to first audio, and gap-free streams on one core.

python -m bench.server latency
python -m bench.server streams --format pcm_24000 --streams 500 --seconds 30
python -m bench.server serve [OPTIONS OF voxtral-rt serve]

The server is pinned to one core. The clients and the stand-in share the others.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator

import psutil
import uvloop
from websockets.asyncio.client import connect

from bench.paced_engine import PacedRuntime
from voxtral_rt import VoxtralRuntime, VoxtralSession
from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.protocol import REALTIME_PATH, unpack_audio

SENTENCES = [
    "Your parcel left our depot this morning.",
    "It should reach you before six, and the driver will ring when he is near.",
    "If nobody is at home, we will try again on Thursday.",
    "Is there anything else that I can help you with today?",
]
JITTER_SECONDS = 0.1  # playback starts this long after a turn's first audio
STEP_SECONDS = 0.04  # twice real time: a loaded GPU


def serve(arguments: list[str]) -> None:
    from voxtral_rt.cli.serve import serve

    VoxtralRuntime.engine_command = ("-m", "bench.paced_engine", os.environ.get("STEP_SECONDS", "0.001"))
    serve(["--model", "mini", *arguments])


@contextlib.contextmanager
def pinned_server(step_seconds: float, module: str = "bench.server") -> Iterator[tuple[psutil.Process, str]]:
    first, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, others or [first])
    command = [sys.executable, "-m", module, "serve", "--port", "0"]
    environment = os.environ | {"STEP_SECONDS": str(step_seconds)}
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log, env=environment) as process:
        try:
            with open(log.name) as lines:
                while '"ready"' not in (line := lines.readline()):
                    assert process.poll() is None, "The server did not start"
                    time.sleep(0.05)
            os.sched_setaffinity(process.pid, [first])
            yield psutil.Process(process.pid), json.loads(line)["url"].removeprefix("http://")
        finally:
            process.terminate()


async def timed(name: str, first_audio: Callable[[], Awaitable[float]], floor_ms: float = 0) -> float:
    times = []
    for _ in range(220):
        await asyncio.sleep(0.012)  # the stand-in is idle again, and so answers at once
        start = time.perf_counter()
        times.append(1000 * (await first_audio() - start))
    median, slow = statistics.median(times[20:]), statistics.quantiles(times[20:], n=100)[94]
    added = median - (floor_ms or median)
    print(f"{name:28} median {median:5.2f} ms   p95 {slow:5.2f} ms   over the session {added:5.2f} ms")
    return median


async def latency(address: str, text: str) -> None:
    """From sending a whole turn to holding its first audio. The stand-in takes no time, so all of it is ours."""

    async def through_session() -> float:
        async for _ in session.say(text):
            arrived = time.perf_counter()
            session.interrupt()
        return arrived

    async def through_socket() -> float:
        await socket.send(json.dumps({"type": "input_text.flush", "text": text}))
        await socket.recv()
        arrived = time.perf_counter()
        await socket.send('{"type": "turn.cancel"}')
        while "turn.cancelled" not in str((await socket.recv())[:40]):
            pass
        return arrived

    async def through_http() -> float:
        body = json.dumps({"model": "tts-1", "input": text, "response_format": "pcm"}).encode()
        reader, writer = await asyncio.open_connection(*address.split(":"))
        writer.write(
            b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        assert b" 200 " in await reader.readuntil(b"\r\n\r\n") and await reader.read(1)
        arrived = time.perf_counter()
        writer.close()
        return arrived

    async with PacedRuntime() as runtime, VoxtralSession(runtime) as session:
        floor = await timed("Local session", through_session)
    for settings in ({"format": "pcm_24000"}, {"format": "pcm_24000", "binary": True}, {"format": "opus_24000"}):
        async with connect(f"ws://{address}{REALTIME_PATH}", proxy=None) as socket:
            await socket.send(json.dumps({"type": "session.update", "session": settings}))
            await socket.recv(), await socket.recv()
            await timed(f"WebSocket {settings['format']}{' binary' * ('binary' in settings)}", through_socket, floor)
    await timed("HTTP pcm, new connection", through_http, floor)
    async with VoxtralRuntime.connect(f"ws://{address}") as remote, VoxtralSession(remote) as session:
        await timed("Connected session", through_session, floor)


async def streams(server: psutil.Process, address: str, options: argparse.Namespace) -> None:
    """Each caller hears turn after turn, in real time, and asks for the next as the last one ends."""
    rate, gaps, first_audio, heard = FORMATS[options.format].sample_rate, [], [], [0.0]
    refusals = []
    settings = {"format": options.format, "binary": not options.json, "paced": options.paced, "timings": options.paced}

    async def call(number: int) -> None:
        await asyncio.sleep(options.ramp * number / options.streams)
        text = " ".join((SENTENCES * 2)[number % 4 :][:3])[: options.chars]
        async with connect(f"ws://{address}{REALTIME_PATH}", proxy=None, compression=None, close_timeout=0) as socket:
            await socket.send(json.dumps({"type": "session.update", "session": settings}))
            await socket.recv(), await socket.recv()
            for turn in map(str, range(1_000_000)):
                await socket.send(json.dumps({"type": "input_text.flush", "turn_id": turn, "text": text}))
                asked, dry_at, player = time.monotonic(), None, None
                async for message in socket:
                    if isinstance(message, bytes):
                        seconds = unpack_audio(message).samples / rate
                    elif (event := json.loads(message))["type"] == "speech.audio.delta":
                        seconds = event["samples"] / rate
                    elif event["type"] == "speech.timings":
                        continue
                    elif event["type"] == "error" and event["error"]["name"] == "overloaded":
                        refusals.append(turn)
                        dry_at = time.monotonic() + event["error"]["retry_after_ms"] / 1000
                        break
                    else:
                        assert event["type"] == "speech.audio.done", event
                        break
                    now = time.monotonic()
                    if dry_at is None:
                        first_audio.append(now - asked)
                        dry_at = now + JITTER_SECONDS
                        player = options.paced and group.create_task(report_playback(socket, turn, dry_at))
                    elif now > dry_at:
                        gaps.append(now - dry_at)
                    dry_at = max(dry_at, now) + seconds
                    heard[0] += seconds
                if player:
                    player.cancel()
                await asyncio.sleep(dry_at - time.monotonic())

    async def report_playback(socket, turn: str, started: float) -> None:
        while True:
            await asyncio.sleep(0.25)
            played_ms = 1000 * (time.monotonic() - started)
            await socket.send(json.dumps({"type": "turn.played", "turn_id": turn, "played_ms": played_ms}))

    gc.disable()  # a pause in the clients is not a gap of the server's
    async with asyncio.TaskGroup() as group:
        for number in range(options.streams):
            group.create_task(call(number))
        await asyncio.sleep(options.ramp)
        cpu, audio, memory = sum(server.cpu_times()[:2]), heard[0], []
        for _ in range(6):
            await asyncio.sleep(options.seconds / 6)
            memory.append(round(server.memory_info().rss / 2**20))
        cpu, audio = sum(server.cpu_times()[:2]) - cpu, heard[0] - audio
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
    median, slow = (1000 * statistics.quantiles(first_audio, n=100)[index] for index in (49, 98))
    print(
        f"{options.streams} streams, {settings}: {len(gaps)} gaps in {len(first_audio)} turns; "
        f"{len(refusals)} refused; "
        f"{audio / options.seconds:.0f} s of audio a second on {cpu / options.seconds:.0%} of a core; "
        f"first audio median {median:.0f} ms, p99 {slow:.0f} ms; memory {memory} MiB"
    )


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        return serve(sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["latency", "streams"])
    parser.add_argument("--format", choices=FORMATS, default="pcm_24000")
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--max-streams", type=int, default=2000, help="lower it to measure overload")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--ramp", type=float, default=12, help="seconds over which the callers arrive")
    parser.add_argument("--json", action="store_true", help="base64 in JSON instead of binary frames")
    parser.add_argument("--paced", action="store_true", help="pacing and timings, as our own clients ask")
    parser.add_argument("--chars", type=int, help="a turn's text: by default 40 for latency, and three sentences")
    options = parser.parse_args()
    os.environ["VOXTRAL_RT_MAX_STREAMS"] = str(options.max_streams)
    with pinned_server(0.01 if options.measure == "latency" else STEP_SECONDS) as (server, address):
        text = (" ".join(SENTENCES * 500))[: options.chars or 40]
        uvloop.run(latency(address, text) if options.measure == "latency" else streams(server, address, options))


if __name__ == "__main__":
    main()
