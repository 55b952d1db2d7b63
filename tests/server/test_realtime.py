"""The realtime protocol, over a real socket."""

import asyncio
import ctypes.util
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.conftest import FIXTURE, MINI
from tests.server.client import ENDLESS, LONG, TEXT, audio, decoded_seconds, error_name, eventually, opened
from tests.server.serving import serving
from voxtral_rt.audio.formats import FORMATS

pytestmark = pytest.mark.anyio


async def test_golden_case_3_arrives_within_one_step(local_runtime):
    case = json.loads((FIXTURE / "cases.json").read_text())[3]
    golden = load_file(FIXTURE / "golden.safetensors")["case3.waveform"].ravel()
    settings = {"voice": case["voice"], "raw": True, "noise_scale": 0, "cfg": case["cfg"], "format": "pcm_24000"}
    async with serving(local_runtime) as server, opened(server, **settings) as socket:
        events = await socket.say(case["text"])
        assert socket.greeting["session"]["model"] == "model"  # not the folder's path
    samples = np.frombuffer(audio(events), np.int16)
    assert len(samples) == len(golden)
    assert np.abs(samples - np.clip(golden * 32768, -32768, 32767)).max() <= 1
    assert events[-1]["usage"]["completion_tokens"] == case["frames"]


async def test_the_greeting_announces_settings_and_limits(server):
    async with opened(server) as socket:
        greeting = socket.greeting
    assert (greeting["type"], greeting["formats"]) == ("session.created", list(FORMATS))
    assert greeting["voices"] == list(MINI.voices)
    assert greeting["session"].items() >= {"format": "float32_24000", "response_format": "pcm"}.items()
    assert greeting["limits"].items() >= {"max_text_chars": 100_000, "max_queued_turns": 64, "lead_ms": 2000}.items()


async def test_updates_add_up_and_null_restores_a_default(server):
    async with opened(server, format="mulaw_8000", cfg=2) as socket:
        assert (await socket.update(speed=1.5)).items() >= {"sample_rate": 8000, "expressiveness": 2}.items()
        session = await socket.update(response_format="opus", expressiveness=3, speed=None, voice="alloy")
    assert session.items() >= {"format": "ogg", "cfg": 3, "speed": 1, "voice": MINI.default_voice}.items()


@pytest.mark.parametrize("format", FORMATS)
async def test_every_format_is_the_same_in_json_and_binary(server, format):
    async with opened(server, format=format) as socket:
        plain = await socket.say(TEXT)
        await socket.update(binary=True)
        *frames, done = await socket.say(TEXT, turn_id="b")
    assert {(frame["type"], frame["turn_id"]) for frame in frames} == {("binary", "b")}
    assert audio(frames) == audio(plain) != b""
    ends = np.cumsum([frame["samples"] for frame in frames])
    assert [frame["offset"] for frame in frames] == [0, *ends[:-1]]
    assert done["audio_ms"] == pytest.approx(1000 * ends[-1] / FORMATS[format].sample_rate)
    if FORMATS[format].container:
        assert decoded_seconds(audio(frames)) == pytest.approx(done["audio_ms"] / 1000, abs=0.1)
    elif width := {"pcm": 2, "float32": 4, "mulaw": 1, "alaw": 1}.get(FORMATS[format].codec):
        assert all(len(frame["data"]) == width * frame["samples"] for frame in frames)


@pytest.mark.skipif(not ctypes.util.find_library("opus"), reason="libopus is not installed")
async def test_an_independent_decoder_reads_the_opus_packets(server):
    import opuslib

    async with opened(server, format="pcm_24000") as socket:
        reference = np.frombuffer(audio(await socket.say(TEXT)), np.int16)
        await socket.update(format="opus_24000")
        packets = [event["data"] for event in (await socket.say(TEXT))[:-1]]
    decoder = opuslib.Decoder(24000, 1)
    blocks = [np.frombuffer(decoder.decode(packet, 480), np.int16) for packet in packets]
    assert {len(block) for block in blocks} == {480}
    assert np.corrcoef(np.concatenate(blocks)[156 : 156 + len(reference)], reference)[0, 1] > 0.98


async def test_turns_keep_their_order_and_each_ends_once(server):
    async with opened(server) as socket:
        await socket.send("input_text.append", turn_id="a", text="Thanks for ca")
        await socket.send("input_text.flush", turn_id="b", text=TEXT)
        await socket.send("input_text.flush", turn_id="silent", text="🎉")
        await socket.send("input_text.flush", turn_id="empty")
        await socket.send("input_text.append", turn_id="a", text="lling.")
        await socket.send("input_text.end")
        events, code = await socket.rest()
    order = [event["turn_id"] for event in events]
    assert order == sorted(order, key=["a", "b", "silent", "empty"].index)
    done = {event["turn_id"]: event["audio_ms"] for event in events if event["type"] != "speech.audio.delta"}
    assert done["a"] == done["b"] > done["silent"] == done["empty"] == 0
    assert code == 1000


