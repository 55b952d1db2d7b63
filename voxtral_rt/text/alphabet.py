"""The last gate before the model: what is outside its scripts or its alphabet is spelled out, folded or refused."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import regex

from voxtral_rt.errors import InvalidTextError
from voxtral_rt.text.language import Language
from voxtral_rt.text.segment import CLAUSE_MARKS, TERMINATORS
from voxtral_rt.text.vocabulary import VOCABULARIES

SCRIPTS = {"ar": "Arabic", "hi": "Devanagari"}
# Ligatures, wide and bold letters. Folding everything would turn 10² into 102.
STYLED = regex.compile(r"[\ufb00-\uffef\U0001d400-\U0001d7ff]+")
DIGIT_RUN = regex.compile(r"\d+")
SPACE_BEFORE_MARK = regex.compile(r" (?=[,.;:?!])")
FOLDS = {  # what Unicode decomposition does not cover
    **dict(zip("ßæœøłđðþıħ", ["ss", "ae", "oe", "o", "l", "d", "d", "th", "i", "h"], strict=True)),
    **dict.fromkeys(CLAUSE_MARKS, ","),
    **dict.fromkeys(TERMINATORS, "."),
    **dict.fromkeys("¿¡'", ""),
    **dict.fromkeys('-"()_', " "),
    "؟": "?",
}


@lru_cache(maxsize=32)
def _foreign_letters(languages: tuple[str, ...]) -> regex.Pattern[str]:
    if not set(languages) <= set(VOCABULARIES):
        return regex.compile("(?!)")  # a checkpoint trained on other languages: only its alphabet can tell
    scripts = {"Common", *(SCRIPTS.get(code, "Latin") for code in languages), "Latin"}
    return regex.compile(r"[^\P{L}" + "".join(rf"\p{{Script={script}}}" for script in sorted(scripts)) + "]")


class Alphabet:
    def __init__(self, letters: str | None, languages: Sequence[str], language: Language | None) -> None:
        self._letters = None if letters is None else frozenset(letters + " ")
        self.is_limited = letters is not None
        self._languages = tuple(languages)
        self._language = language
        self._foreign = _foreign_letters(self._languages)

    def has(self, text: str) -> bool:
        return self._letters is None or self._letters.issuperset(text)

    def fit(self, spoken: str, offset: int) -> str:
        """Rewrite one word in the alphabet. `offset` places it in the caller's text, for the error."""
        if not spoken.isascii():
            spoken = unicodedata.normalize("NFC", STYLED.sub(lambda m: unicodedata.normalize("NFKC", m[0]), spoken))
            if foreign := self._foreign.search(spoken):
                raise self._refusal(foreign[0], offset, f"it speaks only {', '.join(self._languages)}")
        if self.has(spoken):
            return spoken
        if language := self._language:
            spoken = DIGIT_RUN.sub(lambda m: m[0] if self.has(m[0]) else f" {language.literal(m[0])} ", spoken)
        spoken = " ".join("".join(self._fold(char, offset) for char in spoken).split())
        return SPACE_BEFORE_MARK.sub("", spoken)

    def _fold(self, char: str, offset: int) -> str:
        if self.has(char):
            return char
        bare = "".join(part for part in unicodedata.normalize("NFKD", char) if not unicodedata.combining(part))
        forms = [bare, FOLDS.get(char.lower()), bare.swapcase()] if not char.isnumeric() else []
        if self._language and (name := self._language.symbols.get(char)):
            forms.append(f" {name} ")
        if char in CLAUSE_MARKS + TERMINATORS:
            forms.append("")
        for form in forms:
            if form is not None and self.has(form):
                return form
        raise self._refusal(char, offset, "it is not in the model's alphabet")

    @staticmethod
    def _refusal(char: str, offset: int, reason: str) -> InvalidTextError:
        name = unicodedata.name(char, f"U+{ord(char):04X}")
        return InvalidTextError(
            f"this model cannot say {char!r} ({name}) in the word at offset {offset}: {reason}. "
            "Rewrite the word, or give it a lexicon entry"
        )
