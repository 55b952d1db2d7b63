"""The caller's pronunciations: written form to spoken form."""

import unicodedata
from collections.abc import Mapping

import regex

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.text.segment import MARKS

MAX_ENTRY_CHARS = 200
HEAD = regex.compile(r"[\p{L}\p{M}\d]+|.", regex.DOTALL)
INSIDE_WORD = regex.compile(r"(?<=[\p{L}\p{M}\d])[\p{L}\p{M}\d]|(?<=\d)[.,:]\d")


class Lexicon:
    """Whole words and phrases, longest first. An entry in lower case matches any case; any other matches exactly."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        if not isinstance(entries, Mapping):
            raise InvalidOptionError("lexicon must map written forms to spoken forms")
        self._by_head: dict[str, list[tuple[str, str]]] = {}
        self.joined: set[str] = set()  # words after which an entry goes on, so that no phrase may end there
        for written, spoken in entries.items():
            if not all(isinstance(s, str) and s.strip() and len(s) <= MAX_ENTRY_CHARS for s in (written, spoken)):
                raise InvalidOptionError(
                    f"lexicon entry {str(written)[:40]!r}: both forms must be text of 1 to {MAX_ENTRY_CHARS} characters"
                )
            plain = " ".join(written.replace("’", "'").split())
            for key in {unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)}:
                self._by_head.setdefault(_head(key, 0), []).append((key, spoken))
                self.joined.update(word.lower().rstrip(MARKS) for word in key.split()[:-1])
        for candidates in self._by_head.values():
            candidates.sort(key=lambda entry: (-len(entry[0]), entry[0].islower()))

    def match(self, text: str, start: int) -> tuple[str, int] | None:
        """The spoken form and the end of the entry that starts here."""
        if self._by_head:
            for key, spoken in self._by_head.get(_head(text, start), ()):
                end = start + len(key)
                if key in (text[start:end], text[start:end].lower()) and not INSIDE_WORD.match(text, end):
                    return spoken, end
        return None


def _head(text: str, start: int) -> str:
    head = HEAD.match(text, start)
    assert head
    return head[0].lower()
