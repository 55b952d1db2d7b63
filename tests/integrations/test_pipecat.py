import asyncio
import os
import signal

import pytest

pytest.importorskip("pipecat")

from pipecat.frames import frames
from pipecat.metrics.metrics import TTFBMetricsData, TTSUsageMetricsData
from pipecat.services.tts_service import TextAggregationMode
from pipecat.transcriptions.language import Language
from pipecat.utils.errors import ErrorCategory

from tests.integrations.pipecat_bot import running
from tests.integrations.support import LONG, WRITTEN, assert_heard, rendered, until
from voxtral_rt import (
    EngineError,
    InvalidOptionError,
    InvalidTextError,
    OverloadedError,
    TextTooLongError,
    UnknownVoiceError,
    VoxtralSession,
)
from voxtral_rt.integrations.pipecat import VoxtralTTSService

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_leaks")]


def same_audio(played, expected):
    """The transport pads a turn to a whole packet."""
    return played.rstrip(b"\0") == expected.rstrip(b"\0")


async def test_a_streamed_reply_is_played_and_remembered(runtime):
    audio, speech = await rendered(runtime, "It has shipped.", speed=2)
    async with running(VoxtralTTSService(runtime, speed=2)) as bot:
        await bot.reply("It has shipped.")
    assert same_audio(bot.speaker.audio, audio) and bot.history == ["It has shipped."] and not bot.errors
    words = bot.played(frames.TTSTextFrame)
    assert [word.text for word in words] == ["It", "has", "shipped."]
    times = [(word.pts - words[0].pts) / 1e9 for word in words]
    assert times[0] < times[1] < times[2] == pytest.approx(speech.words[2].start_seconds, abs=0.4)
    assert len(bot.played(frames.TTSStartedFrame)) == len(bot.played(frames.TTSStoppedFrame)) == 1
    metrics = [data for frame in bot.played(frames.MetricsFrame) for data in frame.data]
    assert any(isinstance(data, TTFBMetricsData) and data.value > 0 for data in metrics)
    assert [data.value for data in metrics if isinstance(data, TTSUsageMetricsData)] == [15]


async def test_barge_in(runtime):
    audio, _ = await rendered(runtime, "Yes?")
    async with running(VoxtralTTSService(runtime)) as bot:
        await bot.reply(LONG)
        await bot.send(frames.TTSSpeakFrame("This is queued."))
        await until(lambda: bot.speaker.seconds > 1.5)
        await bot.interrupt()
        await until(lambda: bot.played(frames.BotStoppedSpeakingFrame))
        seconds, before = bot.speaker.seconds, len(bot.speaker.audio)
        await bot.reply("Yes?")
    assert same_audio(bot.speaker.audio[before:], audio)
    await assert_heard(runtime, bot.history[0], LONG, seconds)
    assert bot.history[1:] == ["Yes?"] and not bot.errors


async def test_the_engine_stays_near_the_listener_and_stops_with_the_pipeline(paced):
    before = (await paced.stats()).frames
    async with running(VoxtralTTSService(paced)) as bot:
        await bot.reply(LONG, end=False)
        await until(lambda: bot.speaker.seconds > 0.5)
        await bot.worker.cancel()
    assert ((await paced.stats()).frames - before) * 0.08 < bot.speaker.seconds + 6  # the whole text takes 30 s


@pytest.mark.slow
async def test_what_was_said_before_a_pause_survives_a_barge_in(paced):
    async with running(VoxtralTTSService(paced, speed=2, stop_frame_timeout_s=60)) as bot:
        await bot.reply("Let me check that. ", end=False)
        await until(lambda: len(bot.played(frames.TTSTextFrame)) == 4)
        await asyncio.sleep(1.5)
        await bot.reply(LONG, start=False)
        await until(lambda: len(bot.played(frames.TTSTextFrame)) > 4)
        await bot.interrupt()
    await assert_heard(paced, bot.history[0], "Let me check that. " + LONG, 2 * bot.speaker.seconds)
    check, we = bot.played(frames.TTSTextFrame)[3:5]
    assert we.pts - check.pts > 1.4e9


