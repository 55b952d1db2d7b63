"""The words on either side of a number, within its phrase."""

import regex

Match = regex.Match[str]
CUE_CHARS = 48
PREVIOUS_WORD = regex.compile(r"(?r)([\p{L}\p{M}]+)\.? ")
NEXT_WORD = regex.compile(r" ([\p{L}\p{M}]+)")


def matched_before(pattern: regex.Pattern[str], match: Match) -> Match | None:
    return pattern.match(match.string, max(0, match.start() - CUE_CHARS), match.start())


def previous_word(match: Match) -> str:
    word = matched_before(PREVIOUS_WORD, match)
    return word[1] if word else ""


def next_word(match: Match) -> str:
    word = NEXT_WORD.match(match.string, match.end())
    return word[1] if word else ""
