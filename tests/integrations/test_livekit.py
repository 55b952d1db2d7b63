import asyncio
import itertools
import os
import signal

import pytest

pytest.importorskip("livekit.agents")

from livekit.agents import APIConnectionError, APIConnectOptions, APIStatusError, APITimeoutError, function_tool, llm
from livekit.agents.tts import FallbackAdapter
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.agents.voice.agent_session import SessionConnectOptions

from tests.integrations.livekit_agent import new_session, running
from tests.integrations.support import LONG, WRITTEN, assert_heard, rendered, tokens, until
from voxtral_rt import InvalidOptionError, OverloadedError, UnknownVoiceError, VoxtralSession
from voxtral_rt.integrations.livekit import VoxtralTTS

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_leaks")]


def connecting(**options):
    return {"conn_options": SessionConnectOptions(tts_conn_options=APIConnectOptions(**options))}


def same_audio(played, expected):
    """LiveKit may mark the end of a turn with 10 ms of silence."""
    return played.rstrip(b"\0") == expected.rstrip(b"\0")


async def collect(stream):
    async with stream:
        frames = [event.frame async for event in stream]
    words = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, [])]
    return b"".join(frame.data.tobytes() for frame in frames), words


def streamed(tts, text, **options):
    stream = tts.stream(**options)
    for token in tokens(text):
        stream.push_text(token)
    stream.end_input()
    return stream


async def test_a_streamed_reply_is_played_and_remembered(runtime):
    audio, _ = await rendered(runtime, "It has shipped.", speed=2)
    async with running(new_session(VoxtralTTS(runtime, speed=2))) as call:
        await call.reply("It has shipped.")
    assert same_audio(call.speaker.audio, audio) and call.history == ["It has shipped."] and not call.errors
    (metrics,) = call.metrics
    assert metrics.ttfb > 0 and metrics.characters_count == 15 and metrics.metadata.model_name == "mini"


async def test_barge_in(runtime):
    audio, _ = await rendered(runtime, "Yes?")
    async with running(new_session(VoxtralTTS(runtime))) as call:
        call.reply(LONG)
        await until(lambda: call.speaker.seconds > 1.5)
        await call.session.interrupt()
        seconds, before = call.speaker.seconds, len(call.speaker.audio)
        await call.reply("Yes?")
    assert same_audio(call.speaker.audio[before:], audio)
    await assert_heard(runtime, call.history[0], LONG, seconds)
    assert call.history[1:] == ["Yes?"] and not call.errors


async def test_the_engine_stays_near_the_listener_and_stops_with_the_session(paced):
    before = (await paced.stats()).frames
    async with running(new_session(VoxtralTTS(paced))) as call:
        call.reply(LONG, asyncio.Event())
        await until(lambda: call.speaker.seconds > 0.5)
    assert ((await paced.stats()).frames - before) * 0.08 < call.speaker.seconds + 6  # the whole text takes 30 s


@pytest.mark.slow
async def test_a_pause_in_the_text_is_no_timeout_and_is_not_counted_as_heard(paced):
    async with running(new_session(VoxtralTTS(paced), **connecting(timeout=1.5))) as call:
        call.reply("Let me see. ", resume := asyncio.Event(), LONG)
        await until(lambda: call.speaker.audio and not call.speaker.queued_seconds)
        await asyncio.sleep(2)
        resume.set()
        await until(lambda: call.speaker.seconds > 1.8)
        await call.session.interrupt()
    assert not call.errors
    await assert_heard(paced, call.history[0], "Let me see. " + LONG, call.speaker.seconds)


async def test_a_tool_call_holds_no_place_in_the_engine(runtime, paced):
    places = []

    @function_tool
    async def look_up():
        """Find the order."""
        await until(lambda: call.history)
        await asyncio.sleep(0.2)
        places.append((await paced.stats()).live_streams)
        call.session.llm.replies.append(["Found it."])
        return "shipped"

    async with running(new_session(VoxtralTTS(runtime, speed=2)), [look_up]) as call:
        await call.reply("Let me look", llm.FunctionToolCall(name="look_up", arguments="{}", call_id="1"))
        await until(lambda: len(call.history) == 2)
    assert call.history == ["Let me look", "Found it."] and places == [0] and not call.errors


