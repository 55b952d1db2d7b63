"""Whole calls, from the simulator over sockets."""

import asyncio
import logging

import numpy as np
import pytest
from fastapi import FastAPI

from bench.paced_engine import PacedRuntime
from tests.server.serving import serving
from tests.telephony.support import FALLBACK, HUNG_UP, LONG, PUBLIC, SECRET, bot, cough, quiet, spoken, until, webhook
from voxtral_rt import InvalidOptionError, OverloadedError, UsageError, VoxtralRuntime, VoxtralSession
from voxtral_rt.server.listener import bind, listen, url_of
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.telephony import CallEndedError, Key, SimulatedCall, bridge

pytestmark = pytest.mark.anyio


async def greet(call):
    call.session.say("Hello.")


async def test_returning_hangs_up_after_the_last_sample_without_the_fallback(tone):
    turns = []

    async def handle(call):
        turns.extend([call.session.say("Hello."), call.session.say("Bye.")])

    app = bot(tone, handle)
    async with SimulatedCall.to(app) as phone:
        await phone.wait_for_hang_up()
    assert phone.verbs == HUNG_UP and not phone.clears and not app.calls
    assert [turn.result.status for turn in turns] == ["completed"] * 2
    assert phone.played_seconds == pytest.approx(sum(turn.played_seconds for turn in turns))
    samples = np.frombuffer(phone.heard, np.int16)
    assert np.abs(np.fft.rfft(samples)).argmax() * 8000 / len(samples) == pytest.approx(200, abs=3)


async def test_a_connected_runtime_is_started_and_speaks(tone):
    async with serving(tone) as server:
        app = bot(VoxtralRuntime.connect(server.url), greet)
        for _ in range(2):  # the first call's end closes it
            async with SimulatedCall.to(app) as phone:
                await phone.wait_for_hang_up()
            assert phone.verbs == HUNG_UP and phone.played_seconds > 0.3


async def test_overlapping_simulated_calls_share_the_runtime_that_the_first_starts():
    async def place_call(after=None):
        async with SimulatedCall.to(app) as phone:
            if after:
                await after
            await phone.press("1")
            await phone.wait_for_hang_up()
        return phone.verbs

    async def handle(call):
        await call.listen()
        await call.session.say("Hi.")

    app = bot(runtime := PacedRuntime(), handle)
    first = asyncio.create_task(place_call())
    assert await asyncio.gather(first, asyncio.create_task(place_call(after=first))) == [HUNG_UP] * 2
    assert not runtime.ready


async def test_a_runtime_that_is_closing_is_not_started_until_it_has_closed():
    events = []

    class SlowToClose(PacedRuntime):
        async def start(self):
            self._running = True
            self.load()
            events.append("started")

        async def aclose(self):
            self._running = False
            await asyncio.sleep(0.01)
            events.append("closed")

    async def use():
        async with app.router.lifespan_context(app):
            pass

    app = bot(SlowToClose())
    first = asyncio.create_task(use())
    while not events or app._runtime._running:
        await asyncio.sleep(0)
    await asyncio.gather(first, use())
    assert events == ["started", "closed"] * 2


async def test_it_mounts_in_fastapi(tone):
    site, listening = FastAPI(), bind("127.0.0.1", 0, ServerSettings())
    site.mount("/twilio", bot(tone, greet))
    phone = SimulatedCall(f"{PUBLIC}/voice", SECRET, via=url_of(listening))
    async with listen(site, listening, ServerSettings()), phone:
        await phone.wait_for_hang_up()
    assert phone.verbs == HUNG_UP and phone.played_seconds > 0.3


async def test_the_handler_gets_the_parameters_and_the_audio_until_the_hang_up(tone):
    calls, audio = [], []
    parameters = {"name": "Zoë \"<&>'\n</Stream>", "empty": ""}

    async def handle(call):
        audio.extend([pcm async for pcm in call.audio()])
        calls.append(call)

    sent = (8000 * np.sin(np.arange(1600) + 1)).astype(np.int16)
    async with SimulatedCall.to(
        bot(tone, handle), parameters | {"voxtral_from": "+1"}, caller="+442071838750"
    ) as phone:
        await phone.play(sent.tobytes())
        await phone.hang_up()
        await until(lambda: calls)
    (call,) = calls
    assert (call.sid, call.caller, call.called) == (phone.sid, "+442071838750", "+15555550199")
    assert call.parameters == parameters and call.ended and phone.verbs == []
    heard = np.trim_zeros(np.frombuffer(b"".join(audio), np.int16))
    assert np.abs(heard - sent).max() <= 260  # one step of mu-law at this level


