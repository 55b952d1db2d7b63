"""The pacing, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.webrtc.client import SILENCE
from voxtral_rt.server import webrtc_track
from voxtral_rt.server.webrtc_track import SpeechTrack, TurnPlaying, TurnWaiting

pytestmark = pytest.mark.anyio


@pytest.fixture
def clock(monkeypatch):
    async def sleep(seconds):
        clock.now += max(seconds, 0)
        await asyncio.sleep(0)

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, sleep=sleep, Event=asyncio.Event)
    monkeypatch.setattr(webrtc_track, "time", clock)
    monkeypatch.setattr(webrtc_track, "asyncio", clock)
    return clock


async def take(track, count):
    return [bytes(await track.recv()) for _ in range(count)]


async def test_stalls_of_the_loop_add_no_drift(clock):
    track = SpeechTrack(print)
    for number in range(500):
        packet = await track.recv()
        assert float(packet.pts * packet.time_base) == pytest.approx(0.02 * number)
        assert -1e-9 < clock.now - 0.02 * number < 0.05
        clock.now += 0.055 if number % 7 == 0 else 0.015 * (number % 2)


async def test_a_long_stall_moves_the_timestamps_on_and_loses_no_speech(clock):
    track = SpeechTrack((events := []).append)
    for number in range(8):
        await track.write("a", bytes([number]))
    first = await take(track, 2)
    clock.now += 3.001
    packet = await track.recv()
    assert float(packet.pts * packet.time_base) == pytest.approx(3.02)
    assert b"".join([*first, bytes(packet), *await take(track, 5)]) == bytes(range(8))
    assert events == [TurnPlaying("a", 0), TurnWaiting("a", 40), TurnPlaying("a", 40)]


async def test_a_short_first_piece_waits_for_the_next_frame(clock):
    track = SpeechTrack(lambda event: None)
    await track.write("a", b"1")
    assert await take(track, 4) == [SILENCE] * 3 + [b"1"]


async def test_turns_follow_on_without_a_gap_and_the_queue_stays_short(clock):
    async def speak():
        for turn in "ab":
            for _ in range(30):
                await track.write(turn, turn.encode())
                assert track.unsent_seconds(turn) <= 0.2
            await track.drain()
            track.clear(turn)

    track = SpeechTrack((events := []).append)
    speaking = asyncio.create_task(speak())
    assert await take(track, 61) == [b"a"] * 30 + [b"b"] * 30 + [SILENCE]
    assert events == [TurnPlaying("a", 0), TurnPlaying("b", 0)]
    await speaking


async def test_clearing_another_turn_changes_nothing(clock):
    track = SpeechTrack(lambda event: None)
    for _ in range(6):
        await track.write("a", b"a")
    track.clear("b")
    assert await take(track, 2) == [b"a"] * 2
    track.clear("a")
    assert await take(track, 1) == [SILENCE]