@pytest.mark.parametrize("text", [*WRITTEN, LONG])
async def test_timed_words_join_to_the_text_as_written(runtime, text):
    expected, speech = await rendered(runtime, text, format="pcm_16000")
    audio, words = await collect(VoxtralTTS(runtime, sample_rate=16_000).synthesize(text))
    assert same_audio(audio, expected) and "".join(words) == text
    assert all(one.start_time <= one.end_time <= two.start_time for one, two in itertools.pairwise(words))
    assert words[-1].end_time == pytest.approx(speech.words[-1].end_seconds, abs=0.05)


@pytest.mark.parametrize("text", ["", " ", "🎉"])
async def test_nothing_to_say_is_no_failure(paced, text):
    for stream in (streamed(VoxtralTTS(paced), text), VoxtralTTS(paced).synthesize(text)):
        audio, _ = await collect(stream)
        assert not any(audio)


async def test_options(paced):
    for wrong in ({"speed": 9}, {"format": "mp3"}, {"sample_rate": 11_025}):
        with pytest.raises(InvalidOptionError):
            VoxtralTTS(paced, **wrong)
    tts = VoxtralTTS(paced)
    tts.update_options(speed=2)
    with pytest.raises(UnknownVoiceError):
        tts.update_options(speed=0.5, voice="nobody")
    assert same_audio((await collect(streamed(tts, "Hello.")))[0], (await rendered(paced, "Hello.", speed=2))[0])


async def test_closing_the_plugin_ends_its_streams(paced):
    async with VoxtralTTS(paced) as tts:
        await anext(streamed(tts, LONG))
    assert not (await paced.stats()).live_streams


async def test_overload_is_retried_then_reported(narrow):
    session = new_session(VoxtralTTS(narrow, speed=2), **connecting(max_retry=1))
    async with running(session) as call:
        async with VoxtralSession(narrow) as other:
            await other.say_stream().admitted()
            await call.reply("Not heard.")
        await call.reply("Hello.")
    assert [(error.error.status_code, error.recoverable) for error in call.errors] == [(429, True), (429, False)]
    assert isinstance(call.errors[0].error.__cause__, OverloadedError) and call.history == ["Hello."]


async def test_a_retry_speaks_the_whole_text_once(narrow):
    audio, _ = await rendered(narrow, "Hello there.")
    tts = VoxtralTTS(narrow)
    async with VoxtralSession(narrow) as other:
        await other.say_stream().admitted()
        tts.on("error", lambda _: other.interrupt())
        assert same_audio((await collect(streamed(tts, "Hello there.")))[0], audio)


async def test_livekits_fallback_takes_over(narrow, paced):
    audio, _ = await rendered(paced, "Hello.")
    async with VoxtralSession(narrow) as other:
        await other.say_stream().admitted()
        async with FallbackAdapter([VoxtralTTS(narrow), VoxtralTTS(paced)], max_retry_per_tts=0) as tts:
            assert same_audio((await collect(streamed(tts, "Hello.")))[0], audio)


async def test_bad_text_is_not_retried(runtime):
    with pytest.raises(APIStatusError) as caught:
        await collect(streamed(VoxtralTTS(runtime), "今天天气很好。"))
    assert (caught.value.status_code, caught.value.retryable) == (400, False)


@pytest.mark.slow
async def test_a_dead_engine_is_reported_and_the_history_holds_what_was_played(narrow):
    async with running(new_session(VoxtralTTS(narrow))) as call:
        reply = call.reply(LONG)
        await until(lambda: call.speaker.seconds > 0.3)
        os.kill(narrow.engine_pid, signal.SIGKILL)
        await reply
        seconds = call.speaker.seconds
        await narrow.wait_ready()
        await call.reply("Hi.")
    assert [(type(error.error), error.recoverable) for error in call.errors] == [(APIConnectionError, False)]
    await assert_heard(narrow, call.history[0], LONG, seconds)
    assert call.history[1:] == ["Hi."]


async def test_a_stuck_engine_times_out(narrow):
    os.kill(narrow.engine_pid, signal.SIGSTOP)
    try:
        with pytest.raises(APITimeoutError):
            await collect(streamed(VoxtralTTS(narrow), "Hi.", conn_options=APIConnectOptions(max_retry=0, timeout=0.1)))
    finally:
        os.kill(narrow.engine_pid, signal.SIGCONT)


async def test_a_prepared_greeting_needs_no_engine(narrow):
    async with VoxtralSession(narrow) as other:
        await other.prepare("Welcome.")
        await other.say_stream().admitted()
        audio, words = await collect(VoxtralTTS(narrow).synthesize("Welcome."))
    assert any(audio) and words == ["Welcome."]
