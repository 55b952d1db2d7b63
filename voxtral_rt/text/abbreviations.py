"""Full stops that end no sentence. The lists cover all nine languages at once, since the language may be unknown."""

import regex
import sentencex  # type: ignore[import-untyped]

# Never an ordinary word in any of the nine, and followed by what they qualify.
LEADING = frozenset(
    """mr mrs ms mx dr prof st mt ft rev gov capt lt sgt jr sr messrs vs cf approx dept apt ste ave blvd rd ln hwy
    ext tel ref acct inc ltd corp bros feb apr aug sept oct nov dec pp vol rs
    mm mme mmes mlle mgr pr av bd boul tél réf env janv févr avr juil déc chap
    ee uu sra srta sres dra dña ud uds vd lic ing avda pág núm aprox dpto ej pza ctra
    hr fr frl nr str bzw ca ggf evtl inkl zzgl exkl vgl bspw sog mio mrd abs bzgl dipl geb tsd mwst okt dez
    sig sigg dott avv geom egr gent spett pag cfr
    exmo exma profa eng engª ltda apto lgo
    dhr mevr mw drs ir bijv bv blz incl excl ong nl zgn ihb
    डॉ प्रो श्री पं कु स्व रु सं मो""".split()  # noqa: SIM905
)
# These may also end a sentence, so the next word decides.
TRAILING = frozenset("a.m p.m etc usw ecc enz uu u.s u.k u.s.a d.c inc ltd corp jr ave blvd rd".split())  # noqa: SIM905
SENTENCE_STARTERS = frozenset(
    """I We You He She It They The This That These There Our Your Please Would Will Can Could Do Does Did Is Are Shall
    Should What When Where Which Who How Why If And But So Then Thanks Thank Let See Anything Just Also However
    Je Nous Vous Il Elle Le La Les El Los Las Es Ich Wir Sie Der Die Das Ik Het De""".split()  # noqa: SIM905
)
# sentencex lists these as abbreviations, but they end sentences more often.
ORDINARY = frozenset("no ok me may miss ill art via mar sun sat wed man min max dan jan sam ed al mass wash".split())  # noqa: SIM905
ONE_LETTER_WORDS = frozenset("Iuèéà")
HINDI_SHORT_WORDS = frozenset("है हैं था थी थे थीं हो हूँ हूं हों की दी ली दें लें गए गई गया हुआ हुई हुए हाँ हां जाए आए दो लो".split())  # noqa: SIM905
# The ending that an ordinal takes after each word: "am dritten", "der dritte".
GERMAN_ARTICLES = dict.fromkeys(
    [
        "am",
        "im",
        "vom",
        "zum",
        "zur",
        "beim",
        "dem",
        "den",
        "des",
        "ab",
        "seit",
        "bis",
        "ihrem",
        "ihren",
        "seinem",
        "seinen",
        "jeden",
    ],
    "n",
)
GERMAN_ARTICLES |= dict.fromkeys(["der", "die", "das"], "")
GERMAN_MONTH = regex.compile(
    r"(?:Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember|Jahrhundert)\b"
)
NOT_GERMAN_NOUNS = SENTENCE_STARTERS | {"Für", "Wenn", "Um", "Bitte", "Danke", "Vielen", "Dann", "Danach"}
LETTERS = regex.compile(r"\p{L}*")
DOTTED = regex.compile(r"(?:\p{L}\p{M}*\p{L}?\.)+\p{L}{1,3}\p{M}*")

