"""Reading a turn for a framework, which takes audio without limit and keeps its own time for the words."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple, cast

from voxtral_rt.options import LEAD_SECONDS
from voxtral_rt.session import AudioChunk, Speech

_NOTICE_SECONDS = 0.5  # an estimated word is held until this long before it plays, in case its time improves
_UNSPACED = re.compile(r"\S*")  # what clings to a word goes with it, or Pipecat would put a space between them


class TimedText(NamedTuple):
    """A word with all that was written between it and the word before, so a turn's `text`s join to its whole text."""

    text: str
    start_seconds: float
    end_seconds: float


class _Transcript:
    """Gives each word once. A time that was given cannot be taken back, so later ones never come before it."""

    def __init__(self, speech: Speech) -> None:
        self._speech = speech
        self._segment = self._word = self._offset = 0
        self._seconds = 0.0

    def due(self, sent_seconds: float, delay: float) -> list[TimedText]:
        segments, notice, due = self._speech.segments, self._speech.played_seconds + _NOTICE_SECONDS, []
        while self._segment < len(segments):
            segment = segments[self._segment]
            if self._word == len(segment.words):
                self._segment, self._word = self._segment + 1, 0
                continue
            word = segment.words[self._word]
            if word.start_seconds >= (sent_seconds if segment.final else min(sent_seconds, notice)):
                break
            self._word += 1
            clinging = _UNSPACED.match(self._speech.text, word.end) if word.text else None
            due += self._take(
                clinging.end() if clinging else word.end, word.start_seconds + delay, word.end_seconds + delay
            )
        return due

    def rest(self, delay: float) -> list[TimedText]:
        """Also what follows the last word, such as an emoji."""
        return self.due(float("inf"), delay) + self._take(len(self._speech.text), 0.0, 0.0)

    def _take(self, offset: int, start: float, end: float) -> list[TimedText]:
        if offset <= self._offset:
            return []
        start = max(start, self._seconds)
        text, self._offset, self._seconds = self._speech.text[self._offset : offset], offset, max(start, end)
        return [TimedText(text, start, self._seconds)]


async def read(speech: Speech, *, paced: bool = True) -> AsyncGenerator[tuple[bytes, list[TimedText]]]:
    """A turn's audio, each piece with the words that are due. The last piece may have words alone.

    `paced` is for audio that is played as it comes. It stays `LEAD_SECONDS` ahead of the clock, so that a barge-in
    wastes little. Its times count from the first piece and include the silences in which the turn waited for text.
    """
    transcript, now = _Transcript(speech), asyncio.get_running_loop().time
    began, delay = None, 0.0
    async with aclosing(cast(AsyncGenerator[AudioChunk], aiter(speech))) as chunks:
        async for chunk in chunks:
            sent = chunk.start_seconds + chunk.seconds
            if paced:
                began = now() if began is None else began
                delay = max(0.0, now() - began - speech.played_seconds)
            yield chunk.data, transcript.due(sent, delay)
            if paced and (early := sent - speech.played_seconds - LEAD_SECONDS) > 0:
                await asyncio.sleep(early)
    if not was_interrupted(speech) and (rest := transcript.rest(delay)):
        yield b"", rest


def was_interrupted(speech: Speech) -> bool:
    return speech.result is not None and speech.result.status == "interrupted"
