"""Prometheus metrics. Each worker adds to its own row of one shared table, so any of them can report the totals."""

import itertools
from bisect import bisect_left
from collections.abc import Iterator
from multiprocessing.sharedctypes import RawArray
from typing import Any

from voxtral_rt.messages import EngineStats

STATUSES = ("completed", "truncated", "interrupted", "failed")
REFUSALS = ("overloaded", "too_many_turns", "engine_unavailable", "shutting_down", "unauthorized", "forbidden")
_FIRST_AUDIO_BOUNDS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
_BUCKETS = [f'first_audio_seconds_bucket{{le="{bound}"}}' for bound in (*_FIRST_AUDIO_BOUNDS, "+Inf")]
_FAMILIES = {  # name: kind, help, and its series if it has several
    "connections": ("gauge", "Open WebSockets and speech requests.", ()),
    "turns_total": ("counter", "Turns that ended.", [f'turns_total{{status="{name}"}}' for name in STATUSES]),
    "refusals_total": ("counter", "Work refused.", [f'refusals_total{{reason="{name}"}}' for name in REFUSALS]),
    "first_audio_seconds": (
        "histogram",
        "From a turn's first text to its first audio.",
        [*_BUCKETS, "first_audio_seconds_sum", "first_audio_seconds_count"],
    ),
    "audio_seconds_total": ("counter", "Audio sent.", ()),
    "gaps_total": ("counter", "Times that a live turn's audio came too late to play without a gap.", ()),
    "gap_seconds_total": ("counter", "The length of those gaps.", ()),
}
_SERIES = [series for name, (_, _, several) in _FAMILIES.items() for series in several or [name]]
_COLUMNS = {series: column for column, series in enumerate(_SERIES)}


def new_table(workers: int) -> Any:
    """Shared memory, which can be passed to a process as it is started."""
    return RawArray("d", workers * len(_SERIES))


class Metrics:
    def __init__(self, table: Any = None, worker: int = 0) -> None:
        self.table = new_table(1) if table is None else table
        self._cells: Any = memoryview(self.table).cast("B").cast("d")
        self._row = self._cells[worker * len(_SERIES) :]

    def add(self, series: str, amount: float = 1) -> None:
        self._row[_COLUMNS[series]] += amount

    def total(self, series: str) -> float:
        return sum(self._cells[_COLUMNS[series] :: len(_SERIES)])

    def forget_connections(self) -> None:
        """This row's worker has died. What it counted stands, but its connections are gone."""
        self._row[_COLUMNS["connections"]] = 0

    def observe_first_audio(self, seconds: float) -> None:
        for bucket in _BUCKETS[bisect_left(_FIRST_AUDIO_BOUNDS, seconds) :]:
            self.add(bucket)
        self.add("first_audio_seconds_sum", seconds)
        self.add("first_audio_seconds_count")

    def exposition(self, engine: Iterator[tuple[str, str, float]]) -> str:
        lines = []
        for name, (kind, text, several) in _FAMILIES.items():
            lines += _heading(name, kind, text)
            lines += [f"voxtral_rt_{series} {self.total(series)}" for series in several or [name]]
        for name, text, value in engine:
            lines += _heading(name, "counter" if name.endswith("_total") else "gauge", text)
            lines.append(f"voxtral_rt_{name} {float(value)}")
        return "\n".join(itertools.chain(lines, [""]))


def engine_series(stats: EngineStats | None, max_streams: int) -> Iterator[tuple[str, str, float]]:
    """The one engine counts these itself, so they are the same on every worker."""
    yield "engine_up", "Whether the engine is warm and reachable.", stats is not None
    if stats:
        yield "max_streams", "Live turns that the engine admits at once.", max_streams
        yield "live_streams", "Live turns in the engine.", stats.live_streams
        yield "file_streams", "File jobs in the engine.", stats.file_streams
        yield "slots_used", "Segments being generated.", stats.slots_used
        yield "kv_pages_used", "KV pages in use.", stats.pages_used
        yield "kv_pages", "KV pages in all.", stats.pages
        yield "steps_total", "Engine steps.", stats.steps
        yield "frames_total", "Frames made. Divided by steps, this is the batch size.", stats.frames
        yield "busy_seconds_total", "Time that the engine spent in steps.", stats.busy_seconds


def _heading(name: str, kind: str, text: str) -> list[str]:
    return [f"# HELP voxtral_rt_{name} {text}", f"# TYPE voxtral_rt_{name} {kind}"]
