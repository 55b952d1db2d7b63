"""What is to be judged: a model's speech, or ready recordings. A plan is checked whole before any model loads."""

import functools
import itertools
import random
import textwrap
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from voxtral_rt.audio.clips import decode
from voxtral_rt.audio.samples import NO_SAMPLES, Samples
from voxtral_rt.corpus import Utterance, find_list, read_corpus, report
from voxtral_rt.errors import GenerationError, InvalidClipError, InvalidTextError
from voxtral_rt.evaluation import SENTENCE_SETS, sentences
from voxtral_rt.evaluation.report import Settings, Take
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.model.checkpoint import check_voice
from voxtral_rt.options import MAX_SEED, TurnOptions
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.session.blocking import Synthesizer
from voxtral_rt.text import TextRules, split_text

Batches = Iterator[list[tuple[Take, Samples]]]  # so that only one batch's audio is in memory
Runs = Generator[tuple[Settings | None, Batches], None, None]
Item = TypeVar("Item")

_BATCH = 64
_MAX_RECORDING_SECONDS = 600
_MAX_SENTENCE_CHARS = 5_000


class Plan(NamedTuple):
    subject: str
    voices: Sequence[str]
    references: dict[str, Samples]  # the clips that stored voices were made from
    takes: int  # over all the runs
    runs: Runs  # nothing starts until it is read. Close it


def plan_speech(
    runtimes: Sequence[VoxtralRuntime],
    options: Sequence[TurnOptions],
    texts: dict[str, list[str]],
    voices: Sequence[str],
) -> Plan:
    """A run for each of `options` on each of `runtimes`, which differ in their settings only and are not started.

    `texts` are by source. They are dealt round `voices`, and each has the same voice and seed in every run.
    """
    first = runtimes[0]
    first.load()
    voices = list(dict.fromkeys(voices)) or [first.default_voice]
    for voice in voices:
        first.check(options[0].replace(voice=voice))
    dealt = zip(((source, text) for source in texts for text in texts[source]), itertools.cycle(voices))
    lines = [
        Take(source=source, text=text, voice=voice, seed=((options[0].seed or 0) + number) % (MAX_SEED + 1))
        for number, ((source, text), voice) in enumerate(dealt)
    ]

    def runs() -> Runs:
        for runtime in runtimes:
            # The synthesizer closes first, which ends the calls that the pool would wait for.
            with ThreadPoolExecutor(_BATCH) as pool, Synthesizer(runtime) as synthesizer:
                for turn in options:
                    batches = _batches(pool, functools.partial(_speak, synthesizer, turn), lines)
                    yield Settings(runtime.info.precision, runtime.info.flow_steps, turn.cfg), batches

    clips = {voice: clip for voice in voices if (clip := first.library.clip(voice)) is not None}
    return Plan(first.model, voices, clips, len(lines) * len(runtimes) * len(options), runs())


def plan_recordings(path: Path, voices: Sequence[str], limit: int | None) -> Plan:
    """The corpus's speakers are the voices."""
    rows = read_corpus(path := find_list(path))
    speakers = tuple(dict.fromkeys(row.speaker for row in rows))
    for voice in voices:
        check_voice(voice, speakers)
    rows = [row for row in rows if not voices or row.speaker in voices][:limit]
    faults = []
    for row in rows:  # decoded twice, which costs little beside Whisper, so that a damaged one loses no judging
        try:
            _read(path, row)
        except InvalidClipError as error:
            faults.append((row.line, str(error)))
    report(path, faults)

    def runs() -> Runs:
        with ThreadPoolExecutor(1) as pool:
            yield None, _batches(pool, functools.partial(_read, path), rows)

    return Plan(str(path), voices or speakers, {}, len(rows), runs())


def checked_sentences(source: str, lines: Sequence[str], rules: TextRules, limit: int | None) -> list[str]:
    """The first `limit` lines that are not blank."""
    numbered = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()][:limit]
    for number, text in numbered:
        try:
            if len(text) > _MAX_SENTENCE_CHARS:
                raise InvalidTextError(f"It has over {_MAX_SENTENCE_CHARS:,} characters. Put one sentence on a line.")
            if not split_text(text, rules):
                raise InvalidTextError("It has nothing to say.")
        except InvalidTextError as error:
            raise InvalidTextError(f"{source}, line {number}: {error}") from None
    return [text for _, text in numbered]


def end_check_texts(count: int, max_chars: int) -> list[str]:
    """Running English, cut after a word, at lengths spread evenly from one word up to `max_chars`."""
    pool, choose, texts = [text for name in SENTENCE_SETS for text in sentences(name)], random.Random(0), []
    for number in range(count):
        running = " ".join(choose.choices(pool, k=max_chars // 20 + 1))  # a sentence has at least 20 characters
        room = max(1, (max_chars - 1) * number // max(count - 1, 1))
        text = textwrap.wrap(running, room, break_long_words=False)[0].rstrip(",")
        texts.append(text if text[-1] in ".?!" else f"{text}.")
    return texts


def _batches(pool: Executor, make: Callable[[Item], tuple[Take, Samples]], items: Sequence[Item]) -> Batches:
    for start in range(0, len(items), _BATCH):
        yield list(pool.map(make, items[start : start + _BATCH]))


def _speak(synthesizer: Synthesizer, turn: TurnOptions, line: Take) -> tuple[Take, Samples]:
    try:
        audio = synthesizer.say(line.text, voice=line.voice, seed=line.seed, cfg=turn.cfg, language=turn.language)
    except GenerationError:  # a finding, not a reason to lose the run
        return replace(line, runaway=True), NO_SAMPLES
    return replace(line, seconds=audio.seconds, runaway=audio.truncated), audio.samples


def _read(path: Path, row: Utterance) -> tuple[Take, Samples]:
    samples = decode(row.audio, _MAX_RECORDING_SECONDS + 1)
    if (seconds := len(samples) / SAMPLE_RATE) > _MAX_RECORDING_SECONDS:
        raise InvalidClipError(f"The recording is over {_MAX_RECORDING_SECONDS} s long.")
    return Take(source=str(path), text=row.normalised or row.text, voice=row.speaker, seconds=seconds), samples
