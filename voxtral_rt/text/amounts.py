"""Quantities into words: plain numbers, money, measures and ranges of them."""

from decimal import Decimal

import regex

from voxtral_rt.text.dates import MERIDIEM, say_day
from voxtral_rt.text.language import MAX_DIGITS, Language, Noun
from voxtral_rt.text.neighbours import Match, matched_before, next_word, previous_word
from voxtral_rt.text.vocabulary import CURRENCY_ALIASES, CURRENCY_CODES, CURRENCY_NAMES, UNITS


def _any_of(*names: str) -> str:
    return "|".join(regex.escape(name, literal_spaces=True) for name in sorted(names, key=len, reverse=True))


CURRENCY = _any_of(*"$€£₹", *CURRENCY_CODES, *CURRENCY_ALIASES, *CURRENCY_NAMES)
CURRENCY_PREFIX = _any_of(*"$€£₹", *CURRENCY_CODES, *CURRENCY_ALIASES)
CURRENCY_KEYS = CURRENCY_ALIASES | CURRENCY_NAMES
UNIT = _any_of(*UNITS, "%", "٪", "°", "° C", "° F")
SCALE = (
    r"(?i:hundred|thousand|lakhs?|crores?|(?:m|b|tr)ill?(?:ion(?:s|en|es|[ei])?|ón|ones|hão|hões|joen)"
    r"|mill?[ij]ard(?:s|en|[eio])?|mil millones|mil milhões|mila|mille|mil|tausend|duizend|Mio\.?|Mrd\.?)"
    r"|हज़ार|हजार|लाख|करोड़|अरब|ألف|آلاف|مليون|ملايين|مليار"
)
MILLION_OR_MORE = regex.compile(r"(?i)(?:m|b|tr)il(?!$|a$|le$)")
SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
GERMAN_SCALES = {"Mio": ("Million", "Millionen"), "Mrd": ("Milliarde", "Milliarden")}
DIGITS = r"\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?(?!\d)|\d++(?:[.,٫٬]\d++)*+|\.\d++"
SEPARATOR = regex.compile(r"\D")
GROUP_SIZES = regex.compile("[123]3+|[12]2+3")
CLOCK_NOUN = regex.compile(f" (?:{MERIDIEM}|Uhr|uur)")
CODE_CUE = regex.compile(
    r"(?ri)\b(?:\w*code|pin|otp|zip|number|order|reference|account|ticket|extension|ending (?:in|with)|id|call|dial"
    r"|numéro|commande|código|número|pedido|n\.?[°º]|nr\."
    r"|\w*nummer|plz|codice|numero|ordine|cap|cep|رمز|رقم|الرمز|कोड|नंबर|पिन|ओटीपी)"
    r"(?: (?:de|di) \p{L}+)?(?: (?:is|est|es|ist|lautet|è|é|هو))?:? #?"
)
PLURAL = regex.compile(r"\p{Ll}{3,}s")
YEAR_CUE = regex.compile(
    r"(?ri)\b(?:in|since|from|until|by|year|before|after|circa|early|late|spring|summer|autumn|fall|winter|seit|jahre?"
    r"|sinds|jaar|(?:jan|feb|m[aä]a?r|apr|ma[iy]|mei|ju[nl]|aug|sep|o[ck]t|nov|de[cz])\p{L}*\.?(?: \d\d?\p{L}{0,2},)?) "
)
STATE = regex.compile(r"(?r), [A-Z]{2} ")


def _parse(written: str, language: Language, *, has_unit: bool, is_money: bool) -> tuple[int, str, str] | None:
    """Give the whole part, the fraction's digits and the decimal mark."""
    groups = SEPARATOR.split(written)
    marks = SEPARATOR.findall(written)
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
        if len(set(marks)) > 1 or marks[0] == native or spaced or not GROUP_SIZES.fullmatch(sizes):
            return None
        if sizes[1] == "2" and marks[0] != ",":  # lakhs and crores are grouped with commas
            return None
    whole = "".join(groups) or "0"
    if len(whole) > MAX_DIGITS or (len(whole) > 1 and int(whole[0]) == 0):
        return None
    return int(whole), fraction, mark


def _money(whole: int, fraction: str, language: Language, unit: Noun, cent: Noun | None) -> str | None:
    if not fraction.strip("0٠०"):
        return language.counted(whole, unit)
    if not cent or len(fraction) > 2:
        return None
    cents = language.counted(int(fraction.ljust(2, "0")), cent)
    return f"{language.counted(whole, unit)} {language.and_cents} {cents}" if whole else cents


def _bare(value: int, match: Match, language: Language) -> str | None:
    """A whole number with no sign or unit, whose reading depends on its neighbours."""
    written, after = match[0], next_word(match)
    if written.isdecimal():
        is_code = len(written) >= 4 or written in ("911", "112", "999")
        is_zip = len(written) == 5 and language.code == "en" and matched_before(STATE, match)
        if len(written) >= 7 or is_zip or (is_code and matched_before(CODE_CUE, match) and not PLURAL.fullmatch(after)):
            return language.digits(written)
        if 1100 <= value < 2100 and matched_before(YEAR_CUE, match):
            return language.year(value)
        if 1 <= value <= 31 and language.code != "de":
            months = language.months.values()
            if after in months or (language.code == "en" and previous_word(match) in months):
                return say_day(value, language, match)
    if not after or after.lower() in language.not_nouns:
        return language.cardinal(value)
    if language.code == "de" and not language.is_feminine(after):
        # Ein, eine, einen or einem: the noun's case decides, and the model knows it better.
        return None if value == 1 and after[0].isupper() else language.cardinal(value)
    agrees = value == 1 or language.code in ("de", "it") or after.endswith("s")  # or else it is not its noun
    return language.cardinal(value, bool(language.is_feminine(after)) if agrees else None)


def read_amount(match: Match, language: Language) -> str | None:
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
    if len({CURRENCY_KEYS.get(name, name) for name in match.captures("currency")} - {"$"}) > 1:
        return None
    if currency:
        unit, cent = language.money[CURRENCY_KEYS.get(currency, currency)]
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
            is_million = MILLION_OR_MORE.match(scale) or language.code == "ar"
            spoken += f" {language.after_million(unit) if is_million else unit.plural}"
    elif unit and currency and (money := _money(whole, fraction, language, unit, cent)):
        spoken = money
    elif unit and fraction:
        spoken = f"{number(whole, fraction, mark)} {language.form(Decimal(f'{whole}.{fraction}'), unit)}"
    elif unit and match["unit"] in ("%", "٪") and language.code != "de":
        spoken = f"{language.cardinal(whole)} {unit.plural}"  # "uno por ciento": no noun to agree with
    elif unit:
        spoken = language.counted(whole, unit)
    elif fraction or len(parsed) > 1 or match["sign"]:
        spoken = number(whole, fraction, mark)
    else:
        spoken = _bare(whole, match, language)
    if not spoken:
        return None
    if len(parsed) > 1:
        if parsed[0] >= parsed[1] and not CLOCK_NOUN.match(match.string, match.end()):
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
