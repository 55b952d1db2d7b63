"""Numbers into words. Each reader gives None unless it is sure of the value; then the text stays as written."""

import calendar
from collections.abc import Callable
from decimal import Decimal

import regex

from voxtral_rt.text.abbreviations import GERMAN_ARTICLES, is_german_ordinal
from voxtral_rt.text.language import MAX_DIGITS, Language, Noun
from voxtral_rt.text.vocabulary import CURRENCY_ALIASES, CURRENCY_CODES, UNITS

Match = regex.Match[str]


def _any_of(*names: str) -> str:
    return "|".join(regex.escape(name, literal_spaces=True) for name in sorted(names, key=len, reverse=True))


CURRENCY = _any_of(*"$€£₹", *CURRENCY_CODES, *CURRENCY_ALIASES)
CURRENCY_PREFIX = _any_of(
    *"$€£₹", *CURRENCY_CODES, *(a for a in CURRENCY_ALIASES if a.lower()[:4] not in "euros रुपये"), "EUR"
)
UNIT = _any_of(*UNITS, "%", "٪", "°", "° C", "° F")
SCALE = (
    r"(?i:hundred|thousand|lakhs?|crores?|(?:m|b|tr)ill?(?:ion(?:s|en|es|[ei])?|ón|ones|hão|hões|joen)"
    r"|mill?[ij]ard(?:s|en|[eio])?|mil millones|mil milhões|mila|mille|mil|tausend|duizend|Mio\.?|Mrd\.?)"
    r"|हज़ार|हजार|लाख|करोड़|अरब|ألف|آلاف|مليون|ملايين|مليار"
)
SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
GERMAN_SCALES = {"Mio": ("Million", "Millionen"), "Mrd": ("Milliarde", "Milliarden")}
DIGITS = r"\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?(?!\d)|\d++(?:[.,٫٬]\d++)*+|\.\d++"
END = r"(?![\p{L}\p{M}\p{N}]|[.,:/'^-]\d)"  # the expression is whole
MERIDIEM = r"(?i:[ap]\.m\b|[ap]m\b)"
CLOCK_NOUN = regex.compile(f" (?:{MERIDIEM}|Uhr|uur)")
NEXT_WORD = regex.compile(r" ([\p{L}\p{M}]+)")
CODE_CUE = regex.compile(
    r"(?ri)\b(?:\w*code|pin|otp|zip|number|order|reference|account|ticket|extension|ending (?:in|with)|id|call|dial"
    r"|numéro|commande|código|número|pedido|n\.?[°º]|nr\.|\w*nummer|plz|codice|numero|ordine|cap|cep|رمز|رقم|الرمز|कोड|नंबर|पिन|ओटीपी)"
    r"(?: \p{L}+){0,2}?(?: (?:is|est|es|ist|lautet|è|é|هو))?:? #?"
)
NOT_CODE = regex.compile(r"(?r)\b(?:of|for|de|von|di|van|about|than|in(?<!ending in)|since|from) ")
YEAR_CUE = regex.compile(
    r"(?ri)\b(?:in|since|from|until|by|year|before|after|circa|early|late|spring|summer|autumn|fall|winter|seit|jahre?"
    r"|sinds|jaar|(?:jan|feb|m[aä]a?r|apr|ma[iy]|mei|ju[nl]|aug|sep|o[ck]t|nov|de[cz])\p{L}*\.?(?: \d\d?\p{L}{0,2},)?) "
)
PREVIOUS_WORD = regex.compile(r"(?r)([\p{L}\p{M}]+)\.? ")
STATE = regex.compile(r"(?r), [A-Z]{2} ")
CUE_CHARS = 48


def _before(pattern: regex.Pattern[str], match: Match) -> Match | None:
    return pattern.match(match.string, max(0, match.start() - CUE_CHARS), match.start())


def _previous_word(match: Match) -> str:
    word = _before(PREVIOUS_WORD, match)
    return word[1] if word else ""


