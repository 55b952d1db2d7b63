"""Turn one phrase into the words that the model will be given, each with its place in the caller's text."""

import unicodedata
from dataclasses import dataclass

import regex

from voxtral_rt.errors import InvalidTextError
from voxtral_rt.text.markup import MAX_SPELLED_CHARS, strip_markup
from voxtral_rt.text.numbers import CURRENCY_PREFIX, read_number
from voxtral_rt.text.phrases import Phrase
from voxtral_rt.text.rules import TextRules
from voxtral_rt.text.segment import CLAUSE_MARKS, MARKS, RANK, TERMINATORS, Boundary
from voxtral_rt.text.shouting import calm
from voxtral_rt.text.vocabulary import SYMBOLS

LETTERS = r"\p{L}[\p{L}\p{M}\u200c]*+"
TOKEN = regex.compile(
    rf"(?<space>\s++)|(?<word>(?!{CURRENCY_PREFIX})\p{{Latin}}++(?=[,;!?]?(?: |$)))"  # the common case first
    rf"|(?i:<spell>)(?<spelled>[^<]{{1,{MAX_SPELLED_CHARS}}})(?i:</spell>)"
    r"|(?<address>(?:(?i:https?://|www\.)\S*|[\w.+-]{1,64}@[\w-]+\.[\w.-]*|[\w-]{1,64}\.(?:com|org|net|io)/\S*)[\p{L}\d])"
    rf"|(?<number>(?:(?<![\p{{L}}\p{{N}}%])[-−+]|\((?=\+?\d{{1,5}}\) ?\d)\+?)?(?:(?:{CURRENCY_PREFIX}|\p{{Sc}}) ?[-−]?)?"
    r"(?:(?<!\S)\.|\p{Latin}[\p{Latin}-]{0,20})?[\d½¼¾⅓⅔](?:[\p{L}\p{M}\p{N}]|[.,:/'٫٬–-](?=\d)|-(?=\p{L}))*+[%٪]?)"
    rf"|(?<word>{LETTERS}(?:['.·-]{LETTERS})*+)"
    r"|(?<marks>[.!?…।॥؟,;:،؛]++(?![=]))|(?<quote>')|(?<opener>[¿¡])"
    r"|(?<pause>[-=]++>|[—–―|(){}→⇒•·]|(?<!\S)-++(?!\S)|--++)|(?<silent>[\"“”„‟«»‹›‚])"
    r"|(?<symbols>[<>!=]=|[^\p{L}\p{N}\s.!?…।॥؟,;:،؛'\"“”«»()|—–]++|.)",
    regex.DOTALL,
)
ELISION = regex.compile(r"(?i)(?:s|t|n|em|tis|twas|til|cause|\d0s)\b")
OPERATORS = {"<=": "≤", ">=": "≥", "!=": "≠", "==": "=", "&&": "&", "≈": "~", "−": "-", "٪": "%"}
GREEK = regex.compile(r"[\p{Greek}µ]")
SPELLED_PART = regex.compile(r"\X")
FULL_WIDTH_MARKS = str.maketrans("。！？，；：۔", ".!?,;:.")


