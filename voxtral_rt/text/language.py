"""One language's words for numbers, from CLDR: spell-out rules by unicode-rbnf; units, months and plurals by Babel."""

from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import regex
from babel import Locale, UnknownLocaleError
from babel.numbers import get_currency_name, get_decimal_symbol
from babel.units import format_unit
from unicode_rbnf import RbnfEngine

from voxtral_rt.text.vocabulary import CURRENCY_CODES, SYMBOLS, UNITS, VOCABULARIES

MAX_DIGITS = 15  # longer numbers are read digit by digit
DOLLAR_REGIONS = ("US", "PR", "EC", "SV", "PA")  # elsewhere a Spanish "$" may be a peso


class Noun(NamedTuple):
    singular: str
    plural: str
    feminine: bool = False

    @classmethod
    def parse(cls, forms: str) -> "Noun":
        singular, plural, *gender = forms.split("/")
        return cls(singular, plural, bool(gender))


class Language:
    def __init__(self, code: str, region: str) -> None:
        try:
            self._locale = Locale(code, region or None)
        except UnknownLocaleError:
            self._locale = Locale(code)
        self.code, self.region = code, region
        # "Bilhão" is a thousand times more in Portugal than in Brazil.
        self._engine = RbnfEngine.for_language("pt_PT" if (code, region) == ("pt", "PT") else code)
        self.vocabulary = words = VOCABULARIES[code]
        self.point, self.comma, self.minus, self.to, self.per, self.number, self.and_cents = words.links.split("|")
        self.decimal_mark = get_decimal_symbol(self._locale)
        self.months = {number: str(name) for number, name in self._locale.months["format"]["wide"].items()}
        self.is_feminine = regex.compile(words.feminine, regex.IGNORECASE).fullmatch
        self.not_nouns = {*words.not_nouns.split("|"), *self.months.values()}
        self.hours = Noun.parse(words.hours or "/")

        dollar, euro, pound, rupee, cent, penny, paisa = map(Noun.parse, words.money.split("|"))
        self.money: dict[str, tuple[Noun, Noun | None]] = {
            "€": (euro, Noun("céntimo", "céntimos") if code == "es" else cent),
            "£": (pound, penny),
            "₹": (rupee, paisa),
            "$": (dollar, cent) if code != "es" or region in DOLLAR_REGIONS else (Noun("$", "$"), None),
        }
        for currency in CURRENCY_CODES:
            names = [get_currency_name(currency, count, self._locale) for count in (1, 5)]
            self.money[currency] = (Noun(names[0], names[1]), cent if currency in ("USD", "CAD", "AUD") else None)
        if code == "pt":
            self.money["BRL"] = (Noun("real", "reais"), cent)
        self.units = {symbol: self._unit(unit) for symbol, unit in UNITS.items()}
        self.symbols = dict(zip(SYMBOLS, words.symbols.split("|"), strict=True))
        self.symbols |= {sign: self.money[sign][0].plural for sign in "$€£₹"}
        if code == "en":
            self.symbols |= {"¢": "cents", "²": "squared", "³": "cubed", "^": "to the power"}
            self.symbols |= {"♯": "sharp", "♭": "flat", "′": "prime", "″": "double prime"}
        self.units |= {sign: Noun(self.symbols[sign], self.symbols[sign]) for sign in "%°"}
        self._digits = [self.cardinal(digit) for digit in range(10)]
        self.counted(2, dollar)  # Babel compiles the plural rule on first use

    def _unit(self, unit: str) -> Noun:
        forms = [format_unit(count, unit, "long", locale=self._locale) for count in (1, 5)]
        singular, plural = (" ".join(regex.sub(r"\d", "", form).split()) for form in forms)
        return Noun(singular, plural, bool(self.is_feminine(singular)))

    def _spell(self, value: int, *rulesets: str) -> str:
        """Use the first of the rule sets that this language has."""
        name = next(name for suffix in rulesets if (name := f"spellout-{suffix}") in self._engine.rulesets)
        return self._engine.format_number(value, ruleset_names=[name]).text

    def cardinal(self, value: int, feminine: bool | None = None) -> str:
        """`feminine` is the gender of the noun that follows; None gives the form used in counting."""
        if (self.code, value) == ("nl", 1):
            return "één"  # without the accents it is the article
        if feminine is None:
            return self._spell(value, "numbering")
        return self._spell(value, "cardinal-feminine" if feminine else "cardinal-masculine", "numbering")

    def ordinal(self, value: int, feminine: bool = False) -> str:
        return self._spell(value, "ordinal-feminine" if feminine else "ordinal-masculine", "ordinal")

    def year(self, value: int) -> str:
        return self._spell(value, "numbering" if self.code == "fr" else "numbering-year")

    def digits(self, digits: str) -> str:
        return " ".join(self._digits[int(digit)] for digit in digits)

    def literal(self, digits: str) -> str:
        """A run of digits whose meaning is unknown, read so that a listener could write it down again."""
        return self.digits(digits) if len(digits) > 4 or int(digits[0]) == 0 else self.cardinal(int(digits))

    def decimal(self, whole: int, fraction: str, mark: str) -> str:
        as_number = self.code not in ("en", "de", "hi") and len(fraction) == 2 and int(fraction[0]) > 0
        after = self.cardinal(int(fraction)) if as_number else self.digits(fraction)
        return f"{self.cardinal(whole)} {self.comma if mark == ',' else self.point} {after}"

    def form(self, value: int | Decimal, noun: Noun) -> str:
        kind = self._locale.plural_form(value)
        plural = kind == "few" if self.code == "ar" else kind != "one"  # Arabic counts 11 and more in the singular
        return noun.plural if plural else noun.singular

    def counted(self, value: int, noun: Noun) -> str:
        number = self.cardinal(value, noun.feminine)
        if value and value % 1_000_000 == 0:
            return f"{number} {self.after_million(noun)}"
        return f"{number} {self.form(value, noun)}"

    def after_million(self, noun: Noun) -> str:
        name = noun.singular if self.code == "ar" else noun.plural
        if self.code == "fr" and name[0] in "aeiou":
            return f"d'{name}"
        return f"{self.vocabulary.large_of} {name}".lstrip()


load_language = lru_cache(maxsize=64)(Language)
