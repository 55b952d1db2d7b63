"""Group words into segments: a short one first, so that speech starts, and then full ones, which sound better."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import regex

from voxtral_rt.text.phrases import Phrase, PhraseScanner
from voxtral_rt.text.rules import TextRules
from voxtral_rt.text.segment import MARKS, RANK, Boundary, Segment, Word
from voxtral_rt.text.words import Draft, WordReader

MIN_SENTENCE_WORDS = 2  # the model rambles on one word alone
MIN_CLAUSE_WORDS = 4  # and a clause that leaves early must last until the next one is ready
MIN_CLAUSE_CHARS = 20
LOOK_PAST_CHARS = 24  # read this far past a full segment, so as not to leave a scrap for the next
JOINERS = frozenset(  # a sentence without marks breaks best before one of these
    """and but or because that which who when while if so to with for from in on at before after
    et mais ou qui que pour avec dans y pero porque para con und aber oder mit für e ma che per mas com
    en maar of dat voor met في على لكن أو ثم और लेकिन या कि क्योंकि""".split()  # noqa: SIM905
)
BREAKS_IN_WORD = [
    regex.compile(f"(?r){place}") for place in (", ", "(?:thousand|illion|dollars) ", " ", r"[-/.]", r"\X")
]


class Segmenter:
    """The text of one turn. Each method gives the segments that have become ready, often none.

    With only `push` and `end`, the segments depend on the text alone and not on how it was cut into tokens.
    """

    def __init__(self, rules: TextRules, *, live: bool = True) -> None:
        self._rules = rules
        self._scanner = PhraseScanner(rules)
        self._reader = WordReader(rules)
        self._hurry = live  # until the first segment has left
        self._tokens: list[str] = []
        self._held: list[Draft] = []
        self._held_chars = 0  # with a space after each word
        self._start = 0  # of the next segment
        self._changed = False  # since `release` last found nothing
        self.length = 0

    @property
    def text(self) -> str:
        """Everything pushed so far."""
        self._tokens = ["".join(self._tokens)]
        return self._tokens[0]

    def push(self, token: str) -> list[Segment]:
        self.length += len(token)
        self._tokens.append(token)
        return self._add(self._scanner.push(token))

    def release(self) -> list[Segment]:
        """Audio is running low: give the finished sentences, or else the finished clauses."""
        if not self._changed:
            return []
        self._changed = False
        count = self._last(Boundary.SENTENCE, len(self._held))
        if count < MIN_SENTENCE_WORDS:
            count = self._last(Boundary.CLAUSE, len(self._held))
            count *= self._is_long_clause(count)
        return self._drain(count)

    def stall(self) -> list[Segment]:
        """The tokens have paused: give everything up to the last complete sentence."""
        phrase = self._scanner.finished_sentence()
        segments = self._add([phrase] if phrase else [])
        return segments + self._drain(self._last(Boundary.SENTENCE, len(self._held)))

    def flush(self) -> list[Segment]:
        """Give everything, even half a sentence. More text may follow."""
        *phrases, last = self._scanner.rest()
        segments = self._add(phrases) + self._add([last._replace(boundary=Boundary.SENTENCE)])
        return segments + self._drain(len(self._held))

    def end(self) -> list[Segment]:
        """Give everything: the text is over."""
        return self.flush()

    def _add(self, phrases: Iterable[Phrase]) -> list[Segment]:
        segments: list[Segment] = []
        limit = self._rules.max_segment_chars
        for phrase in phrases:
            self._changed = True
            for word in self._reader.read(phrase):
                while self._held_chars > limit + LOOK_PAST_CHARS:
                    segments.append(self._take(self._best_cut(len(self._held))))
                for part in _split_word(word, max(1, limit * 2 // 3)) if len(word.body) >= limit else (word,):
                    self._held.append(part)
                    self._held_chars += _size(part)
            if not self._held:
                continue
            last = self._held[-1]
            self._held_chars -= _size(last)
            last.stop = phrase.start + len(phrase.text)
            last.end_on(phrase.boundary)
            self._held_chars += _size(last)
            count = len(self._held)
            if last.boundary is Boundary.CLAUSE:
                due = self._hurry and self._is_long_clause(count)
            else:
                wanted = Boundary.SENTENCE if self._hurry else Boundary.PARAGRAPH
                due = RANK[last.boundary] >= RANK[wanted] and count >= MIN_SENTENCE_WORDS
            if due:
                segments += self._drain(count)
        return segments

    def _is_long_clause(self, count: int) -> bool:
        return count >= MIN_CLAUSE_WORDS and sum(map(_size, self._held[:count])) > MIN_CLAUSE_CHARS

    def _last(self, boundary: Boundary, count: int) -> int:
        """How many of the first `count` words lead up to the last boundary that is at least this strong."""
        while count and RANK[self._held[count - 1].boundary] < RANK[boundary]:
            count -= 1
        return count

    def _drain(self, count: int) -> list[Segment]:
        segments = []
        while count:
            cut = self._best_cut(count)
            segments.append(self._take(cut))
            count -= cut
        return segments

    def _best_cut(self, count: int) -> int:
        """How many of the first `count` words go into the next segment."""
        held, limit = self._held, self._rules.max_segment_chars
        lengths: list[int] = []  # of the segment, with its terminator, if it ends on each word
        chars = 0
        for word in held[:count]:
            if chars + len(word.body) + 1 > limit:
                break
            lengths.append(chars + len(word.body) + 1)
            chars += _size(word)
        if len(lengths) == count:
            return count
        # Leave no word alone on either side.
        for boundary in (Boundary.SENTENCE, Boundary.CLAUSE):
            cut = self._last(boundary, len(lengths))
            if cut == count - 1 and self._last(boundary, cut - 1) >= MIN_SENTENCE_WORDS:
                cut = self._last(boundary, cut - 1)
            if cut >= MIN_SENTENCE_WORDS and (boundary is Boundary.SENTENCE or cut < count - 1):
                return cut
        clause_end = next((i + 1 for i in range(len(lengths), count) if held[i].boundary is not Boundary.WORD), count)

        def merit(cut: int) -> tuple[bool, bool, bool, bool, int]:
            before, after = held[cut - 1], held[cut]
            lonely = _is_one_word(held[:cut]) or _is_one_word(held[cut:clause_end])
            natural = bool(before.mark) or (after.body in JOINERS and before.body not in JOINERS)
            natural = natural and lengths[cut - 1] > limit // 3
            return not _are_joined(before, after), not lonely, not _belong_together(before, after), natural, cut

        return max(range(1, len(lengths) + 1), key=merit)

    def _take(self, count: int) -> Segment:
        drafts, self._held = self._held[:count], self._held[count:]
        self._held_chars -= sum(map(_size, drafts))
        self._hurry, self._changed = False, True
        last = drafts[-1]
        last.mark = last.terminator
        last.body = last.body.rstrip(MARKS) or last.body
        fit = self._rules.alphabet.fit
        words = tuple(Word(d.body + (d.mark and fit(d.mark, d.start)), d.start, d.end) for d in drafts)
        start, self._start = self._start, last.stop
        return Segment(" ".join(word.spoken for word in words), start, last.stop, words, last.boundary)


def _size(word: Draft) -> int:
    return len(word.body) + len(word.mark) + 1


def _is_one_word(words: list[Draft]) -> bool:
    return len(words) == 1 and " " not in words[0].body


def _are_joined(before: Draft, after: Draft) -> bool:
    """Two parts of one written word, or a mark that ends nothing: that of an abbreviation, a date or an address."""
    was_cut = before.start == before.end
    return not was_cut and before.boundary is Boundary.WORD and (before.end == after.start or bool(before.mark))


def _belong_together(before: Draft, after: Draft) -> bool:
    """A number and its noun, or the parts of a name."""
    if before.mark or after.body in JOINERS:
        return False
    return not before.plain or (before.body[0].isupper() and (after.body[0].isupper() or not after.plain))


def _split_word(word: Draft, limit: int) -> Iterator[Draft]:
    """Cut what cannot fit in one segment, such as a long amount, where it hurts least."""
    body = word.body
    while len(body) > limit:
        places = (pattern.search(body, 0, limit) for pattern in BREAKS_IN_WORD)
        cut = next(place.end() for place in places if place)
        if part := body[:cut].strip(" ,"):
            yield Draft(
                part, word.start, word.start, plain=True, mark="," * ("," in body[cut - 2 : cut]), stop=word.start
            )
        body = body[cut:].lstrip()
    yield replace(word, body=body)


def split_text(text: str, rules: TextRules, *, live: bool = False) -> list[Segment]:
    """The segments of a whole text."""
    segmenter = Segmenter(rules, live=live)
    return segmenter.push(text) + segmenter.end()