def spell(text: str) -> str:
    """Mark text to be read one character at a time."""
    if not 0 < len(text) <= MAX_SPELLED_CHARS or "<" in text:
        raise InvalidTextError(f"text to spell must have 1 to {MAX_SPELLED_CHARS} characters and no '<'")
    return f"<spell>{text}</spell>"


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
        self._in_quote = False  # inside single quotes, where a ' after a word closes them
        self._starts_sentence = True

    def read(self, phrase: Phrase) -> list[Draft]:
        text, origins = strip_markup(phrase.text, phrase.start, phrase.starts_line)
        drafts = self._scan(text.translate(FULL_WIDTH_MARKS), use_lexicon=True)
        if any(draft.plain and draft.body.isupper() for draft in drafts):
            plain = [draft.body if draft.plain else "" for draft in drafts]
            for draft, word in zip(drafts, calm(plain, self._starts_sentence), strict=True):
                draft.body = word or draft.body
        stop = phrase.start + len(phrase.text)
        for draft in reversed(drafts):
            draft.start, draft.end, draft.stop = origins[draft.start], origins[draft.end - 1] + 1, stop
            stop = draft.start
        alphabet = self._rules.alphabet
        for draft in drafts:
            draft.body = alphabet.fit(draft.body, draft.start)
            if draft.mark == "…":
                draft.mark = ","
            if draft.mark and draft.mark in CLAUSE_MARKS and draft is not drafts[-1]:
                draft.boundary = Boundary.CLAUSE if draft.plain else Boundary.WORD
        self._starts_sentence = RANK[phrase.boundary] >= RANK[Boundary.SENTENCE] or (
            not drafts and self._starts_sentence
        )
        self._in_quote &= phrase.boundary is not Boundary.PARAGRAPH
        return [draft for draft in drafts if draft.body]

    def _scan(self, text: str, use_lexicon: bool) -> list[Draft]:
        """Offsets in the result refer to `text`."""
        drafts: list[Draft] = []
        prefix, position = "", 0
        while position < len(text):
            start = position
            token = TOKEN.match(text, start)
            assert token
            kind, position = token.lastgroup, token.end()
            if kind == "space":
                continue
            last = drafts[-1] if drafts else None
            touches = last is not None and last.end == start
            spoken = ""
            if use_lexicon and (entry := self._rules.lexicon.match(text, start)):
                kind, position = "entry", entry[1]
                parts = self._scan(entry[0], use_lexicon=False)
                spoken = " ".join(part.body + part.mark for part in parts).rstrip(MARKS + "…")
                position -= text[position - 1] == "." and not text[position:].strip()  # it also ends the sentence
            elif kind == "word":
                spoken = self._word(token[0])
            elif kind == "number":
                spoken, position = self._number(token)
            elif kind == "spelled":
                spoken = self._spell(token["spelled"])
            elif kind == "address":
                spoken = self._address(token[0])
            elif kind == "symbols":
                spoken = self._symbols(token)
            elif kind == "opener":
                prefix = token[0]
            elif kind == "quote":
                after_letter = touches and text[start - 1].isalpha()
                if last and after_letter and not self._in_quote:
                    last.body += "'"
                elif not touches and ELISION.match(text, position):
                    prefix = "" if text[position].isdecimal() else "'"
                else:
                    self._in_quote = not touches and text[position : position + 1].isalnum()
            elif last and kind == "marks":
                _add_marks(last, token[0])
            elif (
                last
                and kind == "pause"
                and not last.mark
                and not regex.match(r"\(\p{L}{1,2}\)", text, pos=start - (token[0] == ")") * 2 if start > 1 else start)
            ):
                last.mark = ","
            if spoken:
                drafts.append(
                    Draft(prefix + spoken, start - len(prefix), position, kind == "word" and spoken == token[0])
                )
                if (
                    last
                    and touches
                    and not self._language
                    and not last.mark
                    and kind != "entry"
                    and "_" not in text[start - 1]
                ):
                    if kind in ("symbols", "number") or not last.body[-1].isalnum():
                        last.body, last.end, last.plain = last.body + drafts.pop().body, position, False
                prefix = ""
            elif last and (touches or kind == "marks") and kind != "opener":
                last.end = position - len(prefix) if prefix else position
        return drafts

    def _word(self, word: str) -> str:
        if word.isascii() and "." not in word:
            return word
        if GREEK.fullmatch(word):  # a symbol, not Greek text
            return (
                unicodedata.name(unicodedata.normalize("NFKC", word)[0]).split()[-1].lower().replace("lamda", "lambda")
            )
        if regex.search(r"\p{L}{3}\.\p{Ll}{2}|\.\p{Ll}{3}", word):  # notes.txt, not Ph.D
            return self._address(word)
        return word

    def _number(self, token: regex.Match[str]) -> tuple[str, int]:
        if self._language and (read := read_number(token.string, token.start(), self._language)):
            return read
        if not self._rules.alphabet.has(token[0]) and self._language:
            return self._literal(token[0]), token.end()
        closes = token[0][0] == "(" and token.string[token.end()] == ")"
        return token[0] + ")" * closes, token.end() + closes

    def _literal(self, written: str) -> str:
        """An ambiguous number, for a model without digits: name what is written and interpret nothing."""
        language = self._language
        assert language
        names = language.symbols | {".": language.point, ",": language.comma, ":": "", "–": language.symbols["-"]}
        parts = regex.findall(r"\d+|\p{L}+|.", written)
        if parts[0] in "$€£₹":
            parts.append(parts.pop(0))
        return " ".join(language.literal(part) if part.isdecimal() else names.get(part, part) for part in parts)

    def _address(self, address: str) -> str:
        address = regex.sub(r"(?i)^https?://", "", address)
        if not (language := self._language):
            return address
        parts = regex.findall(r"\d+|[\p{L}\p{M}]+|.", address)
        spoken = (
            language.digits(p) if p.isdecimal() else p if p[0].isalpha() else language.symbols.get(p) for p in parts
        )
        return " ".join(filter(None, spoken))

    def _spell(self, text: str) -> str:
        language, spoken = self._language, []
        for char in SPELLED_PART.findall(text):
            if char[0].isdecimal():
                spoken.append(language.digits(char[0]) if language else char[0])
            elif char[0].isalpha():
                spoken.append(char.upper() if len(char.upper()) == len(char) else char)
            elif char in SYMBOLS:
                spoken.append(language.symbols[char] if language else char)
        return ", ".join(spoken)

    def _symbols(self, token: regex.Match[str]) -> str:
        """A lone symbol is said. Emoji and runs of symbols are dropped."""
        text, (start, end) = token.string, token.span()
        before, after = text[start - 1 : start], text[end : end + 1]
        symbol = OPERATORS.get(token[0], token[0])
        language = self._language
        if symbol in ("++", "#") and before.isalpha():  # C++, C#
            plus = f"{language.symbols['+']} " * 2 if language else ""
            return symbol if not language else "sharp" if symbol == "#" else plus.strip()
        if len(symbol) > 1:
            return ""
        if symbol.isnumeric():
            return unicodedata.normalize("NFKC", symbol).replace("⁄", "/")
        if (
            symbol in "-_"
            or (symbol == "#" and after.isalpha())
            or (symbol == "~" and not regex.match(r" ?[\d\p{Sc}]", text[end:]))
        ):
            return ""
        if symbol not in SYMBOLS and unicodedata.category(symbol) != "Sc":
            if unicodedata.category(symbol) == "Cs":
                raise InvalidTextError(
                    f"the text holds half of a surrogate pair (U+{ord(symbol):04X}), so it is not valid Unicode"
                )
            return ""
        if not language:
            return symbol
        if symbol == "#" and after.isdecimal():
            return "" if text[:start].rstrip().lower().endswith(language.number.lower()) else language.number
        if symbol == "*" and text[:start].rstrip()[-1:].isdecimal() and text[end:].lstrip()[:1].isdecimal():
            symbol = "×"
        return language.symbols.get(symbol, symbol)


def _add_marks(draft: Draft, marks: str) -> None:
    """Keep one mark of a run: a question outranks the rest, and a terminator outranks a comma."""
    if ".." in marks or "…" in marks:
        marks = marks.replace(".", "") + "…"
    elif marks[0] == "." and marks[1:2] in (",", ";", ":") and not draft.mark:  # "p.m.,"
        draft.body, marks = draft.body + ".", marks[1:]
    draft.mark = min(draft.mark + marks, key="?؟!।॥.…:;؛,،".index)
