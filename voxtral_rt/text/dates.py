"""Dates, times and ordinals into words. The patterns that they read are in `numbers`."""

import calendar

from voxtral_rt.text.abbreviations import GERMAN_ARTICLES, is_german_ordinal
from voxtral_rt.text.language import Language
from voxtral_rt.text.neighbours import CUE_CHARS, Match, previous_word

MERIDIEM = r"(?i:[ap]\.m\b|[ap]m\b)"
ORDINAL_SUFFIXES = {
    "en": ("st nd rd th", ""),
    "fr": ("er e ème eme ᵉ", "re ère"),
    "es": ("º .º er .er", "ª .ª"),
    "it": ("º", "ª"),
    "pt": ("º .º", "ª .ª"),
    "nl": ("e de ste", ""),
    "hi": ("वां वाँ", "वीं"),
}


def say_day(day: int, language: Language, match: Match) -> str:
    if language.code == "de":
        return _german_ordinal(day, language, match)
    if language.code == "en" or (day == 1 and language.code in ("fr", "it", "pt")):
        return language.ordinal(day)
    return language.cardinal(day)


def _german_ordinal(value: int, language: Language, match: Match) -> str:
    return language.ordinal(value) + GERMAN_ARTICLES.get(previous_word(match).lower(), "r")


def read_date(match: Match, language: Language) -> str | None:
    day, month, year = int(match["day"]), int(match["month"]), int(match["year"])
    if language.code == "en" and not match[0].startswith(match["year"]):
        if month > 12:
            day, month = month, day
        elif day <= 12 and day != month:
            return None  # 03/04/2025 is March or April
    if not (1 <= month <= 12 and year >= 1000 and 1 <= day <= calendar.monthrange(year, month)[1]):
        return None
    template = language.vocabulary.date
    return template.format(day=say_day(day, language, match), month=language.months[month], year=language.year(year))


def read_time(match: Match, language: Language) -> str | None:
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


def read_ordinal(match: Match, language: Language) -> str | None:
    value, suffix = int(match["value"]), match["suffix"].lower()
    if language.code == "de":
        after = match.string[match.end() : match.end() + CUE_CHARS].lstrip()
        sure = suffix == "." and after and is_german_ordinal(previous_word(match), after)
        return _german_ordinal(value, language, match) if sure else None
    masculine, feminine = ORDINAL_SUFFIXES.get(language.code, ("", ""))
    if not value or suffix not in f"{masculine} {feminine}".split():
        return None
    if language.code == "es" and suffix in ("er", ".er"):
        return language.ordinal(value).removesuffix("o")
    return language.ordinal(value, suffix in feminine.split())


def read_decade(match: Match, language: Language) -> str | None:
    if language.code != "en":
        return None
    spoken = language.year(int(match["value"]))
    return spoken[:-1] + "ies" if spoken.endswith("y") else spoken + "s"