async def test_the_audio_can_be_read_again_straight_after_a_break(tone):
    async def handle(call):
        for _ in range(3):
            async for _ in call.audio():
                break

    async with SimulatedCall.to(bot(tone, handle)) as phone:
        await phone.wait_for_hang_up()
    assert phone.verbs == HUNG_UP


async def test_digits_interrupt_the_prompt_and_end_at_the_count_the_hash_or_the_timeout(tone):
    seen = []

    async def handle(call):
        prompt = call.session.say(LONG)
        seen.extend([await call.read_digits(2, None), await call.read_digits(9, None), await call.listen()])
        seen.extend([await call.read_digits(timeout=0.05), (await prompt).status])

    async with SimulatedCall.to(bot(tone, handle)) as phone:
        await phone.wait_for_speech()
        await phone.press("12*34#5")
        await phone.wait_for_hang_up()
    assert seen == ["12", "*34", Key("5"), "", "interrupted"] and len(phone.clears) == 1


async def test_the_timeout_waits_for_the_prompt(tone):
    seen = []

    async def handle(call):
        prompt = call.session.say("Hello.")
        seen.extend([await call.listen(timeout=0), prompt.result.status])

    async with SimulatedCall.to(bot(tone, handle)) as phone:
        await phone.wait_for_hang_up()
    assert seen == [None, "completed"]


async def test_speech_barges_in_and_a_cough_does_not(tone):
    seen, speech = [], spoken("Wait a moment.")

    async def handle(call):
        seen.extend([await call.session.say(LONG * 5), await call.listen()])

    async with SimulatedCall.to(bot(tone, handle, barge_in=True)) as phone:
        await phone.wait_for_speech()
        await phone.play(cough(1) + quiet(0.4))
        assert not phone.clears
        await phone.play(speech)
        await phone.wait_for_hang_up()
    result, utterance = seen
    (clear,) = phone.clears
    assert result.status == "interrupted" and LONG.startswith(result.text_heard) and phone.spans[-1][1] == clear
    assert len(utterance.pcm) > len(speech) and len(utterance.samples(16_000)) == len(utterance.pcm)


@pytest.mark.parametrize("number", ["+15555550123", "sip:desk@example.com?x=<1>&y=2"])
async def test_transfer(tone, number):
    async with SimulatedCall.to(bot(tone, lambda call: call.transfer(number))) as phone:
        await phone.wait_for_hang_up()
    assert phone.verbs == [("Dial", number)]


async def test_a_failing_handler_gives_its_own_caller_the_fallback(tone, caplog):
    async def handle(call):
        raise KeyError("no such customer")

    async with SimulatedCall.to(
        bot(tone, handle, fallback_text="<Oops> & sorry", fallback_number="+15555550123")
    ) as phone:
        await phone.wait_for_hang_up()
    assert phone.verbs == [("Say", "<Oops> & sorry"), ("Dial", "+15555550123")]
    assert phone.sid in caplog.text and "no such customer" in caplog.text


async def test_misuse_is_named(tone):
    async def handle(call):
        with pytest.raises(InvalidOptionError, match="mulaw_8000"):
            call.session.say("Hello.", format="alaw_8000")
        with pytest.raises(InvalidOptionError, match="number"):
            await call.transfer("the desk")
        first = call.audio()
        await anext(first)
        await anext(call.audio())
        with pytest.raises(UsageError, match="one reader"):
            await anext(first)
        await call.hang_up()
        with pytest.raises(CallEndedError):
            await call.listen()
        done.append(True)

    done = []
    async with SimulatedCall.to(bot(tone, handle)) as phone:
        await phone.wait_for_hang_up()
    assert phone.verbs == HUNG_UP and done


async def test_a_hang_up_ends_the_turn_frees_the_engine_and_is_no_error(tone, caplog):
    results = []

    async def handle(call):
        while True:
            results.append(await call.session.say(LONG * 5))

    app = bot(tone, handle)
    async with SimulatedCall.to(app) as phone:
        await phone.wait_for_speech()
        await phone.hang_up()
        await until(lambda: not app.calls)
    assert [result.status for result in results] == ["interrupted"]
    assert (await tone.stats()).live_streams == 0
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_a_handler_that_outstays_its_call_is_cancelled(tone, monkeypatch, caplog):
    monkeypatch.setattr(bridge, "GRACE_SECONDS", 0.05)
    app = bot(tone, lambda call: asyncio.Event().wait())
    async with SimulatedCall.to(app) as phone:
        await until(lambda: app.calls)
        await phone.hang_up()
        await until(lambda: not app.calls)
    assert "cancelled" in caplog.text


