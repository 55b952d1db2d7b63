"""What an evaluation found: each take, figures over groups of takes, and the table."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median

import msgspec


class Take(msgspec.Struct, kw_only=True):
    """One text as it was spoken. None: not measured, or not there to measure, as the pitch of silence."""

    source: str  # the set or the file that the text comes from
    text: str
    voice: str
    seconds: float = 0.0
    seed: int | None = None
    runaway: bool | None = None
    words: int = 0
    transcript: str | None = None
    errors: int | None = None
    phone_transcript: str | None = None
    phone_errors: int | None = None
    similarity: float | None = None  # to the voice's reference
    similarity_to_others: float | None = None  # to the nearest reference of another voice
    consistency: float | None = None  # similarity to the voice's other takes
    level_db: float | None = None
    range_db: float | None = None
    pitch_hz: float | None = None
    spread_semitones: float | None = None


class Figures(msgspec.Struct, kw_only=True):
    source: str | None  # None: all of them
    voice: str | None
    takes: int
    runaways: int | None
    word_error: float | None
    word_error_margin: float | None  # half of a 95% interval
    phone_word_error: float | None
    phone_word_error_margin: float | None
    similarity: float | None
    similarity_to_others: float | None
    consistency: float | None
    level_db: float | None
    range_db: float | None
    pitch_hz: float | None
    reference_pitch_hz: float | None
    spread_semitones: float | None


class Settings(msgspec.Struct, frozen=True):
    precision: str
    flow_steps: int
    cfg: float


class Run(msgspec.Struct):
    settings: Settings | None  # None for recordings
    figures: list[Figures]  # overall first; then by source, and by voice, where there are several
    takes: list[Take]


class Report(msgspec.Struct, kw_only=True):
    version: int = 1
    subject: str  # the model, or the recordings
    judges: dict[str, str]
    runs: list[Run] = []


def summarise(settings: Settings | None, takes: list[Take], reference_pitch: dict[str, float]) -> Run:
    groups: list[tuple[str | None, str | None]] = [(None, None)]
    if len(sources := dict.fromkeys(take.source for take in takes)) > 1:
        groups += [(source, None) for source in sources]
    if len(voices := dict.fromkeys(take.voice for take in takes)) > 1:
        groups += [(None, voice) for voice in voices]
    return Run(settings, [_figures(takes, source, voice, reference_pitch) for source, voice in groups], takes)


def _figures(takes: list[Take], source: str | None, voice: str | None, reference_pitch: dict[str, float]) -> Figures:
    takes = [take for take in takes if source in (None, take.source) and voice in (None, take.voice)]
    one_voice = len({take.voice for take in takes}) == 1  # the pitch of several voices together says nothing

    def over(name: str, combine: Callable[[list[float]], float] = fmean) -> float | None:
        values = [value for take in takes if (value := getattr(take, name)) is not None]
        return combine(values) if values else None

    error, margin = _ratio((take.errors, take.words) for take in takes)
    phone_error, phone_margin = _ratio((take.phone_errors, take.words) for take in takes)
    return Figures(
        source=source,
        voice=voice,
        takes=len(takes),
        runaways=None if takes[0].runaway is None else sum(bool(take.runaway) for take in takes),
        word_error=error,
        word_error_margin=margin,
        phone_word_error=phone_error,
        phone_word_error_margin=phone_margin,
        similarity=over("similarity"),
        similarity_to_others=over("similarity_to_others"),
        consistency=over("consistency"),
        level_db=over("level_db"),
        range_db=over("range_db"),
        pitch_hz=over("pitch_hz", median) if one_voice else None,
        reference_pitch_hz=reference_pitch.get(takes[0].voice) if one_voice else None,
        spread_semitones=over("spread_semitones"),
    )


def _ratio(counts: Iterable[tuple[int | None, int]]) -> tuple[float | None, float | None]:
    """Errors over words, and its margin. The take is the unit of sampling, since errors come in clusters."""
    pairs = [(errors, words) for errors, words in counts if errors is not None]
    if not (total := sum(words for _, words in pairs)):
        return None, None
    ratio, count = sum(errors for errors, _ in pairs) / total, len(pairs)
    if count == 1 or not ratio:  # no scatter to go by
        return ratio, None
    scatter = sum((errors - ratio * words) ** 2 for errors, words in pairs) * count / (count - 1)
    return ratio, 1.96 * math.sqrt(scatter) / total


_COLUMNS = {  # field: heading, format
    "precision": ("Precision", ""),
    "flow_steps": ("Steps", "d"),
    "cfg": ("cfg", "g"),
    "group": ("", ""),
    "takes": ("Takes", "d"),
    "runaways": ("Runaways", "d"),
    "word_error": ("WER", ".1%"),
    "word_error_margin": ("+/-", ".1%"),
    "phone_word_error": ("Phone WER", ".1%"),
    "similarity": ("Similarity", ".3f"),
    "similarity_to_others": ("Others", ".3f"),
    "consistency": ("Consistency", ".3f"),
    "level_db": ("Level dB", ".1f"),
    "range_db": ("Range dB", ".1f"),
    "pitch_hz": ("Pitch Hz", ".0f"),
    "reference_pitch_hz": ("Ref. Hz", ".0f"),
    "spread_semitones": ("Spread st", ".2f"),
}


def _table(runs: Sequence[Run]) -> str:
    """A sweep has a row for each run, and a single run one for each group. Empty columns are left out."""
    if len(runs) > 1:
        rows = [msgspec.to_builtins(run.settings) | msgspec.to_builtins(run.figures[0]) for run in runs]
    else:
        rows = [msgspec.to_builtins(row) | {"group": row.source or row.voice or "all"} for row in runs[0].figures]
    columns = []
    for name, (heading, form) in _COLUMNS.items():
        if any(row.get(name) is not None for row in rows):
            cells = [heading] + ["-" if row[name] is None else format(row[name], form) for row in rows]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if form else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(cells) for cells in zip(*columns, strict=True))


def describe(report: Report) -> str:
    """The table, under what it is of and who judged it."""
    lines, settings = [report.subject], report.runs[0].settings
    if settings and len(report.runs) == 1:
        lines[0] += f": {settings.precision}, {settings.flow_steps} flow steps, cfg {settings.cfg:g}"
    if report.judges:
        lines.append(f"Judges: {', '.join(f'{judge} ({what})' for what, judge in report.judges.items())}.")
        lines.append("These are not the judges of the Voxtral TTS paper, so do not compare the figures with its own.")
    return "\n".join([*lines, "", _table(report.runs)])
