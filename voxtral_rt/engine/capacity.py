"""How many streams a device can hold: by timing steps, and by the memory left for their keys and values."""

import time
from dataclasses import replace

import numpy as np
import torch

from voxtral_rt.engine.devices import GB, free_bytes
from voxtral_rt.engine.pages import pages_for
from voxtral_rt.engine.plan import PAGE_CELLS, SCRATCH, Limits, Plan
from voxtral_rt.engine.runner import Runner
from voxtral_rt.engine.voices import PLACE_CELLS
from voxtral_rt.errors import DeviceError
from voxtral_rt.messages import FRAME_SECONDS
from voxtral_rt.model.networks import Networks
from voxtral_rt.model.ops import Ops

_UTILISATION = 0.6  # of the timed rate; the rest is for prefill, for building a lead and for other work on the host
_STREAM_CELLS = 1_536  # a 250-character segment run to its frame cap, in the language with the most tokens
_POOLED_CELLS = 512  # the least that streams need on average, where they must share
_GENEROUS_CACHE = 6 * GB  # on a CPU, below this every stream gets a whole context; untouched cells take no memory
_CACHED_VOICES = 16  # at least, where memory allows, even if there are fewer streams
_VOICE_SHARE = 8  # custom voices take at most one part in this many of the cache
_WORKING_MEMORY = {"cpu": GB // 4, "cuda": 5 * GB // 2}  # activations, graphs and the self-check


def batch_limits(device: torch.device) -> Limits:
    """The size of a step, which bounds how long a new turn waits for its first frame. Streams are not yet counted."""
    if device.type == "cpu":
        return Limits(0, file_streams=16, batch_rows=64, prefill_tiles=12, stream_pages=0, spare_pages=0)
    return Limits(0, file_streams=64, batch_rows=256, prefill_tiles=128, stream_pages=0, spare_pages=0)


def timed_streams(networks: Networks, ops: Ops, limits: Limits) -> float:
    """Streams that the device keeps ahead of their listeners. Below 1, it is slower than real time."""
    runner = Runner(networks, ops, replace(limits, live_streams=limits.batch_rows), PAGE_CELLS)
    # Midway through a full segment: its voice, and about two positions for each character.
    position = max(networks.voice_lengths.values()) + 2 * networks.params.abilities.max_segment_chars
    position, rows, best = min(position, networks.params.context - 1), 1, 0.0
    while True:
        plan = timing_plan(networks, rows, position)
        seconds = min(step_seconds(runner, plan) for _ in range(3))
        if seconds > FRAME_SECONDS:
            return best or FRAME_SECONDS / seconds
        best = max(best, 1.0, _UTILISATION * rows * FRAME_SECONDS / seconds)
        if rows == limits.batch_rows:
            return best
        rows = min(rows * 4, limits.batch_rows)


def timing_plan(networks: Networks, rows: int, position: int) -> Plan:
    """A step of `rows` streams at `position`, for a runner with no real stream. Unmapped slots use the scratch cell."""
    slots, none = np.arange(SCRATCH + 1, rows + 1, dtype=np.int32), np.zeros(0, np.int32)
    ones = np.ones(rows, np.int32)
    noise = np.ones((rows, networks.params.multimodal.audio.n_acoustic_codebook), np.float32)
    advance = np.column_stack([slots, ones * position])
    return Plan(none, none, none, advance, position + 1, slots, ones, ones, ones == 0, ones.astype(np.float32), noise)


def step_seconds(runner: Runner, plan: Plan) -> float:
    start = time.perf_counter()
    with torch.inference_mode():
        runner.launch(plan).collect()
    return time.perf_counter() - start


def fit_memory(networks: Networks, limits: Limits, *, may_shrink: bool, custom_voices: bool = False) -> Limits:
    """Add the cache to `limits`. If memory is short, there are fewer streams, or else they share one pool of pages."""
    device, context, cell_bytes = networks.device, networks.params.context, networks.backbone.cell_bytes
    fixed_cells = sum(networks.voice_lengths.values()) + context  # the voices, and room for one longest segment
    room = free_bytes(device) - _WORKING_MEMORY[device.type] - fixed_cells * cell_bytes
    place_bytes = PLACE_CELLS * (cell_bytes + 4 * networks.params.dim)
    places = custom_voices * max(1, min(max(limits.slots - 1, _CACHED_VOICES), room // _VOICE_SHARE // place_bytes))
    room -= places * place_bytes
    generous = device.type == "cpu" and limits.slots * context * cell_bytes <= min(room, _GENEROUS_CACHE)
    share, spare = context if generous else min(context, _STREAM_CELLS), context
    history_bytes = networks.codec.new_history(1).nbytes
    fitting = room // (share * cell_bytes + history_bytes)
    files = max(1, min(limits.file_streams, max(fitting - limits.live_streams, fitting // 8)))
    live = max(1, min(limits.live_streams, fitting - files)) if may_shrink else limits.live_streams
    if live + files > fitting:
        pooled = (room - (live + files) * history_bytes) // cell_bytes
        if pooled < live * _POOLED_CELLS:
            raise DeviceError(
                f"Too little memory for {live} streams (max_streams): they need "
                f"{live * _POOLED_CELLS * cell_bytes / GB:.2f} GB, and {device} has {max(0, room) / GB:.2f} GB left."
            )
        share, spare = 0, context + pooled
    return replace(
        limits,
        live_streams=live,
        file_streams=files,
        batch_rows=min(limits.batch_rows, live + files),
        stream_pages=pages_for(share),
        spare_pages=pages_for(spare),
        voice_places=places,
    )
