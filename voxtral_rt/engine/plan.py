"""What the scheduler tells the runner to do in one step, and what comes back. Arrays are numpy's, on the host."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

PAGE_CELLS = 16  # a cell holds one position's keys and values
TILE_TOKENS = 16  # prompts are prefilled in tiles of this many positions
SCRATCH = 0  # the slot, page and cell that padding rows and warm-up use. No stream ever owns them

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Limits:
    live_streams: int
    file_streams: int
    batch_rows: int  # frames made in one step
    prefill_tiles: int  # in one step
    stream_pages: int  # what every stream can count on for a segment
    spare_pages: int  # shared by the segments that need more
    voice_places: int = 0  # for voices that are not presets

    @property
    def slots(self) -> int:
        return 1 + self.live_streams + self.file_streams


@dataclass(frozen=True)
class Plan:
    """In order: load voices, map new segments' cells, prefill, advance the backbone, sample and decode a frame."""

    mapped_slots: Ints  # [M]
    mapped_cells: Ints  # [M, context]
    prefill: Ints  # [T, 4 + TILE_TOKENS]: slot, first position, tokens used, slot that gets the last state, tokens
    advance: Ints  # [A, 2]: slot, position
    span: int  # more than any position above
    slots: Ints  # [B] those that make a frame: all that advance, and those whose prompt ends in this step
    epochs: Ints  # [B] a row whose slot has since changed epoch is stale
    frames: Ints  # [B] the frame's number in its segment
    may_end: NDArray[np.bool_]  # [B]
    cfg: Floats  # [B]
    noise: Floats  # [B, 36]
    voices: tuple[tuple[int, Ints | Floats], ...] = ()  # a first row of the prompt's table, and codes or rows for it


class Outcome(IntEnum):
    FRAME = 0
    END = 1
    NOT_FINITE = 2