async def test_a_long_pause_for_a_tool_call_frees_the_engine_and_lets_a_filler_through(runtime, paced):
    async with running(VoxtralTTSService(runtime, speed=2, stop_frame_timeout_s=0.5)) as bot:
        await bot.reply("Let me look", end=False)
        await bot.send(frames.TTSSpeakFrame("Hold on.", append_to_context=False))
        await until(lambda: len(bot.played(frames.TTSStoppedFrame)) == 2)
        assert not (await paced.stats()).live_streams
        await bot.reply(" Found it.", start=False)
    assert " ".join(word.text for word in bot.played(frames.TTSTextFrame)) == "Let me look Hold on. Found it."
    assert bot.history == ["Let me look Found it."] and not bot.errors


@pytest.mark.slow
async def test_text_that_comes_while_the_paused_turn_still_plays(paced):
    text = "This first part takes a good while to say, so that it is still being made when the rest comes."
    async with running(VoxtralTTSService(paced, speed=2, stop_frame_timeout_s=0.3)) as bot:
        await bot.reply(text, end=False)
        await until(lambda: bot.speaker.seconds > 0.7)
        await bot.reply(" Done.", start=False)
    assert bot.history == [text + " Done."] and not bot.errors


async def test_a_notice_that_is_not_interruptible_is_played_and_remembered_whole(paced):
    audio, _ = await rendered(paced, "We record calls.", speed=2)
    notice = frames.TTSSpeakFrame("We record calls.")
    notice.interruptible = False
    async with running(VoxtralTTSService(paced, speed=2)) as bot:
        await bot.send(notice, frames.TTSSpeakFrame(LONG))
        await until(lambda: bot.speaker.audio)
        await bot.interrupt()
    assert same_audio(bot.speaker.audio, audio)
    assert [word.text for word in bot.played(frames.TTSTextFrame)] == ["We", "record", "calls."]
    assert " ".join(bot.history) == "We record calls."


async def test_the_rest_of_a_notice_does_not_join_the_next_reply(paced):
    notice = frames.TTSSpeakFrame("We record all of our calls for training.")
    notice.interruptible = False
    async with running(VoxtralTTSService(paced, speed=2)) as bot:
        await bot.send(notice)
        await until(lambda: bot.played(frames.TTSTextFrame))
        await bot.interrupt()
        await bot.reply("Yes?")
    *parts, reply = bot.history
    assert (" ".join(parts), reply) == (notice.text, "Yes?")


@pytest.mark.slow
@pytest.mark.parametrize("mode", TextAggregationMode)
@pytest.mark.parametrize("text", WRITTEN)
async def test_the_history_holds_the_text_as_written(paced, text, mode):
    async with running(VoxtralTTSService(paced, speed=2, text_aggregation_mode=mode)) as bot:
        await bot.reply(text)
    assert "".join(bot.history[0].split()) == "".join(text.split()) and not bot.errors  # the spacing is Pipecat's
    assert len({word.pts for word in bot.played(frames.TTSTextFrame)}) > 2


async def test_words_that_are_written_together_stay_together_in_the_history(paced):
    text = "Use A/B and/or go—now."
    async with running(VoxtralTTSService(paced, speed=2)) as bot:
        await bot.reply(text)
    assert bot.history == [text]


async def test_sentences_from_an_earlier_processor_stay_apart(paced):
    async with running(VoxtralTTSService(paced, speed=2)) as bot:
        sentences = [frames.AggregatedTextFrame(text, frames.TextType.SENTENCE) for text in ("Hi there", "Go on")]
        await bot.send(frames.LLMFullResponseStartFrame(), *sentences, frames.LLMFullResponseEndFrame())
    assert [word.text for word in bot.played(frames.TTSTextFrame)] == ["Hi", "there", "Go", "on"]


async def test_text_outside_a_reply_and_a_reply_that_the_end_cuts_short(paced):
    async with running(VoxtralTTSService(paced, speed=2, stop_frame_timeout_s=600)) as bot:
        await bot.send(frames.TextFrame("Hi there."))
        await bot.reply("Bye now", end=False)
    assert [word.text for word in bot.played(frames.TTSTextFrame)] == ["Hi", "there.", "Bye", "now"]


@pytest.mark.parametrize("rate", [8_000, 32_000])
async def test_the_pipelines_sample_rate(paced, rate):
    audio, _ = await rendered(paced, "Hello.", speed=2)
    async with running(VoxtralTTSService(paced, speed=2), rate) as bot:
        await bot.send(frames.TTSSpeakFrame("Hello."))
    assert len(bot.speaker.audio) / rate == pytest.approx(len(audio) / 24_000, abs=0.1)


