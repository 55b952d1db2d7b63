"""Seeded random texts, made of pieces that each press on one rule."""

import random
import re
from itertools import pairwise

import pytest

from tests.text.support import LANGUAGES, LETTERS, SMALL_MODEL, stream
from voxtral_rt.errors import InvalidTextError
from voxtral_rt.text import Segmenter, TextRules, split_text
from voxtral_rt.text.segment import MARKS, TERMINATORS

PIECES = [
    *"the We and I a Dr. p.m. z. B. am Mai Uhr etc. can't PLEASE HOLD café l'été 's St. No. million km h".split(),  # noqa: SIM905
    *"3 3. 42 007 4.75 1,250 1.250,50 $5 € 7:05 +1 (555) 123-4567 10-15 50% B12 2nd 1/2 -5 v1.2.3 2024-03-05".split(),  # noqa: SIM905
    *". . , , ! ? ... … : ; - — ( ) \" ' « » ** * _ ` ``` ## > | & + / = # 🎉 [ ] <b> </b> &amp; 1. ¿".split(),  # noqa: SIM905
    *["jo@x.com", "https://x.com/a?b=1", "[link](http://x.y)", "<spell>a1, b</spell>", "x" * 70, "\ufeff", "\u200d"],
    *["\x1b[1;32m", "\x1b["],
]
OTHER_SCRIPTS = ["नमस्ते", "है।", "डॉ.", "५", "جاهز؟", "نعم،", "١٢٫٥", "و"]
GAPS = [" "] * 12 + ["", "", "", "\n", "\n", "\r\n", "\n\n", "  ", "\u00a0", "\n- "]


def random_case(seed):
    """The text holds numbered words, in an order that the segments must keep."""
    rng = random.Random(seed)
    small = seed % 4 == 0
    options = SMALL_MODEL if small else {"language": rng.choice([None, *LANGUAGES])}
    rules = TextRules(**{"max_segment_chars": rng.choice([30, 80, 250]), **options}, lexicon={"St. No": "stone"})
    pieces = PIECES if small else PIECES + OTHER_SCRIPTS
    text, tracers = "", []
    for _ in range(rng.randint(1, 150)):
        if rng.random() < 0.2:
            tracers.append("zq" + "".join(rng.choices("bcdfg", k=4)))
            text += f" {tracers[-1]} "
        else:
            text += rng.choice(pieces) + rng.choice(GAPS)
    return rng, rules, text, tracers


def random_tokens(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=len(text) // 3))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def check(segments, text, rules):
    position = 0
    for segment in segments:
        assert segment.start == position <= segment.end <= len(text)
        assert len(segment.text) <= rules.max_segment_chars
        assert segment.text[-1] in TERMINATORS
        assert segment.text[-2] not in MARKS
        assert segment.text == " ".join(segment.text.split())
        assert rules.alphabet.has(segment.text)
        for word in segment.words:
            assert position <= word.start <= word.end <= segment.end
            position = word.end
        position = segment.end


@pytest.mark.parametrize("seed", range(300))
def test_token_cuts_do_not_matter_and_no_word_is_lost(seed):
    rng, rules, text, tracers = random_case(seed)
    live = rng.random() < 0.7
    whole = split_text(text, rules, live=live)
    assert stream(text, rules, live) == whole
    assert stream(random_tokens(rng, text), rules, live) == whole
    check(whole, text, rules)
    assert re.findall("zq[bcdfg]{4}", " ".join(segment.text for segment in whole).lower()) == tracers


@pytest.mark.parametrize("seed", range(300))
def test_pauses_lose_and_split_no_word(seed):
    rng, rules, text, tracers = random_case(seed)
    turn, segments = Segmenter(rules), []
    for token in random_tokens(rng, text):
        segments += turn.push(token) + rng.choice([turn.release, turn.stall, list])()
    segments += turn.end()
    check(segments, text, rules)
    assert re.findall("zq[bcdfg]{4}", " ".join(segment.text for segment in segments).lower()) == tracers


@pytest.mark.parametrize("seed", range(100))
def test_any_characters_give_segments_or_a_clear_error(seed):
    rng = random.Random(seed)
    common = LETTERS + "0123456789" * 3 + "   \n\n$€%/()*<>"
    for _ in range(20):
        text = "".join(
            rng.choice(common)
            if rng.random() < 0.9
            else chr(rng.choice([rng.randrange(0x250), rng.randrange(0x2000, 0x2200)]))
            for _ in range(40)
        )
        rules = TextRules(**rng.choice([SMALL_MODEL, {"language": rng.choice([None, *LANGUAGES])}]))
        try:
            check(split_text(text, rules), text, rules)
        except InvalidTextError as error:
            assert "cannot say" in str(error)


@pytest.mark.parametrize(
    "unit", ["a", "7", "word ", "1 ", "1.", "[", "<spell>", " ", "\n", "🎉", "a.", "A. ", "a\u0301"]
)
def test_endless_runs_are_cut_alike_and_hold_little_back(unit):
    text, rules = f"Go {unit * (5_000 // len(unit))} on", TextRules(language="en")
    whole = split_text(text, rules, live=True)
    assert stream(random_tokens(random.Random(0), text), rules) == whole
    check(whole, text, rules)
