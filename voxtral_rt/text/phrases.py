"""Cut raw text, as it arrives, into phrases that can be cleaned without looking at one another.

Each decision reads a fixed part of the text, and waits until all of that part is there. So the phrases do not
depend on how the text was cut into tokens.
"""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from voxtral_rt.text.abbreviations import SENTENCE_STARTERS, TRAILING, is_abbreviation, is_german_ordinal
from voxtral_rt.text.markup import MAX_SPELLED_CHARS, TERMINAL_CODE
from voxtral_rt.text.rules import TextRules
from voxtral_rt.text.segment import CLAUSE_MARKS, MARKS, Boundary
from voxtral_rt.text.symbols import SIGN_OR_BULLET

MAX_PHRASE_CHARS = 2_000  # bounds the buffer, and with it the work per token, whatever the text
SHORT_LINE_CHARS = 30  # nobody wraps text narrower than this, so a shorter line was ended on purpose
SHORT_ITEM_CHARS = 50  # a longer item may be a numbered paragraph, wrapped
LINE_HEAD_CHARS = 80

# White space, or a place where the space may be missing: after Hindi and Arabic marks, and in "check.Your".
GAP = regex.compile(r"[\s\ufeff]+|(?<=[।॥؟،؛])(?=\p{L})|(?<=\p{Ll}[.!?])(?=\p{Lu})")
SIGNS = r"\p{Sc}№§±≈≤≥−↑↓▲▼⬆⬇"  # they open an expression, so they never trail a phrase as an emoji does
# Matched backwards from a gap: a word, its marks, and what is silent after them (closers, emoji, closing tags).
TAIL = regex.compile(
    r"(?r)(?:(?<before>\p{L}*+)\s++)?(?<prefix>\S*+)(?<word>[\p{L}\p{M}\d]*+(?:[.'’](?<=[\p{L}\p{M}\d].)[\p{L}\p{M}\d]++)*)"
    r"(?<inner>[*_`\"'”’»)\]]*+)\s?(?<marks>[.!?…।॥؟,;:،؛—]++)"
    rf"(?<closers>(?:</\w+>|[^\p{{L}}\p{{N}}{SIGNS}.!?…।॥؟,;:،؛—])*+)"
)
WORD_AHEAD = regex.compile(r"\S*+(?=\s)")
LETTER = regex.compile(r"[\p{L}\p{N}]")
SPOKEN = regex.compile(rf"[\p{{L}}\p{{N}}{SIGNS}]")
WRAPPED_AT_HYPHEN = regex.compile(r"(?<=\p{L}-)\s+\p{L}")
CAPITALISED = regex.compile(r"\p{Lu}[\p{Ll}'’]*[,.!?]?")
WORD_END = regex.compile("['’,]")
ADDRESS = regex.compile(r"@|://|^www\b")
CLOSED_NUMBER = regex.compile(r"\p{Sc}[\d,]+\.\d\d$|\d:\d\d$")  # no digit can follow the full stop
LAST_WORD = regex.compile(r"(?r)\S*+")
ITEM_NUMBER = regex.compile(r"[\s>#*_]*(\d{1,3})\.[*_]*")
OWN_LINE = regex.compile(r"\s*(?:#{1,6}\s|```|~~~|\||[-=*_]{3,}\s*$|\*\*[^*]+\*\*:?$)|.*[\p{So}\ufe0f|]$")
ITEM_LINE = regex.compile(r"[\s>]*(?:[-*+•‣◦]|\d{1,3}[.)])\s")
LABEL_LINE = regex.compile(r"[*_]*\p{Lu}[\p{L} ]{0,24}[*_]*:")
STARTS_BLOCK = regex.compile(r"#{1,6}$|```|~~~|\||[-=*_]{3,}$|[•‣◦*+]$|\p{So}|1[.)]$")
STARTS_ITEM = regex.compile(r"-$|\d{1,3}[.)]$")
OPEN_SPELLING = regex.compile(rf"(?ri)<spell>[^<]{{0,{MAX_SPELLED_CHARS}}}")
# A phrase that has no marks is cut between two plain words, so never inside an amount, an address or a tag.
PLAIN_GAP = regex.compile(r"(?<=(?:^|\s)[\p{L}\p{M}]+\s+[\p{L}\p{M}']+)\s+\p{L}")


class Phrase(NamedTuple):
    text: str  # with the white space that follows it
    start: int
    starts_line: bool
    boundary: Boundary


class _Undecided(Exception):
    """The decision needs text that has not arrived."""


