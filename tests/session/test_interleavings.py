"""Any order of calls ends each turn exactly once, and leaves nothing behind (`virtual` checks for tasks)."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from tests.session.virtual import Player, ScriptedRuntime, tokens, virtual
from voxtral_rt import VoxtralError, VoxtralSession

TEXTS = ["Yes, of course.", "", "今天", "Thanks for calling. Your parcel left this morning and will come by noon."]


class Call:
    def __init__(self, rng, runtime):
        self.rng, self.runtime = rng, runtime
        self.output = rng.choice([None, Player()])
        self.session = VoxtralSession(runtime, format=rng.choice(["pcm_24000", "mulaw_8000"]), output=self.output)
        self.speeches, self.pushed, self.protected, self.readers, self.ends = [], [], [], [], Counter()
        if self.output:
            write = self.output.write

            def write_checked(chunk):
                assert not self.speeches[chunk.turn - 1].done and not self.session.paused
                write(chunk)

            self.output.write = write_checked

    def say(self):
        rng, text = self.rng, self.rng.choice(TEXTS)
        options = {"interruptible": rng.random() < 0.8, "live": rng.random() < 0.8}
        match rng.randrange(3):
            case 0:
                speech = self.session.say(text, **options)
            case 1:
                speech = self.session.say(tokens(text[:22], rng.choice([0, 0.1, 2]), text[22:]), **options)
            case _:
                self.pushed.append(speech := self.session.say_stream(**options))
                speech.write(text)
        self.speeches.append(speech)
        speech.add_done_callback(lambda speech: self.ends.update([speech.id]))
        if not self.output:
            self.readers.append(
                asyncio.create_task(self.read(speech, rng.choice([0, 0.05]), rng.choice([3, 999, 999])))
            )
        elif not options["interruptible"]:
            self.protected.append(speech)

    async def read(self, speech, delay, most):
        offset = 0
        with contextlib.suppress(VoxtralError):
            async for chunk in speech:
                assert (chunk.turn, chunk.offset) == (speech.id, offset)
                assert speech.result is None or speech.result.status != "interrupted"
                offset += chunk.samples
                if (most := most - 1) == 0:
                    break
                await asyncio.sleep(delay)

    def end_text(self):
        if self.pushed:
            self.pushed.pop(0).end()

    def interrupt_one(self):
        if self.speeches:
            self.rng.choice(self.speeches[-3:]).interrupt(self.rng.choice([None, 0.3]))

    def break_engine(self):
        self.runtime.engine.link.on_lost()
        self.runtime.engine.restart()

    async def run(self):
        session, rng = self.session, self.rng
        moves = {self.say: 8, self.end_text: 3, session.interrupt: 2, self.interrupt_one: 1}
        moves |= {session.pause: 2, session.resume: 3, self.break_engine: 0.2}
        for move in rng.choices(list(moves), list(moves.values()), k=rng.randint(1, 40)):
            move()
            if (delay := rng.choice([None, 0, 0.01, 0.1, 0.7, 3])) is not None:
                await asyncio.sleep(delay)
        if finish := rng.random() < 0.5:
            session.resume()
            for speech in self.pushed:
                speech.end()
            await asyncio.gather(*self.speeches, return_exceptions=True)
        await session.aclose()
        await asyncio.gather(*self.readers)
        await asyncio.sleep(0.01)

        assert self.ends == Counter(speech.id for speech in self.speeches)
        for speech in self.speeches:
            (outcome,) = await asyncio.gather(speech, return_exceptions=True)
            if isinstance(outcome, Exception):
                assert outcome.code in ("invalid_text", "engine_unavailable", "overloaded")
                continue
            assert speech.text.startswith(outcome.text_heard)
            if outcome.status == "completed":
                assert outcome.text_heard == speech.text
                assert not self.output or self.output.seconds_of(speech) >= outcome.played_seconds - 0.006
            else:
                assert not (finish and speech in self.protected)
        if self.output:
            assert self.output.queued < 0.006
            order = [chunk.turn for chunk, _, seconds in self.output.heard if seconds > 1e-6]
            assert order == sorted(order)


@pytest.mark.parametrize("seed", range(120))
@virtual
async def test_every_turn_ends_exactly_once(seed):
    rng = random.Random(seed)
    async with ScriptedRuntime(max_streams=2, measure=rng.random() < 0.5) as runtime:
        await asyncio.gather(*(Call(random.Random(rng.random()), runtime).run() for _ in range(3)))
        await asyncio.sleep(2)  # a voice may still be being measured
        await runtime.assert_idle()