_NAME_NEXT = rf"(?= (?!(?:{'|'.join(SENTENCE_STARTERS)})\b)\p{{Lu}})"
_IN_ADDRESS = r"(?<=\d+ (?:(?:\p{Lu}\p{L}*\.?|\d+\p{Ll}\p{Ll}) ){1,3})"
_AFTER_NAME = r"(?<=\p{Lu}\p{L}+,? )"
# Only where there is one reading: "St." and "Dr." are streets in an address, and titles before a name.
ENGLISH_EXPANSIONS = {
    rf"{_IN_ADDRESS}Dr\.": "Drive",
    rf"{_IN_ADDRESS}St\.": "Street",
    rf"Dr(?:\.|\b){_NAME_NEXT}": "Doctor",
    rf"(?<!(?:\p{{Lu}}|\d)\S* )St\.{_NAME_NEXT}": "Saint",
    rf"{_AFTER_NAME}St\.(?!{_NAME_NEXT})": "Street",
    rf"Prof\.{_NAME_NEXT}": "Professor",
    rf"Ms\.?{_NAME_NEXT}": "Miz",
    r"Mrs\b\.?": "Missus",
    r"Mr\b\.?": "Mister",
    rf"{_AFTER_NAME}Jr\.": "Junior",
    rf"{_AFTER_NAME}Ave\.": "Avenue",
    rf"{_AFTER_NAME}Rd\.": "Road",
    rf"{_AFTER_NAME}Inc\.": "Incorporated",
    r"Blvd\b\.?": "Boulevard",
    r"Ltd\b\.?": "Limited",
    r"[Dd]ept\.": "department",
    r"[Aa]pt\.(?= #?\d)": "apartment",
    r"[Ee]xt\.(?= #?\d)": "extension",
    r"[Aa]pprox\.": "approximately",
    r"[Ee]\.g\.": "for example",
    r"[Ii]\.e\.": "that is",
    r"etc\b\.?": "et cetera",
    r"vs\b\.?": "versus",
}
_EXPANDABLE = regex.compile("(?:" + "|".join(f"({pattern})" for pattern in ENGLISH_EXPANSIONS) + r")(?![\w@/-]|\.\w)")
_MERIDIEM = regex.compile(r"(?i) ([ap])(\.?)m$")
_EXPANDED = ("", *ENGLISH_EXPANSIONS.values())


def expand_english(text: str, start: int) -> tuple[str, int] | None:
    """The words for the abbreviation that starts here, and where it ends."""
    if not (match := _EXPANDABLE.match(text, start)):
        return None
    words = _EXPANDED[match.lastindex or 0]
    return words[0].upper() + words[1:] if text[start].isupper() else words, match.end()


def expand_meridiem(spoken: str, text: str, end: int) -> tuple[str, int]:
    """Name the letters of "p.m." in a time that has been read up to `end`, and take its last dot too."""
    if not (match := _MERIDIEM.search(spoken)):
        return spoken, end
    letter = "ay" if match[1] in "aA" else "pee"
    return f"{spoken[: match.start()]} {letter} em", end + (match[2] == text[end : end + 1] == ".")


def is_german_ordinal(before: str, after: str) -> bool:
    """Whether a number and a full stop between these words is an ordinal: "am 3. Mai", not "Zimmer 3. Danke"."""
    word = LETTERS.match(after)
    assert word
    return bool(GERMAN_MONTH.match(after)) or (before.lower() in GERMAN_ARTICLES and word[0] not in NOT_GERMAN_NOUNS)


def is_abbreviation(word: str, language: str | None) -> bool:
    """`word` comes without its last full stop."""
    lower = word.lower()
    if len(word) == 1:
        return word.isalpha() and word not in ONE_LETTER_WORDS
    if lower in LEADING or lower in TRAILING or DOTTED.fullmatch(word) or (lower.endswith("str") and len(word) > 4):
        return True
    if "\u0900" <= word[:1] <= "\u097f":
        return len(word) <= 3 and word not in HINDI_SHORT_WORDS  # initials are written as syllables
    # sentencex knows many more, but in lower case its lists hold too many ordinary words.
    if word.isalpha() and word.istitle() and lower not in ORDINARY:
        return len(sentencex.segment(language or "en", f"x {word}. Xx x")) == 1
    return False