def _next_word(match: Match) -> str:
    word = NEXT_WORD.match(match.string, match.end())
    return word[1] if word else ""


def _parse(written: str, language: Language, *, has_unit: bool, is_money: bool) -> tuple[int, str, str] | None:
    """Give the whole part, the fraction's digits and the decimal mark."""
    groups = regex.split(r"\D", written)
    marks = regex.findall(r"\D", written)
    native = language.decimal_mark
    fraction, mark = "", ""
    if marks and marks[-1] in ".,٫" and marks.count(marks[-1]) == 1:
        three = len(groups[-1]) == 3 and len(marks) == 1 and 0 < len(groups[0]) <= 3 and int(groups[0]) > 0
        if marks[-1] == native and three and (is_money or (language.code, language.region) == ("es", "")):
            return None  # "€1.250" in English, or "1,250" in Spanish: writers differ by a factor of a thousand
        if marks[-1] in (native, "٫") or len(set(marks)) > 1 or (has_unit and not three):
            fraction, mark = groups.pop(), marks.pop()
    if marks:
        sizes = "".join(str(min(len(group), 9)) for group in groups)
        spaced = marks[0] in " '" and language.code in ("en", "hi", "ar") and not has_unit
        if len(set(marks)) > 1 or marks[0] == native or spaced or not regex.fullmatch("[123]3+|[12]2+3", sizes):
            return None
        if sizes[1] == "2" and marks[0] != ",":  # lakhs and crores are grouped with commas
            return None
    whole = "".join(groups) or "0"
    if len(whole) > MAX_DIGITS or (len(whole) > 1 and int(whole[0]) == 0):
        return None
    return int(whole), fraction, mark


def _day(day: int, language: Language, match: Match) -> str:
    if language.code == "de":
        return _german_ordinal(day, language, match)
    if language.code == "en" or (day == 1 and language.code in ("fr", "it", "pt")):
        return language.ordinal(day)
    return language.cardinal(day)


def _german_ordinal(value: int, language: Language, match: Match) -> str:
    return language.ordinal(value) + GERMAN_ARTICLES.get(_previous_word(match).lower(), "r")


def _date(match: Match, language: Language) -> str | None:
    day, month, year = int(match["day"]), int(match["month"]), int(match["year"])
    if language.code == "en" and not match[0].startswith(match["year"]):
        if month > 12:
            day, month = month, day
        elif day <= 12 and day != month:
            return None  # 03/04/2025 is March or April
    if not (1 <= month <= 12 and year >= 1000 and 1 <= day <= calendar.monthrange(year, month)[1]):
        return None
    template = language.vocabulary.date
    return template.format(day=_day(day, language, match), month=language.months[month], year=language.year(year))


def _time(match: Match, language: Language) -> str | None:
    hour, minute, meridiem = int(match["hour"]), int(match["minute"] or 0), match["meridiem"]
    if hour > 24 or minute > 59:
        return None
    # Without a colon, "2 h" is a duration in most languages, and "5 am" may be German for "5 on".
    if ":" not in match[0] and match["noun"] and language.code not in ("fr", "es", "it", "pt"):
        return None
    if not match["minute"] and meridiem and language.code not in ("en", "es", "hi"):
        return None
    if language.code == "en":
        minutes = f"oh {language.cardinal(minute)}" if 0 < minute < 10 else language.cardinal(minute)
        if meridiem:
            return f"{language.cardinal(hour)}{f' {minutes}' if minute else ''} {meridiem}"
        if not minute and not 1 <= hour <= 12:
            return f"{language.cardinal(hour)} hundred"
        hours = language.cardinal(hour)
    else:
        hours, minutes = language.cardinal(hour, language.hours.feminine), language.cardinal(minute)
        if language.code == "ar" and 1 <= hour <= 12:
            hours = "ال" + ("واحدة" if hour == 1 else language.ordinal(hour, True).removeprefix("ال"))
        if language.code in ("es", "it") and match["noun"] and not minute:
            return language.counted(hour, language.hours)  # "24 h" may be a duration
    template = language.vocabulary.clock.split("|")[minute > 0]
    if match["oclock"]:
        template = "{h} o'clock"
    spoken = template.format(h=hours, m=minutes, H=language.form(hour, language.hours))
    return f"{spoken} {meridiem}" if meridiem else spoken


