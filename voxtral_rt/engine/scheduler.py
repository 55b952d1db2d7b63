"""Which streams make a frame in the next step. No tensors and no clock: the time is passed in.

A stream's deadline is when its listener will run out of audio. The earliest deadlines go first, and file jobs take
what is left. What every step reads is kept in arrays by slot, so the cost of a step barely grows with the batch.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from voxtral_rt.engine.noise import NoiseSource
from voxtral_rt.engine.pages import Pages, Prefix, cells_of
from voxtral_rt.engine.plan import SCRATCH, TILE_TOKENS, Floats, Ints, Limits, Plan
from voxtral_rt.engine.voices import VoicePlaces
from voxtral_rt.messages import Open, Speak
from voxtral_rt.model.params import Params

# A smaller batch is a shorter step. So while any listener is this close to silence, the streams with that much audio
# in hand sit out, and those in between only fill the step to a quarter. All rejoin as their lead runs down, so under
# load the batch grows back by itself.
_URGENT_SECONDS, _SAFE_SECONDS = 0.16, 0.4
_CRITICAL_SECONDS = 0.03  # closer still, and prompts wait a step too; never two running, or they could starve
_FILE_PREFILL_SHARE = 4  # beside live streams, file jobs get one part in this many of a step's prefill


@dataclass(eq=False)
class Stream:
    client: int
    request: Open
    prefix: Prefix
    allowed_frames: int
    slot: int = SCRATCH  # while a file job waits for one
    segments: deque[Speak] = field(default_factory=deque)  # the first is being made
    pages: list[int] = field(default_factory=list)  # of the first segment, once it has started
    prefilled: int = 0  # positions of its prompt


class Scheduler:
    def __init__(self, params: Params, limits: Limits, pages: Pages, places: VoicePlaces, noise: NoiseSource) -> None:
        self._params, self._limits, self._pages, self._places, self._noise = params, limits, pages, places, noise
        self.live_count = self.file_count = 0  # streams that hold a slot
        self.by_slot: dict[int, Stream] = {}
        self._free_slots = list(range(limits.slots - 1, SCRATCH, -1))
        self._waiting_files: dict[Stream, None] = {}  # both are ordered sets
        self._starting: dict[Stream, None] = {}  # their first segment's prompt is not yet prefilled
        self._prefill_put_off = False

        count = limits.slots
        self.clients, self.stream_ids = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.max_frames = np.zeros(count, np.int32)
        self._epochs = np.zeros(count, np.int32)  # changes whenever a segment stops
        self._positions = np.zeros(count, np.int32)  # where the last frame will be fed back
        self._frames = np.zeros(count, np.int32)  # launched in this segment; 0 until its prompt is prefilled
        self._earlier_frames, self._allowed_frames = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self._deadlines, self._frame_seconds = np.zeros(count), np.zeros(count)
        self._live, self._may_end = np.zeros(count, bool), np.zeros(count, bool)
        self._held_back = np.zeros(count, bool)  # by its reader, at the last plan
        self._cfg, self._noise_scales = np.zeros(count, np.float32), np.zeros(count, np.float32)
        self._seeds = np.zeros(count, np.uint64)

    def admit(self, stream: Stream, now: float) -> bool:
        """False if a live stream must be refused. A file job waits instead, for a slot and for its voice's place."""
        if not stream.request.live:
            self._waiting_files[stream] = None
            self._seat_files(now)
        elif self.live_count < self._limits.live_streams and self._places.hold(stream.prefix):
            self.live_count += 1
            self._seat(stream, now)
        else:
            return False
        return True

    def speak(self, stream: Stream, segment: Speak) -> None:
        stream.segments.append(segment)
        if stream.slot != SCRATCH and len(stream.segments) == 1:
            self._starting[stream] = None

    def allow(self, stream: Stream, frames: int) -> None:
        stream.allowed_frames = self._allowed_frames[stream.slot] = frames

    def trim(self, stream: Stream) -> None:
        self._deadlines[stream.slot] -= stream.request.frame_seconds

    def end_segment(self, stream: Stream, frames: int) -> None:
        """The segment is over after `frames`; any launched beyond those were wasted."""
        slot = stream.slot
        self._earlier_frames[slot] += frames
        self._deadlines[slot] -= (self._frames[slot] - frames) * self._frame_seconds[slot]
        self._stop_segment(stream)
        stream.segments.popleft()
        if stream.segments:
            self._starting[stream] = None

    def release(self, stream: Stream, now: float) -> None:
        """The one place where a stream gives up its slot."""
        if stream.slot == SCRATCH:
            del self._waiting_files[stream]
            return
        self._stop_segment(stream)
        self._starting.pop(stream, None)
        self._places.release(stream.prefix)
        del self.by_slot[stream.slot]
        self._free_slots.append(stream.slot)
        self.live_count -= stream.request.live
        self.file_count -= not stream.request.live
        self._seat_files(now)

    def current(self, plan: Plan) -> NDArray[np.bool_]:
        """Which of the plan's rows still belong to the segment that they were launched for."""
        return self._epochs[plan.slots] == plan.epochs

    def plan(self, now: float) -> Plan | None:
        """The next step, or None if no stream can move. It counts as launched."""
        has_credit = self._earlier_frames + self._frames < self._allowed_frames
        # A reader that withheld credit has audio in hand, however long ago that was made.
        np.maximum(self._deadlines, now + _SAFE_SECONDS, out=self._deadlines, where=self._held_back)
        self._held_back = ~has_credit & (self._frames > 0)
        ready = has_credit & (self._frames > 0) & (self._frames < self.max_frames)
        live = self._by_deadline(ready & self._live)
        starting = sorted((s for s in self._starting if has_credit[s.slot]), key=lambda s: self._deadlines[s.slot])
        live_starting = [stream for stream in starting if stream.request.live]

        rows, tiles = self._limits.batch_rows, self._limits.prefill_tiles
        prefill = _Prefill()
        self._prefill_put_off = bool(
            len(live) and self._deadlines[live[0]] < now + _CRITICAL_SECONDS and not self._prefill_put_off
        )
        self._prefill(prefill, live_starting, 0 if self._prefill_put_off else tiles, rows)
        live = live[: rows - len(prefill.finished)]
        file_rows = rows - len(prefill.finished) - len(live)
        earliest = self._deadlines[[*live[:1], *(tile[0] for tile in prefill.tiles[:1])]].min(initial=np.inf)
        if earliest < now + _URGENT_SECONDS:
            urgent, unsafe = np.searchsorted(self._deadlines[live], [now + _URGENT_SECONDS, now + _SAFE_SECONDS])
            live, file_rows = live[: max(urgent, min(unsafe, max(1, rows // 4)))], 0
        if self.live_count:  # keep the step as short as it would be with every live slot taken
            unused = max(self._limits.live_streams - self.live_count, not (len(live) or prefill.tiles))
            file_rows, tiles = min(file_rows, unused), max(1, tiles // _FILE_PREFILL_SHARE)
        finished = len(prefill.finished)
        self._prefill(prefill, [s for s in starting if not s.request.live], tiles, finished + file_rows)
        files = self._by_deadline(ready & ~self._live)[: file_rows - (len(prefill.finished) - finished)]

        advancing = np.concatenate([live, files])
        if not len(advancing) and not prefill.tiles:
            return None
        positions = self._positions[advancing]
        slots = np.concatenate([advancing, np.array(prefill.finished, np.int32)])
        frames = self._frames[slots]
        self._positions[advancing] += 1
        self._frames[slots] += 1
        self._deadlines[slots] = np.maximum(self._deadlines[slots], now) + self._frame_seconds[slots]
        noise = self._noise(self._seeds[slots], frames, self._params.multimodal.audio.n_acoustic_codebook)
        return Plan(
            mapped_slots=np.array(list(prefill.mapped), np.int32),
            mapped_cells=np.array(list(prefill.mapped.values()), np.int32),
            prefill=np.array(prefill.tiles, np.int32),
            advance=np.stack([advancing, positions], 1),
            span=max(prefill.span, int(positions.max(initial=0)) + 1),
            slots=slots,
            epochs=self._epochs[slots],
            frames=frames,
            may_end=self._may_end[slots] & (frames > 0),
            cfg=self._cfg[slots],
            noise=noise * self._noise_scales[slots, None],
            voices=tuple(prefill.voices),
        )

    def _by_deadline(self, chosen: NDArray[np.bool_]) -> Ints:
        slots = np.flatnonzero(chosen).astype(np.int32)
        return slots[np.argsort(self._deadlines[slots], kind="stable")]

    def _prefill(self, prefill: "_Prefill", streams: list[Stream], max_tiles: int, max_finished: int) -> None:
        for stream in streams:
            room = (max_tiles - len(prefill.tiles)) * TILE_TOKENS
            if room <= 0 or len(prefill.finished) >= max_finished:
                return
            if not stream.pages and not self._start_segment(stream, prefill):
                continue
            prefix, prompt = stream.prefix, stream.segments[0].prompt
            if prefix.computed < len(prefix.inputs):
                if prefix.source is not None and not prefix.computed:
                    prefill.voices.append((~prefix.inputs[-len(prefix.source)], prefix.source))
                # The text waits for a later step, where its arithmetic is the same as after a cached prefix.
                prefix.computed = prefill.add(stream.slot, prefix.inputs, prefix.computed, room, is_prompt=False)
                continue
            stream.prefilled = prefill.add(stream.slot, prompt, stream.prefilled, room, is_prompt=True)
            if stream.prefilled == len(prompt):
                del self._starting[stream]

    def _start_segment(self, stream: Stream, prefill: "_Prefill") -> bool:
        slot, segment, shared = stream.slot, stream.segments[0], stream.prefix.cells
        length = len(segment.prompt) + segment.max_frames - 1  # the last frame is never fed back
        pages = self._pages.take(length - len(shared))
        if pages is None:
            return False
        stream.pages, stream.prefilled = pages, len(shared)
        cells = prefill.mapped[slot] = np.full(self._params.context, SCRATCH, np.int32)
        cells[:length] = np.concatenate([shared, cells_of(pages)])[:length]
        self._positions[slot], self.max_frames[slot] = len(segment.prompt), segment.max_frames
        self._seeds[slot], self._may_end[slot] = segment.seed, not segment.ignore_end
        return True

    def _stop_segment(self, stream: Stream) -> None:
        # A step in flight may still write these pages, but it runs before any step of their next owner.
        self._pages.give_back(stream.pages)
        stream.pages = []
        self._frames[stream.slot], self._held_back[stream.slot] = 0, False
        self._epochs[stream.slot] += 1

    def _seat_files(self, now: float) -> None:
        while self.file_count < self._limits.file_streams:
            # One that waits for a place holds up no other: the streams that have the places may be waiting for those.
            if not (stream := next((each for each in self._waiting_files if self._places.hold(each.prefix)), None)):
                return
            del self._waiting_files[stream]
            self.file_count += 1
            self._seat(stream, now)

    def _seat(self, stream: Stream, now: float) -> None:
        slot = stream.slot = self._free_slots.pop()
        request, self.by_slot[slot] = stream.request, stream
        self.clients[slot], self.stream_ids[slot], self._live[slot] = stream.client, request.stream, request.live
        self._earlier_frames[slot], self._allowed_frames[slot] = 0, stream.allowed_frames
        self._deadlines[slot], self._frame_seconds[slot] = now, request.frame_seconds
        self._cfg[slot], self._noise_scales[slot] = request.cfg, request.noise_scale
        if stream.segments:
            self._starting[stream] = None


@dataclass
class _Prefill:
    """The prompt work of the step being planned."""

    mapped: dict[int, Ints] = field(default_factory=dict)
    tiles: list[list[int]] = field(default_factory=list)
    finished: list[int] = field(default_factory=list)  # slots whose prompt ends in this step
    voices: list[tuple[int, Ints | Floats]] = field(default_factory=list)
    span: int = 0

    def add(self, slot: int, inputs: list[int], start: int, room: int, *, is_prompt: bool) -> int:
        """Take as much of `inputs[start:]` as there is room for. Returns the position reached."""
        stop = min(len(inputs), start + room)
        for first in range(start, stop, TILE_TOKENS):
            tokens = inputs[first : first + TILE_TOKENS]
            ends = is_prompt and first + len(tokens) == len(inputs)
            self.tiles.append([slot, first, len(tokens), slot if ends else SCRATCH, *tokens])
            self.tiles[-1] += [0] * (TILE_TOKENS - len(tokens))
            self.finished += [slot] * ends
        self.span = max(self.span, stop)
        return stop
