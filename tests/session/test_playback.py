"""Pacing, barge-in and pausing, on a virtual clock."""

import asyncio
import gc
import weakref

import pytest

from tests.session.virtual import Player, ScriptedRuntime, joined, now, read, tokens, virtual
from voxtral_rt import (
    InvalidOptionError,
    VoxtralSession,
)

FIRST = "Thanks for calling us today."  # 2.24 s
TEXT = f"{FIRST} Your parcel left our depot this morning and will reach you by noon."
SHORT = "Goodbye now."


class AsyncPlayer(Player):
    async def write(self, chunk):
        await asyncio.sleep(0.001)
        super().write(chunk)

    async def clear(self):
        await asyncio.sleep(0.001)
        super().clear()


class WrappedPlayer(AsyncPlayer):
    """Its methods are plain, but return coroutines."""

    def write(self, chunk):
        return super().write(chunk)

    def clear(self):
        return super().clear()


class ResettingPlayer(Player):
    """Counts from zero again after `clear`."""

    def clear(self):
        super().clear()
        self.heard = []


async def play_until(speech, seconds):
    await speech.admitted()
    while speech.played_seconds == 0:
        await asyncio.sleep(0.01)
    await asyncio.sleep(seconds - speech.played_seconds)


@pytest.mark.parametrize("speed", [0.5, 1, 2])
@virtual
async def test_a_reader_is_unpaced_and_the_engine_stays_two_seconds_ahead(speed):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, speed=speed) as session:
        began, chunks = now(), aiter(session.say(TEXT * 3))
        first = await anext(chunks)
        assert now() - began < 0.05
        await asyncio.sleep(10)
        assert 1.7 <= runtime.engine.frames * 0.08 / speed <= 2.1 + first.seconds
        began, rest = now(), await read(chunks)
        assert sum(chunk.seconds for chunk in rest) == pytest.approx(len(TEXT) * 3 * 0.08 / speed, rel=0.1)
        assert now() - began < 3.5


@pytest.mark.parametrize("player", [Player, AsyncPlayer, WrappedPlayer])
@virtual
async def test_an_output_plays_without_gaps_and_holds_a_bounded_lead(player):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := player())) as session:
        runtime.engine.step_seconds, runtime.engine.quiet_frames = 0.04, 5
        speeches = [session.say(text) for text in (TEXT, SHORT, SHORT, TEXT)]
        while session.speaking:
            assert output.queued < 2.5
            assert runtime.engine.most_streams <= 1
            await asyncio.sleep(0.05)
        assert output.gaps == []
        assert [speech.result.status for speech in speeches] == ["completed"] * 4
        await runtime.assert_idle()


@pytest.mark.parametrize("with_output", [True, False])
@virtual
async def test_awaiting_returns_when_playback_ends(with_output):
    async with (
        ScriptedRuntime() as runtime,
        VoxtralSession(runtime, output=Player() if with_output else None) as session,
    ):
        began, speech = now(), session.say(TEXT)
        with pytest.raises(TimeoutError):  # which leaves the turn running
            await asyncio.wait_for(speech, 0.001)
        if not with_output:
            await read(speech)
        result = await speech
        assert (result.status, result.text_heard) == ("completed", TEXT)
        assert now() - began == pytest.approx(result.played_seconds, abs=0.04)


@virtual
async def test_queued_turns_do_not_run_together():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        audio = joined(await read(session.say(SHORT)))
        assert 0.1 < (len(audio) - len(audio.rstrip(b"\0"))) / 48000 < 0.2


@virtual
async def test_a_file_job_is_played_as_soon_as_it_is_taken():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, live=False) as session:
        await read(speech := session.say(TEXT))
        assert speech.result.status == "completed"


@pytest.mark.parametrize("player", [Player, AsyncPlayer, WrappedPlayer, ResettingPlayer])
@virtual
async def test_barge_in_stops_the_engine_and_nothing_of_the_turn_follows(player):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := player())) as session:
        for _ in range(2):
            speech = session.say(TEXT)
            await play_until(speech, 1.0)
            session.interrupt()
            frames = runtime.engine.frames
            assert speech.result.played_seconds == pytest.approx(1.0, abs=0.01)
            assert speech.result.text_heard == "Thanks for"
            await asyncio.sleep(0.005)
            written = len(output.written)
            await runtime.assert_idle()
            assert (output.queued, len(output.written), runtime.engine.frames) == (0, written, frames)


@virtual
async def test_barge_in_clears_the_output_after_synthesis_has_finished():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        speech = session.say(FIRST)
        await play_until(speech, 1.5)
        await runtime.assert_idle()
        session.interrupt()
        assert (speech.result.status, output.clears, output.queued) == ("interrupted", 1, 0)


@virtual
async def test_taken_is_not_heard():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        began, speech = now(), session.say(TEXT)
        await read(speech)
        await asyncio.sleep(began + 2.4 - now())
        session.interrupt()
        assert (await speech).text_heard == FIRST
        assert speech.text_heard_at(0) == ""
        assert speech.text_heard_at(1e9) == TEXT


@virtual
async def test_the_clock_stops_at_the_audio_taken():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        speech = session.say(TEXT)
        chunk = await anext(chunks := aiter(speech))
        await asyncio.sleep(5)
        session.interrupt()
        assert speech.result.played_seconds == chunk.seconds
        assert await read(chunks) == []


@virtual
async def test_the_callers_position_can_lie_in_the_next_turn():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        first, second = session.say(SHORT), session.say(FIRST)
        seconds = sum(chunk.seconds for chunk in await read(first))
        await read(second)
        with pytest.raises(InvalidOptionError, match="played_seconds"):
            session.interrupt(played_seconds=float("nan"))
        session.interrupt(played_seconds=seconds + 1)
        assert (first.result.text_heard, second.result.text_heard) == (SHORT, "Thanks for")


