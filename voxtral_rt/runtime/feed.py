"""A turn's text, cut into segments only as they are needed, so that a long text never holds up the event loop."""

from collections import deque
from collections.abc import Callable

from voxtral_rt.text import Segment, Segmenter, TextRules, raw_segment

_SLICE_CHARS = 256
_SLICES_PER_CALL = 8


class _WholeText:
    """Stands in for the segmenter in a raw turn."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def push(self, text: str) -> list[Segment]:
        self._parts.append(text)
        return []

    def flush(self) -> list[Segment]:
        return []

    stall = release = flush

    def end(self) -> list[Segment]:
        return [raw_segment("".join(self._parts))]


class TextFeed:
    def __init__(self, rules: TextRules | None, live: bool) -> None:
        """Without `rules` the turn is raw."""
        self._segmenter = Segmenter(rules, live=live) if rules else _WholeText()
        self._waiting: deque[str | Callable[[], list[Segment]]] = deque()
        self._taken = 0  # characters of `_waiting[0]` that the segmenter has had
        self._segments: deque[Segment] = deque()
        self._unspoken: list[str] = []  # the caller's text that the segmenter has had, from `_unspoken_start`
        self._unspoken_start = 0
        self.ended = False

    def write(self, text: str) -> None:
        if not self.ended:
            self._waiting.append(text)

    def flush(self) -> None:
        self._then(self._segmenter.flush)

    def stall(self) -> None:
        self._then(self._segmenter.stall)

    def end(self) -> None:
        self._then(self._segmenter.end)
        self.ended = True

    @property
    def pending(self) -> bool:
        """`next` has work to do without more text."""
        return bool(self._waiting or self._segments)

    def next(self, hurry: bool) -> tuple[Segment, list[str]] | None:
        """A segment and its words as written, after a bounded amount of work. `hurry`: the audio is running out."""
        budget = _SLICE_CHARS * _SLICES_PER_CALL
        while self._waiting and not self._segments and budget > 0:
            if isinstance(item := self._waiting[0], str):
                part = item[self._taken : self._taken + _SLICE_CHARS]
                self._taken += len(part)
                if self._taken == len(item):
                    self._taken = 0
                    self._waiting.popleft()
                self._unspoken.append(part)
                self._segments += self._segmenter.push(part)
                budget -= len(part)
            else:
                self._waiting.popleft()
                self._segments += item()
        if hurry and not (self.pending or self.ended):
            self._segments += self._segmenter.release()
        if not self._segments:
            return None
        segment, text, start = self._segments.popleft(), "".join(self._unspoken), self._unspoken_start
        # A word that is longer than a segment is shared with the next one.
        self._unspoken_start = max(start, min(segment.end, segment.words[-1].start) if segment.words else start)
        self._unspoken = [text[self._unspoken_start - start :]]
        return segment, [text[word.start - start : word.end - start] for word in segment.words]

    def _then(self, action: Callable[[], list[Segment]]) -> None:
        if not self.ended:
            self._waiting.append(action)
