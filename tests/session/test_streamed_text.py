"""When streamed text is released to the engine."""

import asyncio
import random
import re

import pytest

from tests.session.virtual import Player, ScriptedRuntime, now, read, tokens, virtual
from voxtral_rt import UsageError, VoxtralSession

SENTENCES = [
    "It costs 4.75 today.",
    "Ask Dr. Lane at 5 p.m. today.",
    "(Call us later.)",
    "Write to help@example.com, and we will answer within a day or two.",
    "नमस्ते।आप कैसे हैं?",
    "هل أنت جاهز؟ لنبدأ.",
    "Open `notes.txt` **now**.",
    "Votre colis est arrivé, merci !",
    "Right. I see.",
]


def paced(text, seconds):
    return tokens(*(part for word in re.findall(r"\s*\S+", text) for part in (word, seconds)))


@pytest.mark.parametrize("seed", range(15))
@virtual
async def test_without_pauses_segments_do_not_depend_on_token_cuts_and_lose_no_word(seed):
    rng = random.Random(seed)
    text = " ".join(rng.choices(SENTENCES, k=rng.randint(1, 14)))
    cuts = sorted(rng.choices(range(len(text)), k=rng.randint(1, len(text))))
    parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, seed=seed) as session:
        whole, streamed = session.say(text), None
        await read(whole)
        await read(streamed := session.say(tokens(*parts)))
    assert streamed.segments == whole.segments
    letters = re.compile(r"[^\W_]")
    assert letters.findall("".join(word.text for word in streamed.words)) == letters.findall(text)


@virtual
async def test_the_first_phrase_leaves_with_the_token_that_makes_it_safe():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        began = now()
        await session.say(paced("Thanks for calling. Your parcel is on its way to you now.", 0.05))
        assert runtime.engine.spoken[0] == "Thanks for calling."
        assert runtime.engine.time_of("Thanks") - began <= 0.2 + 1e-9


@pytest.mark.parametrize("word_seconds", [0.01, 0.05, 0.15])
@virtual
async def test_later_sentences_are_grouped_and_come_before_the_audio_runs_out(word_seconds):
    text = "Thanks for calling us. " + "Your parcel is on its way. " * 20
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        assert (await session.say(paced(text, word_seconds))).text_heard == text.rstrip()
        assert output.gaps == []
        assert len(runtime.engine.spoken) <= 8


@virtual
async def test_held_text_is_released_when_a_second_of_audio_remains():
    first = "Thanks for calling us today and welcome to the help desk."
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=(output := Player())) as session:
        speech = session.say(paced(f"{first} Here is the news. It goes " + "and on " * 20, 0.1))
        await speech
        first_ends = output.heard[0][1] + speech.segments[0].end_seconds
        assert runtime.engine.spoken[1] == "Here is the news."
        assert first_ends - runtime.engine.time_of("Here") == pytest.approx(1, abs=0.3)


@virtual
async def test_a_pause_for_a_tool_call_speaks_the_sentence_and_keeps_the_turn():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        began, speech = now(), session.say(tokens("Let me ", 0.2, "check that.", 600, " It has shipped."))
        assert (await speech).text_heard == "Let me check that. It has shipped."
        assert runtime.engine.spoken == ["Let me check that.", "It has shipped."]
        assert runtime.engine.time_of("Let me") - began == pytest.approx(0.5, abs=0.005)
        assert speech.segments[1].start_seconds == speech.segments[0].end_seconds  # the wait was pause enough


@pytest.mark.parametrize(
    ("before", "after"),
    [("See you to", "morrow."), ("It costs 4.", "75 today."), ("Please ask Dr.", " Lane today.")],
)
@virtual
async def test_a_pause_strands_no_half_word_or_number(before, after):
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        await session.say(tokens(before, 5, after))
        assert runtime.engine.spoken == [before + after]


@virtual
async def test_a_queued_turn_keeps_its_flushes():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        session.say("Thanks for calling us today, and welcome.")
        speech = session.say_stream()
        speech.write("One moment")
        speech.flush()
        speech.write(" here it is")
        speech.end()
        speech.end()
        with pytest.raises(UsageError, match="ended"):
            speech.write("more")
        await speech
        assert [segment.spoken for segment in speech.segments] == ["One moment.", "here it is."]


@virtual
async def test_barge_in_closes_the_token_source():
    closed = []

    async def source():
        try:
            yield "Thanks for calling. Your "
            await asyncio.sleep(60)
        finally:
            closed.append(now())

    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        speech = session.say(source())
        await asyncio.sleep(5)
        session.interrupt()
        interrupted = now()
        await runtime.assert_idle()
        assert closed == [interrupted]
        assert (speech.result.status, speech.result.text_heard) == ("interrupted", "Thanks for calling.")


@virtual
async def test_a_long_text_is_cut_only_as_far_as_it_is_needed():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        speech = session.say("Your parcel is on its way. " * 3000)
        await asyncio.sleep(10)
        assert len(runtime.engine.spoken) <= 3
        assert speech._turn.rendering._feed._segmenter.length < 1000


@virtual
async def test_the_lexicon_and_language_reach_the_model_but_not_text_heard():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player(), language="en") as session:
        result = await session.say("SQL costs $3", lexicon={"SQL": "sequel"})
        assert runtime.engine.spoken == ["sequel costs three dollars."]
        assert result.text_heard == "SQL costs $3"


@virtual
async def test_a_pushed_delta_without_text_is_skipped():
    async with ScriptedRuntime() as runtime, VoxtralSession(runtime, output=Player()) as session:
        speech = session.say_stream()
        for delta in (None, "Hello ", None, "there.", None):
            speech.write(delta)
        speech.end()
        assert (await speech).text_heard == "Hello there."
