"""The records that leave this package. Offsets count code points in the caller's original text."""

import re
from enum import StrEnum

import msgspec

CLAUSE_MARKS = ",;:،؛"
TERMINATORS = ".?!।॥؟"
MARKS = CLAUSE_MARKS + TERMINATORS


class Boundary(StrEnum):
    """What a segment ends on, weakest first."""

    WORD = "word"
    CLAUSE = "clause"
    SENTENCE = "sentence"
    PARAGRAPH = "paragraph"


RANK = {boundary: rank for rank, boundary in enumerate(Boundary)}


class Word(msgspec.Struct, frozen=True):
    """One written word or expression (`$4.75`). If it fills several segments, only its last part has any width."""

    spoken: str
    start: int
    end: int

    @property
    def weight(self) -> float:
        """Estimated duration, in letters. A digit left as written takes a word's time, and a mark adds a pause."""
        pause = 5 if self.spoken[-1] in TERMINATORS else 3 if self.spoken[-1] in CLAUSE_MARKS else 0
        return 1.0 + len(self.spoken) + 4 * sum(map(str.isdigit, self.spoken)) + pause


class Segment(msgspec.Struct, frozen=True):
    """One pass of the model. The segments of a turn tile its text."""

    text: str
    start: int
    end: int
    words: tuple[Word, ...]
    boundary: Boundary

    def timings(self, seconds: float) -> list[tuple[Word, float, float]]:
        """Estimate when each word starts and ends, given the length of the segment's audio."""
        weights = [word.weight for word in self.words]
        total, done, timed = sum(weights), 0.0, []
        for word, weight in zip(self.words, weights, strict=True):
            timed.append((word, seconds * (done / total), seconds * ((done + weight) / total)))
            done += weight
        return timed

    def heard(self, fraction: float) -> int:
        """The offset after the last word that is finished at this fraction of the segment's audio."""
        if fraction >= 1:
            return self.end
        return max((word.end for word, _, end in self.timings(1.0) if end <= fraction), default=self.start)


def raw_segment(text: str) -> Segment:
    """The text as given, in one piece."""
    words = tuple(Word(match[0], *match.span()) for match in re.finditer(r"\S+", text))
    return Segment(text, 0, len(text), words, Boundary.SENTENCE)