async def test_commit_speaks_and_keeps_the_turn_open(server):
    async with opened(server, timings=True) as socket:
        await socket.send("input_text.append", text="Let me look that up")
        await socket.send("input_text.commit")
        events = await socket.until("speech.audio.delta")
        events += await socket.say(" and here it is.")
    assert len({event["turn_id"] for event in events}) == 1
    assert {event["segment"]["index"] for event in events if "segment" in event} == {0, 1}


async def test_timings_come_before_their_audio_in_the_callers_words(server):
    text = "🎉 Pay **$5** now. Then call us back, please."
    async with opened(server, timings=True) as socket:
        events = await socket.say(text)
    assert events[0]["type"] == "speech.timings"
    segments = {event["segment"]["index"]: event["segment"] for event in events if "segment" in event}
    words = [word for segment in segments.values() for word in segment["words"]]
    assert all(text[word["start"] : word["end"]] == word["text"] and word["estimated"] for word in words)
    assert any("$5" in word["text"] for word in words) and "five dollars" in segments[0]["spoken"]
    assert all(segment["final"] for segment in segments.values())
    assert segments[max(segments)]["end_ms"] == pytest.approx(events[-1]["audio_ms"])


async def test_a_cancel_tells_what_was_heard_and_no_audio_follows(server):
    async with opened(server, timings=True) as socket:
        await socket.send("input_text.flush", turn_id="a", text=ENDLESS)
        while not (segment := (await socket.until("speech.timings"))[-1]["segment"])["index"]:
            pass
        while (await socket.until("speech.audio.delta"))[-1]["offset"] < 24 * segment["start_ms"]:
            pass
        await socket.send("turn.cancel", turn_id="a", played_ms=segment["start_ms"])
        await socket.send("input_text.flush", turn_id="b", text=TEXT)
        answer = (await socket.turn())[-1]
        assert {event["turn_id"] for event in await socket.turn()} == {"b"}
        await eventually(server, live_streams=0)
    assert (answer["type"], answer["final"]) == ("turn.cancelled", True)
    assert answer["text_heard"] == "Thanks for calling us today."
    assert answer["text_heard"] + answer["text_remaining"] == ENDLESS


async def test_a_late_or_repeated_cancel_still_gives_the_text_heard(server):
    async with opened(server) as socket:
        await socket.send("turn.cancel")
        assert (await socket.receive()).items() >= {"type": "turn.cancelled", "turn_id": None}.items()
        length = (await socket.say(TEXT, turn_id="a"))[-1]["audio_ms"]
        for played, heard in [(0.6 * length, "Thanks for"), (0.6 * length, "Thanks for"), (1e9, TEXT)]:
            await socket.send("turn.cancel", turn_id="a", played_ms=played)
            answer = await socket.receive()
            assert (answer["final"], answer["text_heard"]) == (False, heard)
        assert answer["played_ms"] == length


async def test_a_cancel_without_an_id_spares_only_a_notice(server):
    async with opened(server, paced=True) as socket:
        await socket.send("turn.start", turn_id="notice", session={"interruptible": False})
        await socket.send("input_text.flush", text=LONG)
        for turn_id in ("a", "b"):
            await socket.send("input_text.append", turn_id=turn_id, text=LONG)
        await socket.send("turn.cancel", turn_id="notice")
        assert error_name(await socket.turn()) == "not_interruptible"
        await socket.send("turn.cancel", played_ms=100)
        await socket.send("input_text.flush", turn_id="a", text="This was on its way.")
        await socket.send("turn.played", turn_id="notice", played_ms=1e6)
        ends = [(await socket.turn())[-1] for _ in range(3)]
        assert await socket.settle() == []
    assert [(end["turn_id"], end.get("text_heard")) for end in ends] == [("a", ""), ("b", ""), ("notice", None)]


async def test_a_paced_turn_stays_within_the_lead(server):
    async with opened(server, paced=True, format="pcm_8000") as socket:
        await socket.send("input_text.flush", turn_id="a", text=LONG)
        for played in (0, 3):
            await socket.send("turn.played", turn_id="a", played_ms=1000 * played)
            while (event := await socket.receive())["offset"] + event["samples"] < 8000 * (played + 2):
                pass
            await asyncio.sleep(0.1)
            assert await socket.settle() == []


async def test_a_client_may_read_many_turns_faster_than_they_play(server):
    async with opened(server, format="mulaw_8000") as socket:
        for number in range(80):
            await socket.send("turn.start", turn_id=str(number), text="Hello.", end=True)
            started, *_, done = await socket.turn()
            assert (started["type"], started["sample_rate"], done["status"]) == ("turn.started", 8000, "completed")


async def test_text_for_a_forgotten_turn_starts_no_new_one(server):
    async with opened(server) as socket:
        for number in range(20):
            await socket.send("input_text.append", turn_id=str(number), text="Hel")
        await socket.send("turn.cancel")
        assert len(await socket.settle()) == 20
        await socket.say(TEXT)
        await socket.send("input_text.flush", turn_id="0", text="lo.")
        await socket.send("input_text.end")
        assert await socket.rest() == ([], 1000)


