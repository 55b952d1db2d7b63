"""Tell shouting, which the model says badly, from acronyms, which it says well as they are."""

from itertools import groupby

import regex

COMMON = frozenset(
    """THE AND NOT NOW YES NO YOU YOUR ARE IS DO DON'T TO OF ON OFF FOR ALL ANY OUT NEW BIG BUT CAN WE MY ME GO BE SO UP
    STOP WAIT HELP FREE MUST VERY ONLY NOTE CALL HOLD HERE THIS THAT WITH WILL WHAT WHY HOW WOW HEY SALE LAST LOVE BEST
    PAS NON OUI LE LES VOUS TRÈS EL LOS POR QUE MUY SÍ HOY DIE DAS UND IST SIE NEIN JA NUR NIE SEHR CHE MAI
    NÃO SIM COM HET EEN NIET NEE LET OP""".split()  # noqa: SIM905
)
ACRONYMS = frozenset("OK ID FBI CIA USA UK EU ATM API URL USB CEO FAQ IRS UPS IBM AI CPU GPU NAACP USPTO".split())  # noqa: SIM905
PRONOUNCEABLE = regex.compile(r"(?![IVXLC]{2,}$)[^.]*[AEIOUYÀ-ÆÈ-ÏÒ-ÖÙ-Ü][^.]*")


def _lower(word: str) -> str:
    return word.capitalize() if word.split("'")[0] == "I" else word.lower()


def calm(words: list[str], starts_sentence: bool) -> list[str]:
    """Lower the case of shouted words. `words` holds one phrase, with "" for what is not a plain word."""
    calmed: list[str] = []
    for upper, group in groupby(words, str.isupper):
        run = list(group)
        if upper:
            sayable = [word for word in run if word not in ACRONYMS and PRONOUNCEABLE.fullmatch(word)]
            whole_phrase = len(run) == len(words) and sum(len(word) > 1 for word in sayable) > 1
            if whole_phrase or any(word in COMMON or len(word) > 4 for word in sayable):
                run = [_lower(word) if word in sayable else word for word in run]
                if starts_sentence and not calmed:
                    run[0] = run[0][0].upper() + run[0][1:]
        calmed += run
    return calmed