@pytest.mark.parametrize("limit", ["max_calls", "max_streams"])
async def test_a_call_too_many_gets_the_fallback_and_the_first_goes_on(limit):
    async def handle(call):
        await call.session.say(LONG * 5)

    limits = {"max_calls": 9, "max_streams": 9, limit: 1}
    app = bot(PacedRuntime(max_streams=limits["max_streams"]), handle, max_calls=limits["max_calls"])
    async with app.listen() as address, SimulatedCall(app.webhook_url, SECRET, via=address) as first:
        await first.wait_for_speech()
        async with SimulatedCall(app.webhook_url, SECRET, via=address) as second:
            await second.wait_for_hang_up()
        await first.wait_for_speech()
    assert second.verbs == FALLBACK and second.played_seconds == 0 and not first.clears


@pytest.mark.parametrize(("barge_in", "limit"), [(False, 200), (True, 140)])
async def test_by_default_no_more_calls_are_taken_than_a_core_carries(tone, barge_in, limit):
    app = bot(tone, barge_in=barge_in)
    async with app.listen() as address:
        app.calls.update(range(limit - 1))
        assert "<Connect>" in (await webhook(address)).text
        app.calls.add(limit)
        assert "<Connect>" not in (await webhook(address)).text


async def test_a_prompt_that_fails_unawaited_does_not_leave_the_caller_in_silence():
    async def menu(call):
        await greet(call)
        await call.listen()

    async def transfer(call):
        await greet(call)
        await call.transfer("+15555550123")

    async def careful(call):
        with pytest.raises(OverloadedError):
            await call.session.say("Hello.")
        await call.listen(timeout=0)
        with pytest.raises(OverloadedError):
            await menu(call)

    outcomes = {greet: FALLBACK, menu: FALLBACK, transfer: [("Dial", "+15555550123")], careful: HUNG_UP}
    async with PacedRuntime(max_streams=1) as full, VoxtralSession(full) as other:
        await other.say_stream().admitted()
        for handle, verbs in outcomes.items():
            async with SimulatedCall.to(bot(full, handle)) as phone:
                await phone.wait_for_hang_up(30)
            assert phone.verbs == verbs, handle.__name__


async def test_draining_lets_calls_finish_and_gives_the_rest_the_fallback(tone):
    app = bot(tone, lambda call: call.listen())
    async with app.listen() as address:
        finishing, staying, late = (SimulatedCall(app.webhook_url, SECRET, via=address) for _ in range(3))
        async with finishing, staying:
            await until(lambda: len(app.calls) == 2)
            draining = asyncio.create_task(app.drain(600))
            async with late:
                await finishing.press("1")
                await finishing.wait_for_hang_up()
            assert not draining.done()
            await app.drain(0)
            await asyncio.gather(draining, staying.wait_for_hang_up())
    assert (finishing.verbs, staying.verbs, late.verbs) == (HUNG_UP, FALLBACK, FALLBACK)


@pytest.mark.slow
async def test_whisper_understands_a_call_with_mini(mini_runtime):
    from bench.speech import SENTENCES
    from voxtral_rt.evaluation.words import Whisper

    results, texts = [], SENTENCES[:6]

    async def handle(call):
        for seed, text in enumerate(texts):
            await call.session.prepare(text, seed=seed)  # a loaded machine must not make gaps
        for seed, text in enumerate([*texts, " ".join(texts)]):
            results.append(await call.session.say(text, seed=seed))
        await call.listen()

    async with SimulatedCall.to(bot(mini_runtime, handle, barge_in=True)) as phone:
        await until(lambda: len(results) == len(texts))
        heard = np.frombuffer(phone.heard, np.int16)[round(8000 * phone.spans[0][0]) :]
        await phone.wait_for_speech()
        await phone.play(quiet(1.5) + spoken("Wait a moment."))
        await phone.wait_for_hang_up()
    whisper = Whisper()
    assert whisper.word_error([" ".join(texts)], whisper.transcribe([heard / 32768], 8000)) < 0.2
    (clear,) = phone.clears
    assert phone.spans[-1][1] <= clear and results[-1].status == "interrupted"
    assert sum(result.played_seconds for result in results) == pytest.approx(phone.played_seconds, abs=0.1)