def _phone(match: Match, language: Language) -> str | None:
    groups = regex.findall(r"\d+", match[0])
    if sum(map(len, groups)) < 7:
        return None
    in_pairs = language.code == "fr"
    spoken = ", ".join(language.literal(g) if in_pairs and len(g) == 2 else language.digits(g) for g in groups)
    return f"{language.symbols['+']} {spoken}" if "+" in match[0] else spoken


def _ordinal(match: Match, language: Language) -> str | None:
    value, suffix = int(match["value"]), match["suffix"].lower()
    if language.code == "de":
        after = match.string[match.end() : match.end() + CUE_CHARS].lstrip()
        sure = suffix == "." and after and is_german_ordinal(_previous_word(match), after)
        return _german_ordinal(value, language, match) if sure else None
    masculine, feminine = ORDINAL_SUFFIXES.get(language.code, ("", ""))
    if not value or suffix not in f"{masculine} {feminine}".split():
        return None
    if language.code == "es" and suffix in ("er", ".er"):
        return language.ordinal(value).removesuffix("o")
    return language.ordinal(value, suffix in feminine.split())


ORDINAL_SUFFIXES = {
    "en": ("st nd rd th", ""),
    "fr": ("er e ème eme ᵉ", "re ère"),
    "es": ("º .º er .er", "ª .ª"),
    "it": ("º", "ª"),
    "pt": ("º .º", "ª .ª"),
    "nl": ("e de ste", ""),
    "hi": ("वां वाँ", "वीं"),
}


def _decade(match: Match, language: Language) -> str | None:
    if language.code != "en":
        return None
    spoken = language.year(int(match["value"]))
    return spoken[:-1] + "ies" if spoken.endswith("y") else spoken + "s"


def _height(match: Match, language: Language) -> str | None:
    feet, inches = (language.cardinal(int(part)) for part in match.groups())
    return f"{feet} foot {inches}" if language.code == "en" else None


def _money(whole: int, fraction: str, language: Language, unit: Noun, cent: Noun | None) -> str | None:
    if not fraction.strip("0٠०"):
        return language.counted(whole, unit)
    if not cent or len(fraction) > 2:
        return None
    cents = language.counted(int(fraction.ljust(2, "0")), cent)
    return f"{language.counted(whole, unit)} {language.and_cents} {cents}" if whole else cents


def _bare(value: int, match: Match, language: Language) -> str | None:
    """A whole number with no sign or unit, whose reading depends on its neighbours."""
    written, after = match[0], _next_word(match)
    if written.isdecimal():
        is_code = len(written) >= 4 or written in ("911", "112", "999")
        is_zip = len(written) == 5 and language.code == "en" and _before(STATE, match)
        if len(written) >= 7 or is_zip or (is_code and _before(CODE_CUE, match) and not _before(NOT_CODE, match)):
            return language.digits(written)
        if 1100 <= value < 2100 and _before(YEAR_CUE, match):
            return language.year(value)
        if 1 <= value <= 31 and language.code != "de":
            months = language.months.values()
            if after in months or (language.code == "en" and _previous_word(match) in months):
                return _day(value, language, match)
    if not after or after.lower() in language.not_nouns:
        return language.cardinal(value)
    if language.code == "de" and not language.is_feminine(after):
        # Ein, eine, einen or einem: the noun's case decides, and the model knows it better.
        return None if value == 1 and after[0].isupper() else language.cardinal(value)
    agrees = value == 1 or language.code in ("de", "it") or after.endswith("s")  # or else it is not its noun
    return language.cardinal(value, bool(language.is_feminine(after)) if agrees else None)


