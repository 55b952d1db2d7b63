import asyncio
import json
from fractions import Fraction

import av
import numpy as np
import pytest
from aiortc import MediaStreamTrack

from tests.server.client import LONG, TEXT, error_name, eventually, opened
from tests.server.serving import serving
from tests.webrtc.client import called, decode
from voxtral_rt import VoxtralSession
from voxtral_rt.errors import UsageError

pytestmark = pytest.mark.anyio


async def test_the_track_carries_the_very_packets_of_the_websocket(server):
    async with opened(server, format="opus_24000") as socket:
        expected = [event["data"] for event in await socket.say(TEXT) if "data" in event]
    async with called(server) as caller:
        assert caller.greeting["session"]["format"] == "opus_24000"
        await caller.update(timings=True)
        events = await caller.say(TEXT, turn_id="a")
        await caller.more_packets(3)
    assert caller.speech == expected
    assert events[0]["type"] == "speech.timings"
    assert {"type": "turn.playing", "turn_id": "a", "played_ms": 0} in events
    assert (events[-1]["status"], events[-1]["audio_ms"]) == ("completed", 20 * len(expected))
    assert set(np.diff([packet.sequence_number for packet in caller.packets]) % 2**16) == {1}
    assert set(np.diff([packet.timestamp for packet in caller.packets]) % 2**32 % 960) == {0}
    samples = decode(packet.payload for packet in caller.packets)
    assert np.argmax(np.abs(np.fft.rfft(samples))) * 24_000 / len(samples) == pytest.approx(200, abs=2)
    assert np.abs(samples[-480:]).max() < 1e-3


async def test_a_cancel_drops_the_rest_and_the_next_turn_is_whole(server):
    async with called(server) as caller:
        await caller.send("input_text.flush", text=LONG, turn_id="a")
        await caller.send("input_text.flush", text=LONG, turn_id="queued")
        await caller.until("turn.playing")
        await caller.more_packets(40)
        await caller.send("turn.cancel", played_ms=1e9)
        first, second = (await caller.turn())[-1], (await caller.turn())[-1]
        await caller.more_packets(15)
        cut = len(caller.speech)
        done = (await caller.say("Hi."))[-1]
        await caller.more_packets(3)
    assert first["played_ms"] == 20 * cut  # a position past what has left the server counts as that
    assert first["text_heard"] + first["text_remaining"] == LONG
    assert (second["turn_id"], second["played_ms"]) == ("queued", 0)
    assert 20 * (len(caller.speech) - cut) == done["audio_ms"]


async def test_a_wait_for_text_is_announced_with_its_position(server):
    async with called(server) as caller:
        await caller.send("input_text.append", text="One.")
        await caller.send("input_text.commit")
        await asyncio.sleep(1.5)
        events = await caller.say(" Two.")
    waiting, playing = [event for event in events if event["type"].startswith("turn.")][1:3]
    assert (waiting["type"], playing["type"]) == ("turn.waiting", "turn.playing")
    assert 0 < waiting["played_ms"] == playing["played_ms"] < events[-1]["audio_ms"]


async def test_bad_messages_fail_their_turn_alone(server):
    async with called(server) as caller:
        await caller.send("turn.start", turn_id="a", session={"format": "mp3"}, end=True)
        assert "opus_24000" in (await caller.turn())[-1]["error"]["message"]
        caller.channel.send(b"\x00")
        assert error_name(await caller.turn()) == "invalid_message"
        limit = caller.greeting["limits"]["max_text_chars"]
        assert error_name(await caller.say("a " * (limit // 2 + 1))) == "text_too_long"
        assert (await caller.say("Hi."))[-1]["status"] == "completed"


async def test_the_longest_text_fits_the_answer_to_a_cancel(server):
    async with called(server) as caller:
        text = "Hello there. ".ljust(caller.greeting["limits"]["max_text_chars"], "\x01")
        await caller.send("input_text.append", text=text)
        await caller.send("turn.cancel", played_ms=0)
        assert (await caller.turn())[-1]["text_remaining"] == text


async def test_a_reply_past_the_offers_limit_ends_the_call_with_the_cause(server):
    async with called(server, edit=lambda offer: offer.replace("message-size:262144", "message-size:2000")) as caller:
        await caller.send("input_text.append", text=LONG * 5)
        await caller.send("turn.cancel", played_ms=0)
        assert "max-message-size" in json.dumps(await caller.until("closed"))


async def test_a_drain_lets_the_turn_play_out(paced):
    async with serving(paced) as server, called(server) as caller:
        await caller.send("input_text.flush", text=TEXT)
        await caller.until("turn.playing")
        await server.app.drain()
        *_, done, error, _ = await caller.until("closed")
        await eventually(server, connections=0)
    assert done["audio_ms"] == 20 * len(caller.speech)
    assert error["error"]["name"] == "shutting_down"


class Microphone(MediaStreamTrack):
    """Plays the samples at 24 kHz, and then silence."""

    kind = "audio"

    def __init__(self, samples):
        super().__init__()
        self.samples, self.position = samples, 0

    async def recv(self):
        await asyncio.sleep(0.01)
        piece = self.samples[self.position :][:480]
        frame = av.AudioFrame.from_ndarray(np.pad(piece, (0, 480 - len(piece)))[None], "s16", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 24_000, self.position, Fraction(1, 24_000)
        self.position += 480
        return frame


@pytest.mark.slow
async def test_speech_in_the_microphone_is_announced_and_a_bang_is_not(server, mini_runtime):
    pytest.importorskip("onnxruntime", reason="needs the vad extra")
    async with VoxtralSession(mini_runtime) as session:
        voice = b"".join([chunk.data async for chunk in session.say("Wait, I have a question.", seed=1, live=False)])
    bang = np.random.default_rng(0).normal(0, 5_000, 3_000).astype(np.int16)
    microphone = Microphone(np.concatenate([np.pad(bang, (12_000, 21_000)), np.frombuffer(voice, np.int16)]))
    async with called(server, microphone=microphone) as caller:
        assert (await caller.receive())["type"] == "input_audio.speech_started"
        assert microphone.position > 36_000
        assert (await caller.receive())["type"] == "input_audio.speech_stopped"


async def test_without_the_extra_the_microphone_is_declined(paced, monkeypatch):
    def missing():
        raise UsageError("no extra")

    monkeypatch.setattr("voxtral_rt.server.webrtc.load_model", missing)
    async with serving(paced) as server, called(server, microphone=Microphone(np.zeros(0, np.int16))) as caller:
        assert caller.audio.currentDirection == "recvonly"
        assert (await caller.say("Hi."))[-1]["status"] == "completed"
