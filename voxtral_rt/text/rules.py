"""What one checkpoint can say, in one language, with one lexicon."""

import re
from collections.abc import Mapping, Sequence

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.text.alphabet import Alphabet
from voxtral_rt.text.language import load_language
from voxtral_rt.text.lexicon import Lexicon
from voxtral_rt.text.vocabulary import VOCABULARIES

LANGUAGE_TAG = re.compile(r"([a-z]{2,3})(?:[-_]([a-z]{2}|\d{3}))?", re.IGNORECASE | re.ASCII)


class TextRules:
    """Holds no state of a turn, so turns can share it. The first one of a language loads that language's data."""

    def __init__(
        self,
        *,
        max_segment_chars: int = 250,
        languages: Sequence[str] = tuple(VOCABULARIES),
        alphabet: str | None = None,
        language: str | None = None,
        lexicon: Mapping[str, str] | None = None,
    ) -> None:
        if max_segment_chars < 2:
            raise InvalidOptionError(f"max_segment_chars must be at least 2, not {max_segment_chars}")
        code, region = languages[0] if len(languages) == 1 else None, ""
        if language is not None:
            tag = LANGUAGE_TAG.fullmatch(language)
            if not tag or tag[1].lower() not in languages:
                raise InvalidOptionError(
                    f"language {language[:40]!r} is not one of this model's: {', '.join(languages)}"
                )
            code, region = tag[1].lower(), (tag[2] or "").upper()
        self.max_segment_chars = max_segment_chars
        self.language = load_language(code, region) if code in VOCABULARIES else None
        self.alphabet = Alphabet(alphabet, languages, self.language)
        self.lexicon = Lexicon({} if lexicon is None else lexicon)
