"""The output against the simulator's playout, across a network with delay, on a virtual clock."""

import asyncio
import contextlib
import json

import pytest

from tests.session.virtual import ScriptedRuntime, now, virtual
from tests.telephony.support import LONG
from voxtral_rt import VoxtralSession
from voxtral_rt.telephony.output import TwilioOutput
from voxtral_rt.telephony.playout import Playout

DELAYS = pytest.mark.parametrize("delay", [0, 0.02, 0.04])


class Network:
    def __init__(self, delay):
        self.delay, self.output, self.playout = delay, TwilioOutput("MZ1"), Playout("MZ1")
        self.events, self.returns_marks = [], True

    @property
    def played_seconds(self):
        return sum(min(end, self.now()) - start for start, end in self.playout.spans) / 8000

    def now(self):
        return round(now() * 8000)

    async def run(self):
        ticks, outward, back = round(self.delay / 0.002), [], []
        while True:
            outward.append(list(self.output.outbox))
            self.output.outbox.clear()
            for text in outward.pop(0) if len(outward) > ticks else ():
                self.events.append(json.loads(text)["event"])
                self.playout.take(text, self.now())
            back.append(self.playout.due_marks(self.now()) if self.returns_marks else [])
            for name in back.pop(0) if len(back) > ticks else ():
                self.output.on_mark(name)
            await asyncio.sleep(0.002)


@contextlib.asynccontextmanager
async def call(delay):
    async with ScriptedRuntime() as runtime:
        network = Network(delay)
        running = asyncio.create_task(network.run())
        async with VoxtralSession(runtime, format="mulaw_8000", output=network.output) as session:
            yield session, network
        running.cancel()


@DELAYS
@virtual
async def test_each_barge_in_knows_what_was_played_and_no_audio_follows_it(delay):
    async with call(delay) as (session, network):
        for seconds in (0.03, 0.11, 0.5, 1.37, 3.01):
            before, speech = network.played_seconds, session.say(LONG)
            await asyncio.sleep(seconds)
            session.interrupt()
            await asyncio.sleep(0.5)
            assert network.events[-1] == "clear"
            assert (await speech).played_seconds == pytest.approx(network.played_seconds - before, abs=0.1)


@DELAYS
@virtual
async def test_marks_returned_by_a_clear_do_not_count_for_the_next_turn(delay):
    async with call(delay) as (session, _):
        session.say(LONG)
        await asyncio.sleep(1)
        session.interrupt()
        speech = session.say(LONG)
        await asyncio.sleep(0.4)
        assert 0.25 < speech.played_seconds < 0.4


@DELAYS
@virtual
async def test_turns_play_without_a_gap_and_end_only_when_twilio_has_played_them(delay):
    async with call(delay) as (session, network):
        first, second = session.say("Hello there."), session.say(LONG)
        seconds = (await first).played_seconds + (await second).played_seconds
        ((start, end),) = network.playout.spans
        assert end - start == round(seconds * 8000)
        assert 0 <= (network.now() - end) / 8000 < delay + 0.03
        assert network.events.count("mark") < 0.5 * network.events.count("media")


@virtual
async def test_the_position_waits_for_marks():
    async with call(0) as (session, network):
        network.returns_marks = False
        speech = session.say("Hi.")
        await asyncio.sleep(5)
        network.output.on_mark("not ours")
        assert not speech.done and speech.played_seconds < 0.1
        network.returns_marks = True
        assert (await speech).status == "completed"


@DELAYS
@virtual
async def test_a_pause_loses_nothing(delay):
    async with call(delay) as (session, network):
        speech = session.say(LONG)
        await asyncio.sleep(1)
        session.pause()
        await asyncio.sleep(2)
        assert network.played_seconds < 1
        session.resume()
        assert (await speech).played_seconds <= network.played_seconds
        assert network.played_seconds - speech.played_seconds < 0.2
