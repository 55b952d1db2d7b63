"""Numbers into words. Each reader gives None unless it is sure of the value; then the text stays as written."""

from collections.abc import Callable

import regex

from voxtral_rt.text.amounts import CURRENCY, CURRENCY_PREFIX, DIGITS, SCALE, UNIT, read_amount
from voxtral_rt.text.dates import MERIDIEM, read_date, read_decade, read_ordinal, read_time
from voxtral_rt.text.language import Language
from voxtral_rt.text.neighbours import Match, previous_word

END = r"(?![\p{L}\p{M}\p{N}]|[.,:/'^-]\d)"  # the expression is whole
DIGIT_RUN = regex.compile(r"\d+")
NO_CODE = regex.compile(r"[^\D0٠०]\d{0,14}(?:(?:[-–]|[eE]-?)\d+|\p{Ll}{1,2})?")  # 3-1, 1e-5, 5m
CODE_PART = regex.compile(r"\d+|[\p{L}\p{M}]+")


def _phone(match: Match, language: Language) -> str | None:
    groups = DIGIT_RUN.findall(match[0])
    if sum(map(len, groups)) < 7:
        return None
    in_pairs = language.code == "fr"
    spoken = ", ".join(language.literal(g) if in_pairs and len(g) == 2 else language.digits(g) for g in groups)
    return f"{language.symbols['+']} {spoken}" if "+" in match[0] else spoken


def _height(match: Match, language: Language) -> str | None:
    feet, inches = (language.cardinal(int(part)) for part in match.groups())
    return f"{feet} foot {inches}" if language.code == "en" else None


def _version(match: Match, language: Language) -> str | None:
    parts = match["parts"].split(".")
    if len(parts) == 2 and not (match["v"] or previous_word(match).lower().startswith(("versi", "versã"))):
        return None
    if not match["v"] and all(len(part) == 3 for part in parts[1:]) and len(parts) != 4:
        return None  # it may be grouped thousands
    point = language.point if language.code in ("en", "hi") else language.symbols["."]
    return f"{match['v'] or ''} {f' {point} '.join(map(language.literal, parts))}".lstrip()


def _code(match: Match, language: Language) -> str | None:
    """Letters and digits (B12, XJ9-4471), or digits that are no quantity (007)."""
    written = match[0]
    if NO_CODE.fullmatch(written):
        return None
    parts = CODE_PART.findall(written)
    has_letters = any(not part.isdecimal() for part in parts)
    for index, part in enumerate(parts):
        if part.isdecimal():
            parts[index] = language.literal(part) if has_letters and len(part) <= 2 else language.digits(part)
    return (" " if has_letters else ", ").join(parts)


def _compound(match: Match, language: Language) -> str | None:
    return f"{language.cardinal(int(match['value']))}-{match['rest']}"


def _fraction(match: Match, language: Language) -> str | None:
    if language.code != "en":
        return None
    part = {"½": "one half", "¼": "one quarter", "¾": "three quarters", "⅓": "one third", "⅔": "two thirds"}[match[2]]
    return f"{language.cardinal(int(match[1]))} and {part.replace('one', 'a')}" if match[1] else part


