"""What the teachers read: WordNet's example sentences, strings of common words, and a call-centre grammar."""

import itertools
import random
import re
from collections.abc import Iterator
from pathlib import Path

import wordfreq

WORDNET = Path("/usr/share/wordnet")  # Debian's wordnet-base
LONGEST = 132  # a little over the model's max_segment_chars, which is then not the edge of what it saw

_GRAMMAR = {
    "line": "{open}, {say}.|{say}.|{say}.|{say}, and {say}.|{ask}?|{ask}?|{open}, {ask}?|{say}. {ask}?|{open}.|{open}!",
    "open": "hello|hi|good morning|good afternoon|good evening|thanks|thank you|okay|sure|of course|yes|no|sorry|"
    "all right|great|one moment|unfortunately|no problem|welcome back|goodbye|certainly|thanks for waiting",
    "say": "your {thing} {state} {when}|{we} {act} {the} {thing} {when}|please {do} {the} {thing}|"
    "the {thing} comes to {number} {money}|{the} {thing} number is {digits}|{we} {act} you {when}|"
    "it takes about {number} {span}|press {digit} to {do} {the} {thing}|the code is {letters} {digits}|"
    "I understand that {the} {thing} {state}|there is a problem with {the} {thing}|let me {do} that for you",
    "ask": "{may} {do} {the} {thing}|{may} {do} {the} {thing} {when}|{what} is {the} {thing}|"
    "does {day} at {hour} work for you|is that {the} {thing}|{what} would you like to {do}",
    "we": "I will|I'll|we will|we'll|I can|we can't|I couldn't|I'd be happy to|our team will|someone should|we don't",
    "may": "would you like to|would you like me to|can you|could you please|may I|shall I|do you want to|did you",
    "what": "what|when|where|which|how",
    "the": "your|the|this|that|a new|the last|your current|another|our",
    "act": "call|email|contact|text|update|send|check|refund|connect|transfer|charge|remind",
    "do": "confirm|cancel|change|check|update|review|renew|reset|verify|track|return|repeat|spell|book|schedule|"
    "reschedule|upgrade|activate|replace|pay|enter|sign|look up|hold|report|submit",
    "thing": "order|account|payment|refund|invoice|bill|balance|card|password|address|email address|phone number|"
    "appointment|booking|reservation|delivery|package|parcel|subscription|plan|policy|claim|ticket|request|"
    "statement|deposit|warranty|contract|flight|prescription|device|router|technician|discount|receipt|membership",
    "state": "is ready|was cancelled|has been updated|will arrive|is due|was declined|is confirmed|expires|"
    "was approved|has shipped|is delayed|isn't available|was processed|is being reviewed|hasn't changed",
    "when": "today|tomorrow|yesterday|right away|shortly|now|this week|next month|on {day}|by {day}|at {hour}|"
    "within {number} {span}|on {month} {nth}|as soon as possible",
    "day": "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday",
    "month": "January|February|March|April|May|June|July|August|September|October|November|December",
    "nth": "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|fifteenth|twentieth|thirty-first",
    "hour": "{digit} o'clock|{digit} thirty|{digit} fifteen P M|ten A M|eleven forty-five|noon",
    "number": "{digit}|{teen}|{tens}|{tens}-{digit}|{digit} hundred and {tens}|{digit} thousand {digit} hundred",
    "digit": "one|two|three|four|five|six|seven|eight|nine",
    "digits": "{digit} {digit} {digit}|{digit} zero {digit} {digit}|{digit} {digit} {digit}, {digits}",
    "teen": "ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen",
    "tens": "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety",
    "money": "dollars|pounds|euros|dollars and {tens} cents|percent",
    "span": "minutes|hours|days|business days|weeks|months",
    "letters": "{letter} {letter}|{letter}, {letter}, {letter}|{letter}{letter}{letter}",
    "letter": "|".join("ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
}


def texts(held_out: set[str], seed: int = 0) -> Iterator[str]:
    """Endless, and never one whose `plain` form is held out."""
    rng = random.Random(seed)
    words = _common_words(16_000)
    weights = list(itertools.accumulate(wordfreq.word_frequency(word, "en") ** 0.55 for word in words))
    examples = _examples(set(words))
    rng.shuffle(examples)
    natural = itertools.cycle(examples)

    def random_words() -> str:
        return " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(2, 8)))

    def clauses(source: Iterator[str]) -> str:
        text, length = next(source), rng.randint(10, LONGEST)
        while len(text) < length - 20:
            text += rng.choices([", ", " and ", ", but ", " ", ". ", "; ", ": ", "? "], [5, 3, 1, 5, 2, 0.3, 0.3, 0.4])[
                0
            ]
            text += next(source)
        return text + rng.choices([".", "?", "!", ",", ""], [14, 2, 1, 1.5, 1])[0]

    kinds = {
        lambda: clauses(natural): 42,
        lambda: clauses(iter(random_words, None)): 36,
        lambda: _expand("{line}", rng): 12,
        lambda: rng.choices(words, cum_weights=weights)[0] + rng.choice([".", ".", "?", "!", ",", ""]): 10,
    }
    while True:
        text = rng.choices(list(kinds), list(kinds.values()))[0]()
        text = re.sub(r"(^|[.?] )[a-z]|\bi\b", lambda match: match[0].upper(), text)
        if len(text) <= LONGEST and not any(plain(part) in held_out for part in [text, *re.split("[.?!] ", text)]):
            yield text


def word_lists() -> list[str]:
    """Every less common word once, since English spelling has to be learned word by word."""
    rng, words, lines = random.Random(0), _common_words(20_000)[2_000:], []
    rng.shuffle(words)
    while words:
        count = rng.randint(4, 10)
        lines.append(" ".join(words[-count:]).capitalize() + ".")
        del words[-count:]
    return lines


def plain(text: str) -> str:
    return " ".join(re.findall("[a-z']+", text.lower()))


def _expand(pattern: str, rng: random.Random) -> str:
    return re.sub(r"\{(\w+)\}", lambda match: _expand(rng.choice(_GRAMMAR[match[1]].split("|")), rng), pattern)


def _glosses() -> str:
    return "\n".join((WORDNET / f"data.{kind}").read_text() for kind in ("adj", "adv", "noun", "verb"))


def _common_words(count: int) -> list[str]:
    lexicon = set(re.findall("[a-z']+", _glosses().lower()))
    return [word for word in wordfreq.top_n_list("en", count) if _is_word(word, lexicon)]


def _is_word(word: str, lexicon: set[str]) -> bool:
    """Frequency lists also hold abbreviations and stray letters, which a teacher reads unpredictably."""
    if len(word) <= 3:
        return word in ("a", "i") or (len(word) > 1 and wordfreq.zipf_frequency(word, "en") > 3.8 and _sayable(word))
    return _sayable(word) and (word in lexicon or wordfreq.zipf_frequency(word, "en") > 3.7)


def _sayable(word: str) -> bool:
    return bool(re.fullmatch("[a-z]+('[a-z]+)?", word) and re.search("[aeiouy]", word))


def _examples(common: set[str]) -> list[str]:
    quoted = sorted(set(re.findall(r'"([A-Za-z][A-Za-z ,\']{14,110})[.!?]?"', _glosses())))
    return [text for text in quoted if set(plain(text).split()) <= common and len(text.split()) >= 4]