@pytest.mark.parametrize("pace", [0.6, 1, 1.8])
@virtual
async def test_text_heard_grows_word_by_word_however_wrong_the_estimate(pace):
    text = "**Good** morning, 🎉 that is $4.75 in all. " + TEXT
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player(), language="en") as session:
        runtime.engine.frames_per_byte = pace
        speech = session.say(text)
        while not speech.done:
            heard, playing = speech.text_heard, [s for s in speech.segments if s.start_seconds <= speech.played_seconds]
            assert text.startswith(heard) and text[len(heard) :][:1] in " *"
            if playing:
                assert playing[-1].start - 1 <= len(heard) <= playing[-1].end
            await asyncio.sleep(0.05)
        assert speech.text_heard == text


@virtual
async def test_a_late_interruption_is_harmless():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        result = await (speech := session.say(SHORT))
        following = session.say(SHORT)
        speech.interrupt(played_seconds=0.1)
        assert (await following).status == "completed"
        session.interrupt()
        assert (speech.result, output.clears) == (result, 0)


@virtual
async def test_a_notice_that_is_playing_is_never_cleared():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        notice, chat = session.say(FIRST, interruptible=False), session.say(TEXT)
        await play_until(notice, 2.0)
        session.interrupt()
        assert ((await notice).status, (await chat).status) == ("completed", "interrupted")
        assert (output.clears, output.gaps, output.seconds_of(chat)) == (0, [], 0)


@virtual
async def test_a_queued_notice_is_heard_whole_after_the_output_is_cleared():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        chat, notice = session.say(SHORT), session.say(FIRST, interruptible=False)
        await play_until(chat, 0.7)
        assert output.written[-1].turn == notice.id
        session.interrupt()
        result = await notice
        assert output.seconds_of(notice) == pytest.approx(result.played_seconds)
        assert result.played_seconds > 2.24
        assert [word.text for chunk in output.written if chunk.turn == 2 for word in chunk.words] == FIRST.split()


@virtual
async def test_one_queued_turn_can_be_withdrawn():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        first, second, third = (session.say(SHORT) for _ in range(3))
        await play_until(first, 0.5)
        second.interrupt()
        assert (await third).status == first.result.status == "completed"
        assert output.seconds_of(second) == 0


@pytest.mark.parametrize("player", [Player, AsyncPlayer, WrappedPlayer])
@virtual
async def test_a_false_alarm_pauses_at_once_and_loses_nothing(player):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := player())) as session:
        speech = session.say(TEXT)
        await play_until(speech, 1.0)
        session.pause()
        session.pause()
        await asyncio.sleep(30)
        assert output.played_seconds == pytest.approx(1.0, abs=0.01) == speech.played_seconds
        assert session.paused and runtime.engine.frames * 0.08 < 3.2
        session.resume()
        result = await speech
        assert result.text_heard == TEXT
        assert 0 <= output.seconds_of(speech) - result.played_seconds < 0.09  # one chunk is begun twice


@virtual
async def test_a_pause_holds_a_reader_and_its_clock():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        speech = session.say(TEXT)
        reader = asyncio.create_task(read(speech))
        await play_until(speech, 0.2)
        session.pause()
        await asyncio.sleep(30)
        assert not reader.done() and speech.played_seconds == pytest.approx(0.2)
        session.resume()
        assert sum(chunk.seconds for chunk in await reader) == pytest.approx((await speech).played_seconds)


@virtual
async def test_a_real_barge_in_after_a_pause_counts_from_the_pause_and_lifts_it():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        speech = session.say(TEXT)
        await play_until(speech, 1.0)
        session.pause()
        await asyncio.sleep(0.6)
        session.interrupt()
        assert speech.result.played_seconds == pytest.approx(1.0)
        assert (await session.say(SHORT)).status == "completed"


@virtual
async def test_an_output_may_call_the_session_from_write():
    class Rude(Player):
        def write(self, chunk):
            super().write(chunk)
            if len(self.written) == 3:
                session.interrupt()
                said.append(session.say(SHORT))

    said = []
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, "fr_female", "opus_24000", Rude()) as session:
        assert (await session.say(TEXT)).status == "interrupted"
        assert (await said[0]).status == "completed"
        assert [chunk.turn for chunk in session._playback.output.written[:5]] == [1, 1, 1, 2, 2]


@virtual
async def test_a_frame_costs_no_timer_and_commands_go_in_batches():
    async with ScriptedRuntime() as runtime:
        sessions = [VoxtralSession(runtime) for _ in range(50)]
        loop, batches = asyncio.get_running_loop(), runtime.engine.batches
        timers = loop.timers_set
        audio = await asyncio.gather(*(read(session.say(TEXT * 3, seed=1)) for session in sessions))
        assert len({joined(chunks) for chunks in audio}) == 1
        assert loop.timers_set - timers < runtime.engine.frames / 20
        assert runtime.engine.batches - batches < runtime.engine.frames / 50
        for session in sessions:
            await session.aclose()


@pytest.mark.parametrize("interrupted", [False, True])
@virtual
async def test_a_finished_turn_is_freed_without_the_garbage_collector(interrupted):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        gc.disable()
        try:
            await (speech := session.say(tokens(TEXT))).admitted()
            parts = [weakref.ref(part) for part in (speech._turn, speech._turn.rendering)]
            if interrupted:
                session.interrupt()
            await speech
            del speech
            await asyncio.sleep(1)
            assert [part() for part in parts] == [None, None]
        finally:
            gc.enable()
