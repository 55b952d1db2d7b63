"""What every runtime must give, on a real engine with the fixture checkpoint. Nothing here depends on speed."""

import asyncio
import io
import json

import av
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.conftest import FIXTURE
from tests.session.virtual import joined, read, tokens
from voxtral_rt import (
    InvalidOptionError,
    InvalidTextError,
    TextSourceError,
    TextTooLongError,
    UnknownVoiceError,
    UsageError,
    VoxtralSession,
)

pytestmark = pytest.mark.anyio
TEXT = "Thanks for calling. How can I help?"
LONG = "Thanks for calling us today. " * 40


class Manual:
    """An output that has played what the test says it has, or else all that it was given."""

    def __init__(self, position=None):
        self.chunks, self.clears, self.position = [], 0, position
        self.grew = asyncio.Event()

    def write(self, chunk):
        self.chunks.append(chunk)
        self.grew.set()

    def clear(self):
        self.clears += 1

    @property
    def written(self):
        return sum(chunk.seconds for chunk in self.chunks)

    @property
    def played_seconds(self):
        return self.written if self.position is None else self.position

    async def wait_for(self, seconds):
        while self.written < seconds:
            self.grew.clear()
            await self.grew.wait()


def pcm(chunks):
    return np.frombuffer(joined(chunks), np.int16).astype(int)


def assert_same(first, second):
    """Rounding differs with the batch's size."""
    assert len(pcm(first)) == len(pcm(second)) > 0
    assert np.abs(pcm(first) - pcm(second)).max() <= 2


@pytest.mark.parametrize("live", [True, False])
async def test_raw_turn_gives_the_golden_waveform(runtime, live):
    case = json.loads((FIXTURE / "cases.json").read_text())[3]
    golden = load_file(FIXTURE / "golden.safetensors")["case3.waveform"].ravel()
    async with VoxtralSession(runtime, case["voice"]) as session:
        chunks = await read(session.say(case["text"], raw=True, noise_scale=0, cfg=case["cfg"], live=live))
    assert np.abs(pcm(chunks) - np.clip(golden * 32768, -32768, 32767)).max() <= 1


async def test_turns_play_in_order_and_complete(runtime):
    output = Manual()
    async with VoxtralSession(runtime, output=output, seed=1) as session:
        speeches = [session.say(text) for text in (TEXT, "One moment, please.", "Goodbye now.")]
        results = [await speech for speech in reversed(speeches)][::-1]
    assert [result.text_heard for result in results] == [TEXT, "One moment, please.", "Goodbye now."]
    assert {result.status for result in results} <= {"completed", "truncated"}
    assert sum(result.played_seconds for result in results) == pytest.approx(output.written)
    order = [chunk.turn for chunk in output.chunks]
    assert order == sorted(order) and set(order) == {1, 2, 3}


async def test_a_seed_repeats_and_no_seed_varies(runtime):
    async with VoxtralSession(runtime, live=False) as session:
        first, again, other, *unseeded = [await read(session.say(TEXT, seed=s)) for s in (5, 5, 6, None, None)]
    assert_same(first, again)
    assert joined(first) != joined(other)
    assert joined(unseeded[0]) != joined(unseeded[1])


async def test_tokens_sound_like_the_whole_text(runtime):
    async with VoxtralSession(runtime, seed=3, live=False) as session:
        whole = await read(session.say(TEXT))
        assert_same(whole, await read(session.say(tokens(*TEXT, None, ""))))
        pushed = session.say_stream()
        pushed.write(TEXT[:9])
        pushed.write(TEXT[9:])
        pushed.end()
        assert_same(whole, await read(pushed))


async def test_flush_speaks_and_keeps_the_turn_open(runtime):
    output = Manual()
    async with VoxtralSession(runtime, output=output, seed=1) as session:
        speech = session.say_stream()
        speech.write("Let me look that up")
        speech.flush()
        await output.wait_for(0.05)
        assert not speech.done
        speech.write(" and here it is.")
        speech.end()
        assert (await speech).text_heard == "Let me look that up and here it is."
        assert len(speech.segments) == 2


async def test_chunks_tile_the_turn_and_carry_each_word_once(runtime):
    text = "**Hello** there, 🎉 it costs $4.75 today. Thanks for calling."
    async with VoxtralSession(runtime, seed=2, language="en") as session:
        speech = session.say(text)
        chunks = await read(speech)
    assert [chunk.offset for chunk in chunks] == np.cumsum([0] + [chunk.samples for chunk in chunks[:-1]]).tolist()
    assert [word.start for chunk in chunks for word in chunk.words] == [word.start for word in speech.words]
    assert all(word.text == text[word.start : word.end] and word.estimated for word in speech.words)
    assert "$4.75" in [word.text for word in speech.words]
    times = [time for word in speech.words for time in (word.start_seconds, word.end_seconds)]
    assert times == sorted(times)
    assert speech.segments[-1].end_seconds == pytest.approx(sum(chunk.seconds for chunk in chunks))


@pytest.mark.parametrize(("format", "rate", "width"), [("pcm_16000", 16000, 2), ("mulaw_8000", 8000, 1)])
async def test_bare_formats_have_the_stated_rate(runtime, format, rate, width):
    async with VoxtralSession(runtime, format=format, seed=1) as session:
        chunks = await read(session.say(TEXT))
        reference = await read(session.say(TEXT, format="pcm_24000"))
    assert all(len(chunk.data) == width * chunk.samples and chunk.sample_rate == rate for chunk in chunks)
    assert len(joined(chunks)) / width / rate == pytest.approx(len(pcm(reference)) / 24000, abs=0.001)


