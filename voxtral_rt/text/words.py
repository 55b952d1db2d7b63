"""Turn one phrase into the words that the model will be given, each with its place in the caller's text."""

from dataclasses import dataclass

import regex

from voxtral_rt.text.abbreviations import expand_english, expand_meridiem
from voxtral_rt.text.amounts import CURRENCY_PREFIX
from voxtral_rt.text.markup import MAX_SPELLED_CHARS, strip_markup
from voxtral_rt.text.numbers import read_number
from voxtral_rt.text.phrases import Phrase, comma_goes_on
from voxtral_rt.text.rules import TextRules
from voxtral_rt.text.segment import CLAUSE_MARKS, MARKS, RANK, TERMINATORS, Boundary
from voxtral_rt.text.shouting import calm
from voxtral_rt.text.symbols import (
    say_address,
    say_dash,
    say_literally,
    say_picture,
    say_spelled,
    say_symbols,
    say_word,
)

LETTERS = r"\p{L}[\p{L}\p{M}\u200c]*+"
SYMBOL = r"""[^\p{L}\p{N}\s.!?…।॥؟,;:،؛'"“”«»()|—–¿¡\p{Extended_Pictographic}]"""
TOKEN = regex.compile(
    r"(?<word>\p{Latin}?\p{Ll}++(?<!Rs|º))(?=[,;!?]?(?: |$))"  # the common case first
    rf"|(?i:<spell>)(?<spelled>[^<]{{1,{MAX_SPELLED_CHARS}}})(?i:</spell>)"
    r"|(?<address>(?:(?i:https?://|www\.)\S*|\w[\w.+-]{0,63}+@[\w-]++\.[\w.-]*|\w[\w-]{0,63}+\.(?:com|org|net|io)/\S*)"
    r"[\p{L}\d])|(?<numero>[Nn]\.?[°º]|№)"
    rf"|(?<number>(?:(?<![\p{{L}}\p{{N}}%\p{{Sc}}]|[\dm]\. ?|\d )[-−+]|\((?=\+?\d{{1,5}}\) ?\d)\+?)?"
    rf"(?:(?:{CURRENCY_PREFIX}|\p{{Sc}}) ?[-−]?)?(?:(?<![^\s\p{{Sc}}(])\.|\p{{Latin}}[\p{{Latin}}-]{{0,20}}+)?"
    r"[\d½¼¾⅓⅔](?:[\p{L}\p{M}\p{N}]|[.,:/'٫٬^–-](?=\d)|-(?=\p{L})|,-(?!\d)|(?<=\b\d{1,3}) (?=\d{3}\b))*+[%٪°]?)"
    rf"|(?<word>{LETTERS}(?:['.·-]{LETTERS})*+[²³\u2080-\u2089]*+)"
    r"|(?<symbols>[<>!=]=|\+/-|(?<=\d ?)[\p{Sc}%‰°](?!\p{Sc}))"  # a number's sign is no part of a run: 5€/kg
    r"|(?<marks>[.!?…।॥؟,;:،؛]++)|(?<quote>['\"“”„‟«»‹›‚])|(?<opener>[¿¡])"
    r"|(?<pause>[-=]++>|[—―|(){}→⇒•·]|--++)|(?<hyphen>(?<=\w)-(?=\p{L}))|(?<dash>[-–])"
    r"|(?<emoji>\p{Extended_Pictographic})"
    rf"|(?<symbols>.(?:(?![-−+]?\p{{Sc}}? ?(?<=\p{{Sc}} ?|[-−+])\d|<spell>){SYMBOL})*+)",
    regex.DOTALL,
)
ELISION = regex.compile(r"(?i)(?:s|t|n|em|tis|twas|til|cause|\d0s)\b")
JOINS_NEXT = regex.compile(r".*'|و?(?:[وبلكف]|ال|بال|لل)")  # dell'8%, و3
LENGTH_MARKS = {"'": "feet", '"': "inches"}
LOOK_ALIKE_MARKS = str.maketrans("。！？，；：۔‼⁉", ".!?,;:.!?")


@dataclass(slots=True)
class Draft:
    """A word that is not yet in a segment."""

    body: str
    start: int
    end: int
    plain: bool  # as written, and not a number, an address or a lexicon entry
    mark: str = ""  # the one punctuation mark after it
    boundary: Boundary = Boundary.WORD
    stop: int = 0  # where a segment that ends with this word ends

    def add_marks(self, marks: str) -> None:
        """Keep one mark of a run: a question outranks the rest, and a terminator outranks a comma."""
        if ".." in marks or "…" in marks:  # the model says an ellipsis badly
            marks = marks.replace(".", "").replace("…", "") + ","
        elif marks[0] == "." and marks[1:2] in (",", ";", ":") and not self.mark:  # "p.m.,"
            self.body, marks = self.body + ".", marks[1:]
        self.mark = min(self.mark + marks, key="?؟!।॥.:;؛,،".index)

    def end_on(self, boundary: Boundary) -> None:
        """Strengthen the boundary after this word; a sentence gets a terminator."""
        if RANK[boundary] > RANK[self.boundary]:
            self.boundary = boundary
        if RANK[boundary] >= RANK[Boundary.SENTENCE] and self.mark != ":":
            self.mark = self.terminator

    @property
    def terminator(self) -> str:
        if self.mark and self.mark in TERMINATORS:
            return self.mark
        return "।" if "\u0900" <= self.body[-1] <= "\u097f" else "."