def _amount(match: Match, language: Language) -> str | None:
    currency = match["currency"]
    scale = match["scale"] or ""
    if short := match["short"]:
        if language.code != "en" or not currency:
            return None
        scale = SHORT_SCALES[short.lower()]
    if scale.rstrip(".") in GERMAN_SCALES:
        scale = GERMAN_SCALES[scale.rstrip(".")][match["digits"] != "1"]
    if match["unit"] == "°" and language.code in ("es", "it", "pt"):
        return None  # also typed for the ordinal º
    unit, cent = None, None
    if len({CURRENCY_ALIASES.get(name, name) for name in match.captures("currency")} - {"$"}) > 1:
        return None
    if currency:
        unit, cent = language.money[CURRENCY_ALIASES.get(currency, currency)]
    elif match["unit"]:
        unit = language.units[match["unit"].replace("٪", "%").replace(" ", "")]
    written = match.captures("digits")
    values = [_parse(digits, language, has_unit=bool(unit), is_money=bool(currency)) for digits in written]
    parsed = [value for value in values if value]
    if len(parsed) < len(values):
        return None
    whole, fraction, mark = parsed[-1]

    def number(whole: int, fraction: str, mark: str) -> str:
        if fraction:
            return language.decimal(whole, fraction, mark)
        return language.cardinal(whole, bool(language.is_feminine(scale)) if scale else None)

    spoken: str | None
    if scale:
        spoken = f"{number(whole, fraction, mark)} {scale}"
        if unit:
            is_million = regex.match(r"(?i)(?:m|b|tr)il(?!$|a$|le$)", scale) or language.code == "ar"
            spoken += f" {language.after_million(unit) if is_million else unit.plural}"
    elif unit and currency and (money := _money(whole, fraction, language, unit, cent)):
        spoken = money
    elif unit and fraction:
        spoken = f"{number(whole, fraction, mark)} {language.form(Decimal(f'{whole}.{fraction}'), unit)}"
    elif unit:
        spoken = (
            f"{language.cardinal(whole)} {unit.plural}"
            if match["unit"] in ("%", "٪") and language.code != "de"
            else None
        )
        spoken = spoken or language.counted(whole, unit)
    elif fraction or len(parsed) > 1 or match["sign"]:
        spoken = number(whole, fraction, mark)
    else:
        spoken = _bare(whole, match, language)
    if not spoken:
        return None
    if len(parsed) > 1:
        if not unit and parsed[0] >= parsed[1] and not CLOCK_NOUN.match(match.string, match.end()):
            return None  # a score or a code, not a range
        if not unit and all(
            len(digits) == 4 and 1100 <= value[0] < 2100 for digits, value in zip(written, parsed, strict=True)
        ):
            return f"{language.year(parsed[0][0])} {language.to} {language.year(whole)}"
        first = unit and currency and parsed[0][1] and _money(*parsed[0][:2], language, unit, cent)
        spoken = f"{first or number(*parsed[0])} {language.to} {spoken}"
    if sign := match["sign"]:
        spoken = f"{language.symbols['+'] if sign == '+' else language.minus} {spoken}"
    return f"{spoken} {language.per}" if match["per"] else spoken


def _version(match: Match, language: Language) -> str | None:
    parts = match["parts"].split(".")
    if len(parts) == 2 and not (match["v"] or _previous_word(match).lower().startswith(("versi", "versã"))):
        return None
    if not match["v"] and all(len(part) == 3 for part in parts[1:]) and len(parts) != 4:
        return None  # it may be grouped thousands
    point = language.point if language.code in ("en", "hi") else language.symbols["."]
    return f"{match['v'] or ''} {f' {point} '.join(map(language.literal, parts))}".lstrip()


