"""Long form, voice levels and prepared turns, on the scripted engine."""

import asyncio

import numpy as np
import pytest

from tests.session.virtual import Player, ScriptedRuntime, joined, now, read, virtual
from voxtral_rt import GenerationError, TextTooLongError, VoxtralError, VoxtralSession
from voxtral_rt.messages import Speak, Trimmed
from voxtral_rt.runtime import prepared
from voxtral_rt.runtime.assembly import Assembly

BOOK = "\n\n".join(f"This is paragraph {n}" + ", and it goes on" * (n * 7 % 5) + "." for n in range(30))
GREETING = "Welcome to the help desk. How can I help?"


async def speak(runtime, text, **options):
    async with VoxtralSession(runtime, **options) as session:
        return joined(await read(session.say(text)))


def decibels(data):
    return 10 * np.log10(np.mean((np.frombuffer(data, np.int16) / 32768) ** 2))


@virtual
async def test_parallel_long_form_equals_serial():
    audio, seconds = {}, {}
    for width in (1, 8):
        async with ScriptedRuntime(max_file_streams=width) as runtime:
            began = now()
            audio[width] = await speak(runtime, BOOK, live=False, seed=4)
            seconds[width] = now() - began
            assert runtime.engine.most_streams == width
            assert len({c.seed for _, c in runtime.engine.commands if isinstance(c, Speak)}) == 30
            await runtime.assert_idle()
    assert audio[1] == audio[8]
    assert seconds[8] < seconds[1] / 5


@virtual
async def test_a_file_job_waits_for_a_slow_reader_and_frees_all_when_dropped():
    async with ScriptedRuntime(max_file_streams=4) as runtime, VoxtralSession(runtime, live=False) as session:
        async for _ in session.say(BOOK):
            await asyncio.sleep(60)
            assert len(runtime.engine.spoken) <= 9
            break
        await runtime.assert_idle()


@virtual
async def test_a_failure_in_a_later_segment_fails_the_file():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, live=False) as session:
        speech = session.say(BOOK)
        await asyncio.sleep(0.1)
        runtime.engine.fail(max(runtime.engine.connection.streams))
        with pytest.raises(GenerationError):
            await read(speech)
        await runtime.assert_idle()


@virtual
async def test_a_raw_turn_uses_the_seed_itself_and_keeps_its_lead_in():
    async with ScriptedRuntime() as runtime:
        runtime.engine.quiet_frames = 5
        raw = await speak(runtime, "**as  is**, ok", raw=True, seed=77)
        assert [(runtime.engine.text(c), c.seed) for _, c in runtime.engine.commands if isinstance(c, Speak)] == [
            ("**as  is**, ok", 77)
        ]
        assert len(raw) == 14 * 3840 and not any(raw[: 5 * 3840])
        assert any((await speak(runtime, GREETING))[:3840])


@virtual
async def test_the_engine_is_told_of_each_trimmed_frame_of_a_live_turn():
    async with ScriptedRuntime() as runtime:
        runtime.engine.quiet_frames = 5
        for live in (True, False):
            await speak(runtime, "Hello there, you.", live=live)
        assert sum(isinstance(command, Trimmed) for _, command in runtime.engine.commands) == 5


@virtual
async def test_a_long_lead_in_does_not_use_up_the_credit():
    async with ScriptedRuntime() as runtime:
        runtime.engine.quiet_frames = 40
        assert await speak(runtime, BOOK[:300], speed=0.5)


@virtual
async def test_voices_get_one_level_that_is_measured_once():
    levels = {"casual_male": 0.5, "fr_female": 3.0}
    async with ScriptedRuntime(levels=levels) as runtime:
        quiet, loud = [decibels(await speak(runtime, "Hello there, you.", voice=voice)) for voice in levels]
        assert quiet == pytest.approx(loud, abs=0.7)
        assert runtime.engine.spoken == ["Hello there, you."] * 2


@virtual
async def test_measuring_late_gives_the_same_audio():
    audio = []
    for measure in (True, False):
        async with ScriptedRuntime(measure=measure, levels={"neutral_female": 0.5}) as runtime:
            audio += await asyncio.gather(*(speak(runtime, GREETING, seed=1) for _ in range(2)))
            assert len(runtime.engine.spoken) == 4 + (not measure)
    assert len(set(audio)) == 1


@virtual
async def test_a_prepared_turn_starts_at_once_in_any_session_without_the_engine():
    async with ScriptedRuntime() as runtime:
        async with VoxtralSession(runtime) as session:
            await session.prepare(GREETING)
        runtime.engine.link.on_lost()
        async with VoxtralSession(runtime, output=(output := Player())) as session:
            began, speech = now(), session.say(GREETING)
            await asyncio.sleep(1)
            assert output.heard[0][1] == began and output.queued < 2.1
            session.interrupt()
            assert speech.result.text_heard == "Welcome to the"
            assert (await session.say(GREETING, interruptible=False)).text_heard == GREETING


@virtual
async def test_preparing_changes_no_seeds_audio_and_serves_no_other_options():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, seed=1) as session:
        expected = await speak(runtime, GREETING, seed=1)
        await session.prepare(GREETING)
        runtime.engine.commands.clear()
        assert await speak(runtime, GREETING, seed=1) == expected
        assert runtime.engine.spoken == []
        for change in ({"seed": 2}, {"speed": 1.5}, {"format": "pcm_8000"}, {"lexicon": {"desk": "line"}}):
            runtime.engine.commands.clear()
            await speak(runtime, GREETING, **{"seed": 1} | change)
            assert runtime.engine.spoken


@virtual
async def test_the_least_recently_used_prepared_turn_goes_first(monkeypatch):
    monkeypatch.setattr(prepared, "MAX_PREPARED_BYTES", 150_000)  # two of these
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        for text in ("Filler text one.", "Filler text two.", "Filler text one.", "Filler text six."):
            await session.prepare(text)
        runtime.engine.commands.clear()
        for text in ("Filler text one.", "Filler text two.", "Filler text six."):
            await speak(runtime, text)
        assert runtime.engine.spoken == ["Filler text two."]
        with pytest.raises(TextTooLongError):
            await session.prepare("long " * 201)


@virtual
async def test_a_cancelled_prepare_frees_the_engine():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.prepare(GREETING), 0.1)
        await runtime.assert_idle()


@virtual
async def test_an_unexpected_error_stays_in_its_turn(monkeypatch):
    push = Assembly.push

    def push_or_break(self, frame):
        return 1 / 0 if "broken" in self.piece.segment.text else push(self, frame)

    async with ScriptedRuntime() as runtime:
        monkeypatch.setattr(Assembly, "push", push_or_break)
        turns = speak(runtime, "This is broken."), speak(runtime, GREETING)
        error, audio = await asyncio.gather(*turns, return_exceptions=True)
        assert isinstance(error, VoxtralError) and isinstance(error.__cause__, ZeroDivisionError)
        assert len(audio) > 100_000
        await runtime.assert_idle()