async def test_settings(paced):
    with pytest.raises(UnknownVoiceError):
        VoxtralTTSService(paced, voice="nobody")
    with pytest.raises(InvalidOptionError):
        VoxtralTTSService(paced, settings=VoxtralTTSService.Settings(speed=9))
    audio, _ = await rendered(paced, "Hello.", speed=2)
    async with running(VoxtralTTSService(paced, language=Language.EN_GB)) as bot:
        for change in ({"speed": 2}, {"speed": 0.5, "voice": "nobody"}, {"model": "other"}, {"extra": {"pitch": 1}}):
            await bot.send(frames.TTSUpdateSettingsFrame(delta=VoxtralTTSService.Settings(**change)))
        await bot.send(frames.TTSSpeakFrame("Hello."))
    assert same_audio(bot.speaker.audio, audio)
    assert [type(error.exception) for error in bot.errors] == [UnknownVoiceError, *[InvalidOptionError] * 2]


def failures(bot):
    return [(type(error.exception), error.category) for error in bot.errors if error.exception]


async def test_overload_is_an_error_frame_and_the_service_lives_on(narrow):
    async with running(VoxtralTTSService(narrow, speed=2)) as bot:
        async with VoxtralSession(narrow) as other:
            await other.say_stream().admitted()
            for count in range(1, 5):
                await bot.reply("Not heard. ", end=False)
                await until(lambda count=count: len(failures(bot)) == count)
                await bot.reply("Nor this.", start=False)
            await until(lambda: len(bot.played(frames.LLMFullResponseEndFrame)) == 4)
        await bot.reply("Hello.")
    assert failures(bot) == [(OverloadedError, ErrorCategory.RATE_LIMIT)] * 4 and bot.history == ["Hello."]


async def test_bad_text_fails_its_turn_alone(paced):
    async with running(VoxtralTTSService(paced, speed=2)) as bot:
        await bot.send(*map(frames.TTSSpeakFrame, ["今天天气很好。", "a" * 100_001, "🎉", "Hello."]))
    assert {kind for kind, _ in failures(bot)} == {InvalidTextError, TextTooLongError}
    assert bot.history[-1] == "Hello." and set(bot.history) <= {"🎉", "Hello."}


@pytest.mark.slow
async def test_a_dead_engine_is_an_error_frame_and_the_history_holds_what_was_played(narrow):
    async with running(VoxtralTTSService(narrow)) as bot:
        await bot.reply(LONG)
        await until(lambda: bot.speaker.seconds > 0.3)
        os.kill(narrow.engine_pid, signal.SIGKILL)
        await until(lambda: bot.history and bot.played(frames.TTSStoppedFrame))
        seconds = bot.speaker.seconds
        await narrow.wait_ready()
        await bot.reply("Hi.")
    assert failures(bot) == [(EngineError, ErrorCategory.CONNECTIVITY)] and bot.history[1:] == ["Hi."]
    await assert_heard(narrow, bot.history[0], LONG, seconds)


@pytest.mark.slow
async def test_a_slow_engine_is_waited_for(narrow):
    async with running(VoxtralTTSService(narrow, speed=2, stop_frame_timeout_s=0.5)) as bot:
        os.kill(narrow.engine_pid, signal.SIGSTOP)
        try:
            await bot.reply("Hello.")
            await asyncio.sleep(1)
        finally:
            os.kill(narrow.engine_pid, signal.SIGCONT)
    assert bot.history == ["Hello."] and bot.speaker.audio and not bot.errors


async def test_a_prepared_greeting_needs_no_engine_and_silent_turns_can_give_the_service_up(narrow):
    tts = VoxtralTTSService(narrow, speed=2, max_consecutive_zero_audio_contexts=3)
    async with running(tts) as bot, VoxtralSession(narrow) as other:
        await other.prepare("Welcome.", speed=2)
        await other.say_stream().admitted()
        await bot.send(*map(frames.TTSSpeakFrame, ["Welcome.", "One.", "Two.", "Three."]))
        await until(lambda: not tts.is_usable)
    assert bot.history == ["Welcome."] and bot.speaker.audio