def _code(match: Match, language: Language) -> str | None:
    """Letters and digits (B12, XJ9-4471), or digits that are no quantity (007)."""
    written = match[0]
    if regex.fullmatch(r"[^\D0٠०]\d{0,14}(?:[-–]\d+|\p{Ll}{1,2})?", written):
        return None  # 3-1, 5m
    parts = regex.findall(r"\d+|[\p{L}\p{M}]+", written)
    has_letters = any(not part.isdecimal() for part in parts)
    return (" " if has_letters else ", ").join(
        part
        if not part.isdecimal()
        else language.literal(part)
        if has_letters and len(part) <= 2
        else language.digits(part)
        for part in parts
    )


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
        (r"(?<year>\d{4})-(?<month>\d\d)-(?<day>\d\d)", END, _date),
        (r"(?<day>\d\d?)(?<mark>[./-])(?<month>\d\d?)\g<mark>(?<year>\d{4})", END, _date),
        (
            rf"(?<hour>\d\d?)(?::(?<minute>\d\d)|\.(?<minute>\d\d)(?= ?(?:Uhr|uur|बजे|{MERIDIEM}))"
            rf"|(?= ?{MERIDIEM})| ?(?<noun>h)(?: ?(?<minute>\d\d)(?:min)?)?|(?= Uhr))"
            rf"(?: ?(?<meridiem>{MERIDIEM})| (?:Uhr|uur|बजे)|(?<=:00) (?<oclock>o'clock)|(?<=:\d\d) ?(?<noun>h))?",
            r"(?![\p{L}\p{N}]|[.,:]\d)",
            _time,
        ),
        (
            r"\(?\+\d{1,15}\)?(?:[ .-]?\(\d{1,4}\)[ .-]?\d{1,10}|[ .-]\d{1,10}){0,6}(?<!\+\d{1,3}(?:[ .]\d{3}){1,2})"
            r"|(?:1[ -])?\(\d{2,5}\) ?\d{2,5}(?:[ .-]?\d{2,5}){1,3}"
            r"|(?!\d\d?[./-]\d\d?[./-]\d{4})[0٠०]\d{1,4}(?:(?:[ ./-]| / )\d{2,8}){1,5}"
            r"|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}|\d{3}-\d{4}(?<![05]0)|\d{4}(?: \d{4}){2,3}|\d{5} \d{5}|\d{3} \d{7}"
            r"|(?<=(?i:al|el|teléfono|número|numero|o|le|is|es):? )[6-9]\d\d \d{3} \d{3}(?! ?[\p{Sc}]| (?:euros|de|hab))",
            END,
            _phone,
        ),
        (r"(?<value>\d{1,6})(?<suffix>\.?[\p{L}\p{M}]{1,3})", END, _ordinal),
        (r"(?<value>\d{1,3})(?<suffix>\.)", "(?= )", _ordinal),
        (
            r"(?<value>1\d\d0|20\d0|(?<=')[2-9]0|(?<=(?:the|his|her|their|my|your|early|mid|late)[ -])[2-9]0)'?s",
            END,
            _decade,
        ),
        (r"""(\d)'(\d\d?)(?:"|'')?""", END, _height),
        (r"(?:(\d{1,6}) ?)?([½¼¾⅓⅔])", "", _fraction),
        (r"(?<v>[vV])(?<parts>\d+(?:\.\d+)+)|(?<=(?i:versi\w+|versão) )(?<parts>\d+(?:\.\d+)+)", END, _version),
        (
            rf"(?<sign>[-−+])?(?:(?<currency>{CURRENCY_PREFIX}) ?(?<sign>[-−])?)?(?<digits>{DIGITS})"
            rf"(?:(?:[-–]| – )(?:\g<currency>)?(?<digits>{DIGITS}))?(?:,[-–](?!\d))?"
            rf"(?: (?<scale>{SCALE})(?![\p{{L}}\p{{M}}])|(?<short>[kKmMBT]|bn))?"
            rf"(?:(?: ?(?<currency>{CURRENCY})| ?(?<unit>{UNIT}))(?![\p{{L}}\p{{M}}]| ?(?<=\p{{Sc}} ?)(?<!\d\p{{Sc}} ?)\d))?",
            r"(?:(?<per>/)(?=\p{L})|" + END + r"(?<![\d]\b(?=-\p{L})))",
            _amount,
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
