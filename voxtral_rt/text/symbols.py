"""Symbols, addresses and spelled text. Without a language there are no names for them, so they stay as written."""

import string
import unicodedata

import regex

from voxtral_rt.errors import InvalidTextError
from voxtral_rt.text.language import Language
from voxtral_rt.text.markup import MAX_SPELLED_CHARS
from voxtral_rt.text.vocabulary import SYMBOLS

OPERATORS = {"<=": "≤", ">=": "≥", "!=": "≠", "==": "=", "&&": "&", "+/-": "±", "٪": "%"}
OPERATORS |= dict.fromkeys("⩽≦", "≤") | dict.fromkeys("⩾≧", "≥") | dict.fromkeys("≈≃≅", "≈")
# Pictures are decoration, except in these places. Each gives the symbol that it stands for there.
PICTURES = [
    (regex.compile(pattern), symbol)
    for pattern, symbol in [
        (r"(?<=[|:] *)[✓✔☑✅](?= *(?:[|,;.]|$))", "✓"),
        (r"(?<=[|:] *)[✗✘✕✖❌❎](?= *(?:[|,;.]|$))", "✗"),
        (r"[↑▲⬆](?= ?\p{Sc}?\d)", "↑"),
        (r"[↓▼⬇](?= ?\p{Sc}?\d)", "↓"),
        (r"(?<=\d ?)[✕✖⨯∗⋅∙](?= ?\d)", "×"),
        (r"(?<=\d ?)➕(?= ?\d)", "+"),
        (r"(?<=\d ?)➖(?= ?\d)", "−"),
        (r"(?<=\d ?)➗(?= ?\d)", "÷"),
        (r"(?<=\d ?)[★⭐](?![★⭐☆])", "*"),
    ]
]
ARROW_BETWEEN_NUMBERS = regex.compile(r"(?<=\d[%\p{Sc}]? ?)(?:->|[→➡])(?= ?\p{Sc}?\d)")
# What has no name here reaches the model as written. Arrows, bullets, boxes and pieces of brackets are layout.
MEANINGFUL = regex.compile(
    r"[\p{Sc}\p{Sm}‱′″♭♀♂--[|¬∙⋯⋮\u2190-\u21ff\u2320-\u266c\u27f0-\u297f--[♀♂]]]", regex.VERSION1
)
GREEK_LETTER = regex.compile(r"[\p{Greek}µ]")
FILE_NAME = regex.compile(r"\p{L}{3}\.\p{Ll}{2}|\.\p{Ll}{3}")  # notes.txt, not Ph.D
PARTS = regex.compile(r"\d+|[\p{L}\p{M}]+|\S")
CHARACTER = regex.compile(r"\X")
NUMBER_BEFORE = regex.compile(r"(?r)(?:\d|(?<clock>\d:\d\d|\d ?(?:[ap]\.?m\.?|[AP]\.?M\.?|h\d*)))[%\p{Sc}]? ?")
NUMBER_AFTER = regex.compile(r" ?(?:(?<clock>\d\d?(?::\d\d| ?(?i:[ap]\.?m|h)))|[\d\p{Sc}])")
SIGN_OR_BULLET = regex.compile(r"(?<=: )[-–] [\d\p{Sc}]")  # Balance: - $5
SURROGATE = regex.compile(r"\p{Cs}")
BETWEEN_VARIABLES = regex.compile(r"(?<= ). \p{L}\b|(?<=(?:^| )\p{L}).\p{L}\b(?!>)")
# A small model with an alphabet of its own cannot read a letter alone.
NAMES = "ay bee see dee ee eff gee aitch eye jay kay ell em en oh pee cue are ess tee you vee w ex why zee"
LETTER_NAMES = dict(zip(string.ascii_lowercase, NAMES.split(), strict=True)) | {"w": "double you"}
WEB_PREFIX = regex.compile(r"(?i)^https?://")


def spell(text: str) -> str:
    """Mark text to be read one character at a time."""
    if not 0 < len(text) <= MAX_SPELLED_CHARS or "<" in text:
        raise InvalidTextError(f"text to spell must have 1 to {MAX_SPELLED_CHARS} characters and no '<'")
    return f"<spell>{text}</spell>"