async def test_opus_is_one_packet_a_chunk(runtime):
    async with VoxtralSession(runtime, format="opus_24000", seed=1) as session:
        chunks = await read(session.say(TEXT))
    decoder = av.CodecContext.create("libopus", "r")
    assert {chunk.seconds for chunk in chunks} == {0.02}
    assert {decoder.decode(av.Packet(chunk.data))[0].samples for chunk in chunks} == {960}


@pytest.mark.parametrize("format", ["wav", "mp3", "ogg"])
async def test_a_container_is_one_stream_over_all_segments(runtime, format):
    async with VoxtralSession(runtime, format=format, seed=1) as session:
        speech = session.say(TEXT)
        data = joined(await read(speech))
    with av.open(io.BytesIO(data)) as container:
        seconds = sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))
    assert len(speech.segments) == 2
    assert seconds == pytest.approx(speech.segments[-1].end_seconds, abs=0.1)


async def test_barge_in_clears_the_output_and_tells_what_was_heard(runtime):
    output = Manual(position=0.0)
    async with VoxtralSession(runtime, output=output, seed=1) as session:
        speech, queued = session.say(LONG), session.say(TEXT)
        await output.wait_for(1.5)
        output.position = 1.0
        session.interrupt()
        session.interrupt()
        cut, output.position = len(output.chunks), None
        result = await speech
        assert (result.status, result.played_seconds, output.clears) == ("interrupted", 1.0, 1)
        assert LONG.startswith(result.text_heard) and len(result.text_heard) < 60
        assert ((await queued).status, (await queued).text_heard) == ("interrupted", "")
        after = session.say(TEXT)
        assert (await after).text_heard == TEXT
        assert {chunk.turn for chunk in output.chunks[cut:]} == {after.id}


async def test_the_callers_position_overrides_the_clock(runtime):
    async with VoxtralSession(runtime, seed=1) as session:
        speech = session.say(LONG)
        async for _ in speech:
            if len(speech.segments) == 2 and _.start_seconds > speech.segments[0].end_seconds:
                session.interrupt(played_seconds=speech.segments[0].end_seconds)
        assert (await speech).text_heard == "Thanks for calling us today."


async def test_a_notice_outlives_an_interruption(runtime):
    output = Manual()
    async with VoxtralSession(runtime, output=output, seed=1) as session:
        notice, chat = session.say(TEXT, interruptible=False), session.say(LONG)
        session.interrupt()
        assert (await notice).text_heard == TEXT
        assert (await chat).status == "interrupted"


async def test_leaving_the_loop_ends_the_turn_and_the_next_is_spoken(runtime):
    async with VoxtralSession(runtime, seed=1) as session:
        speech, following = session.say(LONG), session.say(TEXT)
        async for _ in speech:
            break
        assert (await speech).status == "interrupted"
        assert {chunk.turn for chunk in await read(following)} == {following.id}


async def test_a_prepared_turn_sounds_as_it_did(runtime):
    async with VoxtralSession(runtime, format="alaw_8000") as session:
        await session.prepare("Welcome to the help desk.")
        first, second = [await read(session.say("Welcome to the help desk.")) for _ in range(2)]
    assert joined(first) == joined(second) != b""


@pytest.mark.parametrize("text", ["", " \n", "???", "🎉🎉"])
async def test_nothing_to_say_is_a_completed_silent_turn(runtime, text):
    async with VoxtralSession(runtime) as session:
        speech = session.say(text)
        assert await read(speech) == []
        assert ((await speech).status, (await speech).played_seconds) == ("completed", 0)


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        ("今天天气很好。", {}, InvalidTextError),
        ("", {"raw": True}, InvalidTextError),
        ("word " * 5000, {"raw": True}, TextTooLongError),
    ],
    ids=["script", "empty", "context"],
)
async def test_bad_text_fails_its_turn_alone(runtime, text, options, error):
    output = Manual()
    async with VoxtralSession(runtime, output=output, seed=1) as session:
        before, bad, after = session.say(TEXT), session.say(text, **options), session.say(TEXT)
        with pytest.raises(error):
            await bad
        assert (await before).text_heard == (await after).text_heard == TEXT


async def test_a_failing_source_fails_the_turn(runtime):
    async def source():
        yield "Hello there. "
        raise ConnectionError("the LLM hung up")

    async with VoxtralSession(runtime) as session:
        with pytest.raises(TextSourceError, match="the LLM hung up") as caught:
            await read(session.say(source()))
    assert isinstance(caught.value.__cause__, ConnectionError)


@pytest.mark.parametrize(
    ("name", "value"),
    [("speed", float("nan")), ("format", "pcm_1"), ("language", "zh"), ("seed", -1), ("pitch", 2)],
)
async def test_bad_options_are_refused_by_name(runtime, name, value):
    async with VoxtralSession(runtime) as session:
        with pytest.raises(InvalidOptionError, match=name):
            session.say(TEXT, **{name: value})
        assert not session.speaking


async def test_an_unknown_voice_lists_the_known(runtime):
    with pytest.raises(UnknownVoiceError, match="casual_male, fr_female, neutral_female"):
        VoxtralSession(runtime, voice="nobody")


async def test_closing_interrupts_and_refuses_more(runtime):
    async with VoxtralSession(runtime, output=Manual(position=0.0)) as session:
        speech = session.say(LONG, interruptible=False)
        await speech.admitted()
    assert (await speech).status == "interrupted"
    with pytest.raises(UsageError, match="closed"):
        session.say(TEXT)


async def test_sessions_side_by_side_sound_as_they_do_alone(runtime):
    async def speak(seed):
        async with VoxtralSession(runtime, seed=seed) as session:
            return await read(session.say(TEXT))

    for seed, together in enumerate(await asyncio.gather(*map(speak, range(3)))):
        assert_same(together, await speak(seed))