class PhraseScanner:
    def __init__(self, rules: TextRules) -> None:
        self._language = rules.language.code if rules.language else None
        self._joined = rules.lexicon.joined
        self._max_words = max(12, rules.max_segment_chars // 5)
        self._text = ""  # the open phrase and what has arrived after it
        self._open_code = ""  # the start of a terminal code, which follows _text
        self._offset = 0  # of _text in the turn
        self._scanned = 0  # no gap before this place in _text ends the phrase
        self._words = 0
        self._starts_line = True
        self._line = ""  # the head of the line on which the open phrase starts

    def push(self, token: str) -> Iterator[Phrase]:
        if self._open_code or "\x1b" in token:
            token = self._mask_codes(self._open_code + token)
        taken = 0
        while taken < len(token):
            room = MAX_PHRASE_CHARS - len(self._text)
            self._text += token[taken : taken + room]
            taken += room
            while phrase := self._next():
                yield phrase
            if len(self._text) == MAX_PHRASE_CHARS:
                word = LAST_WORD.match(self._text)
                assert word
                yield self._cut(word.start() or MAX_PHRASE_CHARS, Boundary.WORD)

    def finished_sentence(self) -> Phrase | None:
        """The open phrase, if it reads as a whole sentence although nothing follows it yet."""
        gap = GAP.search(self._text, self._scanned)
        end = gap.start() if gap else len(self._text)
        if gap and SPOKEN.search(self._text, end):  # a decision is waiting for the rest of the next word
            tail = TAIL.match(self._text, 0, end)
            sure = tail and gap[0] and self._ends_sentence_alone(tail, spaced=True) and not tail["word"].isdecimal()
            return self._cut(gap.end(), Boundary.SENTENCE) if sure else None
        end = len(self._text.rstrip().rstrip("\ufeff"))
        if OPEN_SPELLING.match(self._text, 0, end):
            return None
        breaks = _count_breaks(self._text[end:])
        tail = TAIL.match(self._text, 0, end)
        line = self._line_before(end)
        if (
            breaks > 1
            or (breaks and (OWN_LINE.match(line) or ITEM_LINE.match(line)))
            or (tail and self._ends_sentence_alone(tail, spaced=end < len(self._text)))
        ):
            return self._cut(len(self._text), Boundary.PARAGRAPH if breaks > 1 else Boundary.SENTENCE)
        return None

    def rest(self) -> list[Phrase]:
        """Everything, as if the text ended here."""
        phrases = []
        while phrase := self._next(final=True):
            phrases.append(phrase)
        return [*phrases, self._cut(len(self._text), Boundary.WORD)]

    def _mask_codes(self, text: str) -> str:
        """Make terminal codes invisible, as a byte order mark is, and keep every offset."""
        text = TERMINAL_CODE.sub(lambda code: "\ufeff" * len(code[0]), text)
        begun = TERMINAL_CODE.search(text, partial=True)
        end = begun.start() if begun else len(text)
        self._open_code = text[end:]
        return text[:end]

    def _next(self, final: bool = False) -> Phrase | None:
        text = self._text
        while gap := GAP.search(text, self._scanned):
            start, end = gap.span()
            self._scanned = start
            if end == len(text):
                return None
            try:
                boundary = self._judge(text + " " if final else text, start, end)
            except _Undecided:
                return None
            if boundary:
                return self._cut(end, boundary)
            self._scanned = max(end, start + 1)
            self._words += 1
        self._scanned = len(text)
        return None

    def _cut(self, end: int, boundary: Boundary) -> Phrase:
        text = self._text[:end]
        phrase = Phrase(text, self._offset, self._starts_line, boundary)
        self._line = self._line_before(end)[:LINE_HEAD_CHARS]
        self._starts_line = not self._line.strip(" \t\ufeff")
        self._text, self._offset, self._scanned, self._words = self._text[end:], self._offset + end, 0, 0
        return phrase

    def _line_before(self, end: int) -> str:
        return f"{self._line}{self._text[:end]}.".splitlines()[-1][:-1].lstrip("\ufeff")

    def _judge(self, text: str, start: int, end: int) -> Boundary | None:
        """What kind of boundary the gap text[start:end] is. At least one character follows it."""
        breaks = 0 if text[start:end] == " " else _count_breaks(text[start:end])
        if breaks > 1:
            return Boundary.PARAGRAPH
        if not start:
            return Boundary.WORD if end else None
        plain = text[start - 1].isalnum()
        if plain and not breaks and self._words < self._max_words:
            return None
        if OPEN_SPELLING.match(text, 0, start) or (breaks and WRAPPED_AT_HYPHEN.match(text, start)):
            return None
        if not (plain or breaks or text[end].isalnum() or SPOKEN.search(_word_at(text, end))):
            return None  # a closer or an emoji belongs to this phrase
        if not breaks and SIGN_OR_BULLET.match(text, start - 1, end + 1):
            return None
        if self._joined and not breaks and text[:start].split()[-1].lower().rstrip(MARKS) in self._joined:
            return None
        tail = None if plain else TAIL.match(text, 0, start)
        boundary = self._judge_marks(tail, text, end, breaks) if tail else None
        if breaks and boundary is not Boundary.SENTENCE and self._ends_line(text, start, end, bool(tail)):
            return Boundary.SENTENCE
        if not boundary and self._words >= self._max_words and PLAIN_GAP.match(text, start):
            return Boundary.WORD
        return boundary

    def _judge_marks(self, tail: regex.Match[str], text: str, end: int, breaks: int) -> Boundary | None:
        word, marks, first = tail["word"], tail["marks"], text[end]
        if tail.end() == end:  # no space
            if marks[-1] in ".!?":
                glued = not tail["prefix"] and "." not in word and not self._is_abbreviation(tail)
                is_word = glued and CAPITALISED.fullmatch(_word_at(text, end))
                return Boundary.SENTENCE if is_word else None
        elif not first.isalnum():
            letter = LETTER.search(_word_at(text, end))
            first = letter[0] if letter else first
        if marks[-1] in CLAUSE_MARKS + "—":
            goes_on = comma_goes_on(word, first) if marks == "," else marks == ":" and first.isdecimal()
            return None if goes_on and not tail["closers"] else Boundary.CLAUSE
        if marks.endswith(("..", "…")):
            return Boundary.CLAUSE if first.islower() else Boundary.SENTENCE
        if marks != ".":
            return Boundary.CLAUSE if first.islower() and tail["closers"] else Boundary.SENTENCE
        if self._is_item_number(tail):
            return None
        if self._is_abbreviation(tail):
            ends = word.lower() in TRAILING or (len(word) == 1 and word.isupper())
            starter = ends and first.isupper() and WORD_END.split(_word_at(text, end))[0] in SENTENCE_STARTERS
            return Boundary.SENTENCE if starter else None
        if (
            self._may_be_ordinal(word)
            and first.isalpha()
            and is_german_ordinal(tail["before"] or "", _word_at(text, end))
        ):
            return None
        if 0 < len(word) <= 4 and (first.islower() or text[end].isdecimal()) and not tail["closers"]:
            return None  # probably an abbreviation that no list has
        return Boundary.SENTENCE

    def _is_abbreviation(self, tail: regex.Match[str]) -> bool:
        is_unit = len(tail["word"]) == 1 and LETTER.search(tail["prefix"])  # km/h, 20°C
        return not tail["inner"] and not is_unit and is_abbreviation(tail["word"], self._language)

    def _may_be_ordinal(self, word: str) -> bool:
        return self._language in ("de", None) and word.isdecimal() and len(word) <= 3

    def _is_item_number(self, tail: regex.Match[str]) -> bool:
        number = ITEM_NUMBER.fullmatch(tail.string, 0, tail.end())
        return bool(number and (self._starts_line or number[1] == "1"))

    def _ends_line(self, text: str, start: int, end: int, has_mark: bool) -> bool:
        """Whether a single line break was meant, as after a heading or an item, or only wraps the text."""
        line = self._line_before(start)[:LINE_HEAD_CHARS]
        if OWN_LINE.match(line):
            return True
        word = _word_at(text, end)
        if word == ">" and line.startswith(">"):
            word = _word_at(text, end + 2) or word
        in_item, short = bool(ITEM_LINE.match(line)), len(line) + 1 + len(word) < SHORT_LINE_CHARS
        if STARTS_BLOCK.match(word) or (STARTS_ITEM.match(word) and (has_mark or in_item or short)):
            return True
        if word == "-":
            return not _word_at(text, end + 2)[:1].islower()
        if word[0].islower() or has_mark:
            return False
        indented = text[end - 1] in " \t"
        return (
            short
            or (in_item and not indented and len(line) + len(word) < SHORT_ITEM_CHARS)
            or bool(LABEL_LINE.match(line) and LABEL_LINE.match(word))
        )

    def _ends_sentence_alone(self, tail: regex.Match[str], spaced: bool) -> bool:
        word, marks = tail["word"], tail["marks"]
        if marks[-1] in CLAUSE_MARKS + "—":
            return False
        whole = tail["prefix"] + word
        if not spaced and not tail["closers"] and ADDRESS.search(whole):
            return whole.endswith((".com", ".org", ".net", ".edu", ".gov"))
        if marks != "." or tail["closers"].strip():
            return not self._is_item_number(tail)
        if word[-1:].isdecimal():
            ordinal = self._may_be_ordinal(word) and is_german_ordinal(tail["before"] or "", "")
            closed = CLOSED_NUMBER.search(whole)
            return not (ordinal or self._is_item_number(tail)) and (spaced or bool(closed))
        return word.lower() in TRAILING or not self._is_abbreviation(tail)


def _count_breaks(space: str) -> int:
    return len(f"{space}.".splitlines()) - 1


def _word_at(text: str, start: int) -> str:
    if word := WORD_AHEAD.match(text, start):
        return word[0]
    raise _Undecided


def comma_goes_on(word: str, next_char: str) -> bool:
    """Whether a comma may be inside a date or an address: "May 3, 2024", "12, rue Lepic", "Salem, Oregon"."""
    if word.rstrip(",").isdecimal():
        return True
    return word[:1].isupper() and (next_char.isupper() or next_char.isdecimal())