def say_spelled(text: str, language: Language | None, name_letters: bool) -> str:
    spoken = []
    for char in CHARACTER.findall(text):
        if char[0].isdecimal():
            spoken.append(language.digits(char[0]) if language else char[0])
        elif name_letters and language and language.code == "en" and char.lower() in LETTER_NAMES:
            spoken.append(LETTER_NAMES[char.lower()])
        elif char[0].isalpha():
            spoken.append(char.upper() if len(char.upper()) == len(char) else char)
        elif char in SYMBOLS or unicodedata.category(char[0]) == "Sc":
            spoken.append(language.symbols.get(char, char) if language else char)
    return ", ".join(spoken)


def say_word(word: str, language: Language | None) -> str:
    if not word.isascii() and GREEK_LETTER.fullmatch(word):  # a symbol such as π, not Greek text
        name = unicodedata.name(unicodedata.normalize("NFKC", word)[0], word)
        return name.split()[-1].lower().replace("lamda", "lambda")
    return say_address(word, language) if "." in word and FILE_NAME.search(word) else word


def say_address(address: str, language: Language | None) -> str:
    address = WEB_PREFIX.sub("", address)
    if not language:
        return address
    names = (
        language.digits(part) if part.isdecimal() else part if part[0].isalpha() else language.symbols.get(part)
        for part in PARTS.findall(address)
    )
    return " ".join(filter(None, names))


def say_literally(number: str, language: Language) -> str:
    """An ambiguous number, for a model without digits: name what is written and interpret nothing."""
    names = language.symbols | {
        ".": language.point,
        ",": language.comma,
        "–": language.symbols["-"],
        "−": language.minus,
    }
    parts = [part for part in PARTS.findall(number) if part not in ":'()"]
    if parts[0] in "$€£₹":
        parts.append(parts.pop(0))
    return " ".join(language.literal(part) if part.isdecimal() else names.get(part, part) for part in parts)


def say_dash(token: regex.Match[str], language: Language | None) -> str:
    """A dash is a pause, except after a number or a colon and before a number. That may be a range or a minus."""
    if SIGN_OR_BULLET.match(token.string, token.start()):
        return "-"
    before = NUMBER_BEFORE.match(token.string, 0, token.start())
    after = before and NUMBER_AFTER.match(token.string, token.end())
    if not (before and after):
        return ""
    is_span = after["clock"] and (before["clock"] or not after[0].startswith(" "))
    return language.to if language and is_span else "-"


def say_picture(token: regex.Match[str], language: Language | None) -> str:
    """An emoji, an arrow or a mark in a table, where it stands for a word."""
    text, start = token.string, token.start()
    if ARROW_BETWEEN_NUMBERS.match(text, start):
        return language.to if language else "→"
    symbol = next((symbol for pattern, symbol in PICTURES if pattern.match(text, start)), "")
    return _name(symbol, language) if symbol else ""


def _name(symbol: str, language: Language | None) -> str:
    if not language:
        return symbol
    return language.minus if symbol == "−" else language.symbols.get(symbol.replace("≈", "~"), symbol)


def say_symbols(token: regex.Match[str], language: Language | None) -> str:
    """A lone symbol is said. A run of them is dropped."""
    text, (start, end) = token.string, token.span()
    before, after = text[start - 1 : start], text[end : end + 1]
    symbol = OPERATORS.get(token[0], token[0])
    if surrogate := SURROGATE.search(symbol):
        raise InvalidTextError(f"the text is not valid Unicode: it holds the lone surrogate U+{ord(surrogate[0]):04X}")
    if symbol in ("++", "#") and before.isalpha():  # C++, C#
        return symbol if not language else "sharp" if symbol == "#" else " ".join([language.symbols["+"]] * 2)
    if len(symbol) > 1 or symbol == "_" or (symbol == "#" and after.isalpha()):
        return ""
    if not symbol.isascii() and (picture := say_picture(token, language)):
        return picture
    before_number = NUMBER_AFTER.match(text, end)
    after_number = NUMBER_BEFORE.match(text, 0, start)
    if symbol in "<>" and not (before_number or after_number or BETWEEN_VARIABLES.match(text, start)):
        return ""  # a bracket, or a path through menus
    if symbol.isnumeric() or (symbol == "^" and before_number):
        return symbol
    if (symbol == "~" and not before_number) or symbol in "↑↓✓✗" or not (symbol in SYMBOLS or MEANINGFUL.match(symbol)):
        return ""
    if not language:
        return symbol
    if symbol == "#" and after.isalnum():
        return "" if text[:start].rstrip().lower().endswith(language.number.lower()) else language.number
    if before_number and after_number and symbol in "*~":
        return language.symbols["×"] if symbol == "*" else language.to
    return _name(symbol, language)
