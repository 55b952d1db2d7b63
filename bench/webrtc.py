"""WebRTC: gap-free peers on one core over the stand-in engine, and the demo page in Chromium with mini.

python -m bench.webrtc peers --peers 60 --seconds 30
python -m bench.webrtc browser

For `peers` the server is pinned to one core, the clients and the stand-in share the others, and ICE stays on loopback.
`browser` runs in a network namespace of its own.
"""

import argparse
import asyncio
import gc
import itertools
import statistics
import sys
import time

import numpy as np
import psutil
import uvloop
from aioice import ice

from bench.server import SENTENCES, STEP_SECONDS, pinned_server, serve

JITTER_SECONDS = 0.06  # a packet that is this much later than its peer's usual one is a gap


async def peers(server: psutil.Process, address: str, options: argparse.Namespace) -> None:
    """Each peer hears turn after turn, with timings, and asks for the next as the last one ends."""
    from tests.server.serving import Server
    from tests.webrtc.client import SILENCE, Caller

    stalls, first_audio = [], []
    # Of each packet: arrival, timestamp, sequence number, speech. Packets kept whole would slow our own collector.
    logs: list[list[tuple[float, int, int, bool]]] = [[] for _ in range(options.peers)]

    async def call(number: int) -> None:
        async def note(packet, arrival_time_ms) -> None:
            logs[number].append((time.monotonic(), packet.timestamp, packet.sequence_number, packet.payload != SILENCE))

        await asyncio.sleep(options.ramp * number / options.peers)
        caller = Caller()
        caller.audio.receiver._handle_rtp_packet = note
        try:
            await caller.connect(Server(f"http://{address}"))
            await caller.update(timings=True)
            while True:
                await caller.send("input_text.flush", text=" ".join((SENTENCES * 2)[number % 4 :][:2]))
                asked = time.monotonic()
                await caller.until("turn.playing")
                first_audio.append(time.monotonic() - asked)
                *events, last = await caller.turn()
                assert last["type"] == "speech.audio.done", last
                stalls.extend(event for event in events if event["type"] == "turn.waiting")
        finally:
            await caller.peer.close()

    gc.disable()
    async with asyncio.TaskGroup() as group:
        calls = [group.create_task(call(number)) for number in range(options.peers)]
        await asyncio.sleep(options.ramp + 1)
        start, cpu = time.monotonic(), sum(server.cpu_times()[:2])
        await asyncio.sleep(options.seconds)
        cpu, memory = sum(server.cpu_times()[:2]) - cpu, server.memory_info().rss / 2**20
        tables = [np.array(log) for log in logs]
        for task in calls:
            task.cancel()
    delays = [table[:, 0] - (table[:, 1] - table[0, 1]) % 2**32 / 48_000 for table in tables]
    late = np.concatenate([delay - np.median(delay) for delay in delays])
    lost = sum(
        np.sum(np.diff(table[:, 2]) % 2**16 != 1) + np.sum(np.diff(table[:, 1]) % 2**32 != 960) for table in tables
    )
    speech = sum(0.02 * table[table[:, 0] > start, 3].sum() for table in tables) / options.seconds
    print(
        f"{options.peers} peers, {len(first_audio)} turns: {len(stalls)} stalls, {lost} holes and "
        f"{np.sum(late > JITTER_SECONDS)} late in {len(late):,} packets "
        f"(p99 {1000 * np.quantile(late, 0.99):.1f} ms, worst {1000 * late.max():.0f} ms); "
        f"{speech:.0f} s of speech a second on {cpu / options.seconds:.0%} of a core; "
        f"first audio median {1000 * statistics.median(first_audio):.0f} ms; {memory:.0f} MiB"
    )


def browser(options: argparse.Namespace) -> None:
    from playwright.sync_api import sync_playwright

    from tests.demo import rig

    with (
        rig.namespace() as inside,
        rig.demo(inside, "--model", "mini") as link,
        sync_playwright() as playwright,
        rig.chromium(playwright, inside) as chromium,
    ):
        for transport in ("WebRTC", "WebSocket"):
            with rig.visit(chromium, link) as page:
                rig.choose(page, transport)
                rows = []
                for text in itertools.islice(itertools.cycle(SENTENCES), options.turns):
                    rig.start_recording(page)
                    page.fill("#text", text)
                    page.click("#speak")
                    rig.reach(page, "speaking")
                    page.wait_for_timeout(600)
                    silence_ms = 1000 * rig.interrupt_in_a_word(page)
                    shown = [
                        int(page.inner_text(f"#{name}").split()[0]) for name in ("first-audio", "first-sound", "gaps")
                    ]
                    rows.append([*shown, silence_ms])
                audio, sound, gaps, silence = np.array(rows).T
                stats = rig.received(page) if transport == "WebRTC" else {}
                print(
                    f"{transport}, {options.turns} turns: first audio median {np.median(audio):.0f} ms, first sound "
                    f"{np.median(sound):.0f} ms; silent {np.median(silence):.0f} ms after an interruption "
                    f"(worst {silence.max():.0f}); {gaps.sum():.0f} gaps",
                    {name: stats[name] for name in ("packetsReceived", "packetsLost", "concealedSamples") if stats},
                )


def main() -> None:
    ice.get_host_addresses = lambda **_: ["127.0.0.1"]
    if sys.argv[1:2] == ["serve"]:
        return serve([*sys.argv[2:], "--max-peers", "1000"])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["peers", "browser"])
    parser.add_argument("--peers", type=int, default=60)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--ramp", type=float, default=8, help="seconds over which the peers arrive")
    parser.add_argument("--turns", type=int, default=10, help="on each transport, in the browser")
    options = parser.parse_args()
    if options.measure == "browser":
        return browser(options)
    with pinned_server(STEP_SECONDS, "bench.webrtc") as (server, address):
        uvloop.run(peers(server, address, options))


if __name__ == "__main__":
    main()