READERS: list[tuple[regex.Pattern[str], Callable[[Match, Language], str | None]]] = [
    (regex.compile(f"(?:{pattern}){end}"), reader)
    for pattern, end, reader in [
        (r"(?<year>\d{4})-(?<month>\d\d)-(?<day>\d\d)", END, read_date),
        (r"(?<day>\d\d?)(?<mark>[./-])(?<month>\d\d?)\g<mark>(?<year>\d{4})", END, read_date),
        (
            rf"(?<hour>\d\d?)(?::(?<minute>\d\d)|\.(?<minute>\d\d)(?= ?(?:Uhr|uur|बजे|{MERIDIEM}))"
            rf"|(?= ?{MERIDIEM})| ?(?<noun>h)(?: ?(?<minute>\d\d)(?:min)?)?|(?= Uhr))"
            rf"(?: ?(?<meridiem>{MERIDIEM})| (?:Uhr|uur|बजे)|(?<=:00) (?<oclock>o'clock)|(?<=:\d\d) ?(?<noun>h))?",
            r"(?![\p{L}\p{N}]|[.,:]\d)",
            read_time,
        ),
        (
            r"\(?\+\d{1,15}\)?(?:[ .-]?\(\d{1,4}\)[ .-]?\d{1,10}|[ .-]\d{1,10}){0,6}(?<!\+\d{1,3}(?:[ .]\d{3}){1,2})"
            r"|(?:1[ -])?\(\d{2,5}\) ?\d{2,5}(?:[ .-]?\d{2,5}){1,3}"
            r"|(?!\d\d?[./-]\d\d?[./-]\d{4})[0٠०]\d{1,4}(?:(?:[ ./-]| / )\d{2,8}){1,5}"
            r"|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}|\d{3}-\d{4}(?<![05]0)|\d{4}(?: \d{4}){2,3}|\d{5} \d{5}|\d{3} \d{7}"
            r"|(?<=(?i:al|el|teléfono|número|numero|o|le|is|es):? )[6-9]\d\d \d{3} \d{3}"
            r"(?! ?\p{Sc}| (?:euros|de|hab))",
            END,
            _phone,
        ),
        (r"(?<value>\d{1,6})(?<suffix>\.?[\p{L}\p{M}]{1,3})", END, read_ordinal),
        (r"(?<value>\d{1,3})(?<suffix>\.)", "(?= )", read_ordinal),
        (
            r"(?<value>1\d\d0|20\d0|(?<=')[2-9]0|(?<=(?:the|his|her|their|my|your|early|mid|late)[ -])[2-9]0)'?s",
            END,
            read_decade,
        ),
        (r"""(\d)['′](?: (?=\d\d?["″]))?(\d\d?)(?:["″]|'')?""", END, _height),
        (r"(?:(\d{1,6}) ?)?([½¼¾⅓⅔])", "", _fraction),
        (r"(?<v>[vV])(?<parts>\d+(?:\.\d+)+)|(?<=(?i:versi\w+|versão) )(?<parts>\d+(?:\.\d+)+)", END, _version),
        (
            rf"(?<sign>[-−+])?(?:(?<currency>{CURRENCY_PREFIX}) ?(?<sign>[-−])?)?(?<digits>{DIGITS})"
            rf"(?:[-–](?:\g<currency>)?(?<digits>{DIGITS}))?(?:,[-–](?!\d))?"
            rf"(?: (?<scale>{SCALE})(?![\p{{L}}\p{{M}}])|(?<short>[kKmMBT]|bn))?"
            rf"(?:(?: ?(?<currency>{CURRENCY})| ?(?<unit>{UNIT}))"
            # In "5 $10 bills" the sign belongs to the second number.
            rf"(?![\p{{L}}\p{{M}}]| ?(?<=\p{{Sc}} ?)(?<!\d\p{{Sc}} ?)\d))?",
            r"(?:(?<per>/(?=\p{L})|(?(currency) / (?=\p{Ll})|(?!)))|" + END + r"(?(currency)|(?!(?<=\d)-\p{L})))",
            read_amount,
        ),
        (r"(?<v>)(?<parts>\d+(?:\.\d+){2,})", END, _version),
        (r"(?<value>[1-9]\d{0,3})-(?<rest>\p{L}\p{Ll}+(?:-\p{Ll}+)*)", END, _compound),
        (r"(?=[\p{L}\p{M}-]*\d)[\p{L}\p{M}\d]++(?:-[\p{L}\p{M}\d]++)*+", END, _code),
    ]
]


def read_number(text: str, start: int, language: Language) -> tuple[str, int] | None:
    """The words for the expression that starts here, and where it ends."""
    for pattern, reader in READERS:
        if (match := pattern.match(text, start)) and (spoken := reader(match, language)):
            return spoken, match.end()
    return None