class WordReader:
    """Reads the phrases of one turn, in order."""

    def __init__(self, rules: TextRules) -> None:
        self._rules = rules
        self._language = rules.language
        # The released model reads abbreviations by their context. A small one has never seen them.
        self._expands = rules.alphabet.is_limited and rules.language is not None and rules.language.code == "en"
        self._open_quotes: set[str] = set()  # where none is open, ' is an apostrophe and " after a digit is inches
        self._starts_sentence = True

    def read(self, phrase: Phrase) -> list[Draft]:
        text, origins = strip_markup(phrase.text, phrase.start, phrase.starts_line)
        text = text if text.isascii() else text.translate(LOOK_ALIKE_MARKS)
        drafts = self._scan(text, use_lexicon=True)
        if any(draft.plain and draft.body.isupper() for draft in drafts):
            plain = [draft.body if draft.plain else "" for draft in drafts]
            for draft, word in zip(drafts, calm(plain, self._starts_sentence), strict=True):
                draft.body = word or draft.body
        if drafts and self._starts_sentence and not text[drafts[0].start].isalpha() and drafts[0].body[0] != "'":
            drafts[0].body = drafts[0].body[0].upper() + drafts[0].body[1:]  # a number that opens a sentence
        taken = 0  # one written character, such as ℃, can give two words
        for draft, after in zip(drafts, [*drafts[1:], None], strict=False):
            if after and draft.mark and draft.mark in CLAUSE_MARKS:
                goes_on = text[draft.end - 1] == "," and comma_goes_on(text[draft.start : draft.end], text[after.start])
                draft.boundary = Boundary.WORD if goes_on else Boundary.CLAUSE
            draft.start, draft.end = max(origins[draft.start], taken), origins[draft.end - 1] + 1
            taken = draft.end
            draft.stop = max(draft.end, origins[after.start]) if after else draft.end
            draft.body = self._rules.alphabet.fit(draft.body, draft.start)
        ends_sentence = RANK[phrase.boundary] >= RANK[Boundary.SENTENCE]
        self._starts_sentence = ends_sentence or (self._starts_sentence and not drafts)
        if phrase.boundary is Boundary.PARAGRAPH:
            self._open_quotes.clear()
        return [draft for draft in drafts if draft.body]

    def _scan(self, text: str, use_lexicon: bool) -> list[Draft]:
        """Offsets in the result refer to `text`."""
        drafts: list[Draft] = []
        opener, position, spoken_end = "", 0, -1
        while position < len(text):
            start = position
            if text[start] == " ":
                position += 1
                continue
            last = drafts[-1] if drafts else None
            touches = last is not None and last.end == start
            if use_lexicon and (entry := self._look_up(text, start)):
                kind, position = "entry", entry[1]
                parts = self._scan(" ".join(entry[0].split()), use_lexicon=False)
                spoken = " ".join(part.body + part.mark for part in parts).rstrip(MARKS)
                if position - start > 1 and text[position - 1] in MARKS and not text[position:].strip():
                    position -= 1  # the entry's last mark also ends the phrase
            else:
                token = TOKEN.match(text, start)
                assert token
                assert token.lastgroup
                kind = token.lastgroup
                spoken, position = self._say(kind, token)
            written = text[start:position]
            if kind == "opener" or (written == "'" and not touches and ELISION.match(text, position)):
                opener = "" if text[position : position + 1].isdecimal() and written == "'" else written
            elif kind == "quote":
                spoken = self._quote(text, start)
            elif last and kind == "marks":
                last.add_marks(written)
            elif last and kind in ("pause", "dash") and not spoken and not last.mark:
                last.mark = ","
            if not spoken:
                if last and (touches or kind == "marks") and not opener:
                    last.end = position
                continue
            as_written = kind != "entry" and (not self._language or spoken == "'")
            if last and spoken_end == start and (as_written or JOINS_NEXT.fullmatch(last.body)):
                last.body, last.end, last.plain = last.body + spoken, position, last.plain and spoken == "'"
            else:
                drafts.append(Draft(opener + spoken, start, position, kind == "word" and spoken == written))
            opener, spoken_end = "", position
        return drafts

    def _look_up(self, text: str, start: int) -> tuple[str, int] | None:
        return self._rules.lexicon.match(text, start) or (expand_english(text, start) if self._expands else None)

    def _say(self, kind: str, token: regex.Match[str]) -> tuple[str, int]:
        """The words for a token, or "" if it is silent, and where the text goes on."""
        language, written, end = self._language, token[0], token.end()
        match kind:
            case "word":
                return say_word(written, language), end
            case "number":
                if language and (read := read_number(token.string, token.start(), language)):
                    return expand_meridiem(read[0], token.string, read[1]) if self._expands else read
                if language and not self._rules.alphabet.has(written):
                    return say_literally(written, language), end
                closes = written[0] == "(" and token.string[end] == ")"
                return written + ")" * closes, end + closes
            case "numero":
                return language.number if language else written, end
            case "spelled":
                return say_spelled(token["spelled"], language, self._rules.alphabet.is_limited), end
            case "address":
                return say_address(written, language), end
            case "dash":
                dash = say_dash(token, language)
                return language.symbols[
                    "-"
                ] if language and dash == "-" and self._rules.alphabet.is_limited else dash, end
            case "symbols":
                return say_symbols(token, language), end
            case "emoji" | "pause":
                return say_picture(token, language), end
        return "", end

    def _quote(self, text: str, position: int) -> str:
        """Quotation marks are silent. Give what this mark is, if it is not one."""
        mark, before, after = text[position], text[position - 1 : position], text[position + 1 : position + 2]
        if mark in self._open_quotes:
            self._open_quotes.remove(mark)
        elif mark == "'" and (before.isalpha() or (before.isdecimal() and after.isalpha())):
            return mark
        elif mark in LENGTH_MARKS and before.isdecimal() and not after.isalpha():
            return LENGTH_MARKS[mark] if self._language and self._language.code == "en" else mark
        elif mark in "'\"" and after.strip():
            self._open_quotes.add(mark)
        return ""