async def test_the_queue_of_turns_is_bounded(server):
    async with opened(server) as socket:
        for number in range(65):
            await socket.send("input_text.append", turn_id=str(number), text="Hel")
        (refusal,) = await socket.settle()
    assert (refusal["turn_id"], refusal["final"], refusal["error"]["name"]) == ("64", True, "too_many_turns")


@pytest.mark.parametrize(
    "message",
    [
        "{not json",
        "[]",
        '{"type": "input_text.append", "text": ' + "[" * 50_000,
        '{"type": "dance"}',
        '{"type": "input_text.append", "text": 5}',
        '{"type": "input_text.append", "text": "\\ud83c"}',
        '{"type": "input_text.append", "text": "x", "pitch": 2}',
        '{"type": "input_text.append", "text": "x", "turn_id": "two words"}',
        '{"type": "turn.cancel", "played_ms": -1}',
        b"\x00\x01",
    ],
    ids=lambda message: repr(message[:70]),
)
async def test_a_bad_message_fails_only_the_turn_that_takes_text(server, message):
    async with opened(server) as socket:
        await socket.connection.send(message)
        (alone,) = await socket.settle()
        await socket.send("input_text.append", text="Do not ")
        await socket.connection.send(message)
        await socket.send("input_text.flush", text="send the money.")
        (failure,) = await socket.settle()
        assert (await socket.say(TEXT))[-1]["status"] == "completed"
    assert (alone["error"]["name"], alone["turn_id"], alone["final"]) == ("invalid_message", None, False)
    assert (failure["error"]["name"], failure["error"]["code"], failure["final"]) == ("invalid_message", 400, True)


async def test_messages_out_of_order_change_nothing(server):
    async with opened(server) as socket:
        await socket.say(TEXT, turn_id="a")
        await socket.send("input_text.append", turn_id="a", text="More.")
        await socket.send("turn.start", turn_id="a")
        await socket.send("turn.cancel", turn_id="nobody")
        await socket.send("turn.played", turn_id="a", played_ms=5)
        answers = await socket.settle()
    assert [(answer["error"]["name"], answer["final"]) for answer in answers] == [("out_of_order", False)] * 3


@pytest.mark.parametrize(
    ("session", "name", "word"),
    [
        ({"voice": "nobody"}, "unknown_voice", ", ".join(MINI.voices)),
        ({"speed": "fast"}, "invalid_option", "speed"),
        ({"binary": 1}, "invalid_option", "binary"),
        ({"response_format": ["pcm"]}, "invalid_option", "response_format"),
        ({"response_format": "pcm", "format": "pcm_8000"}, "invalid_option", "response_format"),
        ({"ref_audio": "clip.wav"}, "invalid_option", "ref_audio"),
        ({"lexicon": {"a": "b" * 60_000}}, "invalid_option", "lexicon"),
        ({"self": 1}, "invalid_option", "self"),
        (5, "invalid_message", "session"),
    ],
)
async def test_refused_settings_fail_their_turn_or_close_the_connection(server, session, name, word):
    async with opened(server) as socket:
        await socket.send("turn.start", turn_id="a", session=session)
        await socket.send("input_text.flush", turn_id="a", text=TEXT)
        (failure,) = await socket.settle()
        assert (failure["turn_id"], failure["final"], failure["error"]["name"]) == ("a", True, name)
        await socket.send("session.update", session=session)
        (error,), code = await socket.rest()
    assert (error["error"]["name"], code) == (name, 1008)
    assert word in error["error"]["message"]


@pytest.mark.parametrize("fields", [{"session": {"voice": "nobody"}}, {"voice": "misplaced"}, {"text": "今天。 So "}])
async def test_unnamed_text_for_a_failed_start_is_not_spoken_as_a_new_turn(server, fields):
    async with opened(server) as socket:
        await socket.send("turn.start", turn_id="a", **fields)
        await socket.send("input_text.commit")
        failure = (await socket.turn())[-1]
        await socket.send("input_text.append", text="Send the money.")
        await socket.send("input_text.flush")
        (dropped,) = await socket.settle()
        assert (dropped["turn_id"], dropped["final"], dropped["error"]["name"]) == ("a", False, "out_of_order")
        await socket.send("turn.start", turn_id="b", end=True, **fields)
        second = await socket.turn()
        assert audio(await socket.say(TEXT)) == audio(await socket.say(TEXT)) != b""
    assert [(event["type"], event["turn_id"]) for event in (failure, second[-1])] == [("error", "a"), ("error", "b")]


async def test_text_that_cannot_be_said_fails_its_turn(server):
    async with opened(server) as socket:
        assert error_name(await socket.say("今天天气很好。")) == "invalid_text"
        assert error_name(await socket.say("a " * 50_001)) == "text_too_long"
        assert (await socket.say(TEXT))[-1]["status"] == "completed"


async def test_a_message_past_the_limit_closes_the_connection(server):
    async with opened(server) as socket:
        await socket.send("input_text.append", text="a" * 2**20)
        assert (await socket.rest())[1] in (1009, None)  # None: the reset overtook the close frame
