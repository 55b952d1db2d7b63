"""Misuse, limits and failures, on a virtual clock."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.session.test_playback import FIRST, SHORT, TEXT, play_until
from tests.session.virtual import Player, ScriptedRuntime, now, read, tokens, virtual
from voxtral_rt import (
    EngineError,
    GenerationError,
    InvalidOptionError,
    InvalidTextError,
    OutputError,
    OverloadedError,
    TextTooLongError,
    TooManyTurnsError,
    UsageError,
    VoxtralSession,
)
from voxtral_rt.options import MAX_QUEUED_TURNS, MAX_TURN_CHARS


@virtual
async def test_a_wait_that_could_never_end_raises_and_loses_nothing():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        first, second = session.say(TEXT), session.say(SHORT)
        for wait in (first, second, second.admitted()):
            with pytest.raises(UsageError, match="nothing reads turn 1"):
                await wait
        with pytest.raises(UsageError, match="nothing reads turn 1"):
            await read(session.say(SHORT))
        assert (await read(first))[0].offset == 0


@virtual
async def test_a_turn_can_be_awaited_before_its_reader_has_started():
    async def read_both():
        await asyncio.sleep(0.2)
        await read(first)
        await first
        await read(second)

    async with ScriptedRuntime() as runtime, VoxtralSession(runtime) as session:
        first, second = session.say(TEXT), session.say(SHORT)
        reader = asyncio.create_task(read_both())
        assert (await second).status == "completed"
        await reader


@virtual
async def test_audio_has_one_taker():
    async with ScriptedRuntime() as runtime:
        async with VoxtralSession(runtime, output=Player()) as session:
            with pytest.raises(UsageError, match="has an output"):
                await read(session.say(SHORT))
        async with VoxtralSession(runtime) as session:
            await read(speech := session.say(SHORT))
            with pytest.raises(UsageError, match="only once"):
                await read(speech)
        with pytest.raises(InvalidOptionError, match="output"):
            VoxtralSession(runtime, output=[])


@pytest.mark.parametrize("asynchronous", [False, True])
@virtual
async def test_a_broken_output_fails_its_session_alone(asynchronous):
    def hang_up(chunk):
        raise ConnectionResetError

    async def hang_up_later(chunk):
        hang_up(chunk)

    broken = Player()
    broken.write = hang_up_later if asynchronous else hang_up
    async with (
        ScriptedRuntime() as runtime,
        VoxtralSession(runtime, output=broken) as session,
        VoxtralSession(runtime, output=Player()) as other,
    ):
        speeches, unaffected = [session.say(TEXT), session.say(TEXT)], other.say(TEXT)
        for speech in speeches:
            with pytest.raises(OutputError, match="ConnectionResetError"):
                await speech
        assert (await unaffected).status == "completed"


@virtual
async def test_a_stuck_output_does_not_hold_up_closing():
    class Stuck(Player):
        async def write(self, chunk):
            await asyncio.Event().wait()

    async with ScriptedRuntime() as runtime:
        async with VoxtralSession(runtime, output=Stuck()) as session:
            session.say(TEXT)
            await asyncio.sleep(5)
        await runtime.assert_idle()


@virtual
async def test_overload_refuses_new_turns_but_never_one_that_has_begun():
    async with ScriptedRuntime(max_streams=1) as runtime:
        async with VoxtralSession(runtime, output=Player()) as first, VoxtralSession(runtime) as second:
            speech = first.say(tokens(f"{FIRST} ", 10, SHORT))
            await asyncio.sleep(5)
            began, refused = now(), second.say_stream()
            with pytest.raises(OverloadedError):
                await refused.admitted()
            assert now() - began < 0.05 and refused.segments == ()
            refused.write("dropped")
            assert await read(second.say(SHORT, live=False))
            assert (await speech).status == "completed"
        await runtime.assert_idle()


@virtual
async def test_a_failure_in_mid_turn_is_raised_and_keeps_what_was_heard(caplog):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        speech, following = session.say(TEXT), session.say(SHORT)
        await play_until(speech, 1.0)
        with caplog.at_level(logging.WARNING):
            runtime.engine.fail(*runtime.engine.connection.streams)
        with pytest.raises(GenerationError):
            await speech
        assert (speech.result, speech.text_heard, output.queued) == (None, "Thanks for", 0)
        assert "generation_failed" in caplog.text and "Thanks" not in caplog.text
        assert (await following).status == "completed"


@virtual
async def test_when_the_engine_dies_every_waiting_turn_fails_at_once():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        speeches = [session.say(TEXT), session.say_stream(), session.say(TEXT, live=False)]
        await play_until(speeches[0], 1.0)
        died = now()
        runtime.engine.link.on_lost()
        for speech in speeches:
            with pytest.raises(EngineError):
                await speech
        assert now() == died
        runtime.engine.restart()
        assert (await session.say(SHORT)).status == "completed"


@virtual
async def test_a_runaway_segment_is_cut_and_the_rest_is_spoken():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        runtime.engine.frames_per_byte = 100
        speech = session.say(f"Hi there. {SHORT}")
        while len(speech.segments) < 2:
            await asyncio.sleep(0.01)
        runtime.engine.frames_per_byte = 1
        assert ((await speech).status, speech.result.text_heard) == ("truncated", f"Hi there. {SHORT}")


@virtual
async def test_limits_are_refused_at_once():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        with pytest.raises(TextTooLongError, match="100,000"):
            session.say("a" * (MAX_TURN_CHARS + 1))
        for wrong in (b"bytes", None, ["a", "list"]):
            with pytest.raises(InvalidTextError, match=type(wrong).__name__):
                session.say(wrong)

        async def endless():
            while True:
                yield "and so on "

        with pytest.raises(TextTooLongError):
            await session.say(endless())
        with pytest.raises(InvalidTextError, match="bytes"):
            await session.say(tokens(b"bytes"))
        speeches = [session.say(SHORT) for _ in range(MAX_QUEUED_TURNS)]
        with pytest.raises(TooManyTurnsError):
            session.say(SHORT)
        assert (await speeches[0]).status == "completed"
        session.say(SHORT)


@virtual
async def test_a_call_from_another_thread_is_refused_and_changes_nothing():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        speech = session.say_stream()
        speech.write(TEXT)
        await play_until(speech, 0.5)
        calls = [session.interrupt, session.pause, session.resume, session.say_stream, speech.interrupt, speech.end]
        with ThreadPoolExecutor(1) as pool:
            for call in (*calls, speech.flush, lambda: speech.write(SHORT), lambda: session.say(SHORT)):
                with pytest.raises(UsageError, match="call_soon_threadsafe"):
                    pool.submit(call).result()
        speech.end()
        assert (await speech).text_heard == TEXT and not session.speaking
