"""Long form: a text to an audio file and its captions."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from voxtral_rt.audio.files import AudioFile, atomic_write
from voxtral_rt.runtime import SegmentTiming, WordTiming
from voxtral_rt.session.output import AudioChunk
from voxtral_rt.session.speech import Speech
from voxtral_rt.session.turn import SpeechResult
from voxtral_rt.text.markup import TERMINAL_CODE

FILE_FORMAT = "float32_24000"
_LINE_CHARS = 42  # two such lines are the usual limit of a caption
_SENTENCE_END = re.compile(r"[.!?…।؟][\"'”’»)\]]*$")
_MARKUP = re.compile(r"<spell>|</\w+>|\]\(\S*\)|^\*+(?=[^\W\d])|(?<=\S)\*+(?!\d)|`+|~~+|^_+|_+(?=\W*$)")
_TAG_START = re.compile(r"(?<=[<{])(?=\S)")


async def save(
    speech: Speech,
    file: AudioFile,
    captions: str | os.PathLike[str] | None = None,
    on_chunk: Callable[[AudioChunk], object] = lambda chunk: None,
) -> SpeechResult:
    """Write a turn in `FILE_FORMAT`. Unless it is spoken to its end, both files stay as they were."""
    with contextlib.ExitStack() as files:
        caption_file = files.enter_context(atomic_write(captions)) if captions else None
        files.enter_context(file)
        async for chunk in speech:
            file.write(np.frombuffer(chunk.data, np.float32))
            on_chunk(chunk)
        result = await speech
        if caption_file:
            caption_file.writelines(cue.encode() for cue in srt(speech.segments))
    return result


def srt(segments: Iterable[SegmentTiming]) -> Iterator[str]:
    """Captions in the caller's own words. None spans two segments, so errors in timing do not add up."""
    cues = (cue for segment in segments for cue in _cues(segment.words))
    for number, (lines, start, end) in enumerate(cues, 1):
        # Players read <i> and {\an8} as styling, and SRT has no escape: a word joiner keeps them text.
        text = _TAG_START.sub("\u2060", "\n".join(lines))
        yield f"{number}\n{_timestamp(start)} --> {_timestamp(end)}\n{text}\n\n"


def _cues(words: Iterable[WordTiming]) -> Iterator[tuple[list[str], float, float]]:
    lines: list[str] = []
    start = end = 0.0
    for word in words:
        if not (text := " ".join(_MARKUP.sub("", TERMINAL_CODE.sub("", word.text)).replace("\ufeff", "").split())):
            continue
        fits = bool(lines) and len(lines[-1]) + len(text) < _LINE_CHARS
        after_sentence = bool(lines) and len("".join(lines)) > _LINE_CHARS // 2 and _SENTENCE_END.search(lines[-1])
        if after_sentence or (len(lines) == 2 and not fits):
            yield lines, start, end
            lines, fits = [], False
        if not lines:
            start = word.start_seconds
        if fits:
            lines[-1] += f" {text}"
        else:
            lines.append(text)
        end = word.end_seconds
    if lines:
        yield lines, start, end


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
