"""Who owns which KV cells. The cache is: the scratch page, the presets' prefixes, other voices' places, then pages."""

from dataclasses import dataclass

import numpy as np

from voxtral_rt.engine.plan import PAGE_CELLS, Floats, Ints, Limits
from voxtral_rt.model.params import Params
from voxtral_rt.model.voice import prefix_tokens


@dataclass(eq=False)
class Prefix:
    """The start of every prompt in one voice. Its keys and values are computed once and shared."""

    tokens: list[int]  # as the tokenizer writes them
    inputs: list[int]  # as `Backbone.embed_prompt` takes them
    cells: Ints
    computed: int = 0  # positions so far
    source: Ints | Floats | None = None  # codes or rows to load first. A preset's rows are always on the device


def prefix_at(params: Params, rows: int, first_row: int, first_cell: int) -> Prefix:
    tokens = prefix_tokens(params, rows)
    inputs = tokens[:-rows] + [~row for row in range(first_row, first_row + rows)]
    return Prefix(tokens, inputs, np.arange(first_cell, first_cell + len(inputs), dtype=np.int32))


def lay_out_prefixes(params: Params, voice_lengths: dict[str, int]) -> dict[str, Prefix]:
    prefixes, row, cell = {}, 0, PAGE_CELLS
    for name, length in voice_lengths.items():
        prefixes[name] = prefix = prefix_at(params, length, row, cell)
        row, cell = row + length, cell + len(prefix.cells)
    return prefixes


def pages_for(cells: int) -> int:
    return -(-cells // PAGE_CELLS)


class Pages:
    """A segment takes all the pages it could need when it starts, so it can always finish.

    Each slot's share is guaranteed. Only a segment longer than that share can have to wait, and only for others
    like it: a stream that stalls while it holds pages never delays an ordinary one.
    """

    def __init__(self, limits: Limits, first_cell: int) -> None:
        self._share, self._spare = limits.stream_pages, limits.spare_pages
        first = pages_for(first_cell)
        self.total = (limits.slots - 1) * self._share + self._spare
        self.cells = (first + self.total) * PAGE_CELLS  # the size of the whole cache
        self._free = list(range(first + self.total - 1, first - 1, -1))  # a stack: memory already touched is reused

    @property
    def used(self) -> int:
        return self.total - len(self._free)

    def take(self, cells: int) -> list[int] | None:
        count = pages_for(cells)
        excess = max(0, count - self._share)
        if excess > self._spare:
            return None
        self._spare -= excess
        pages = self._free[: -count - 1 : -1]
        del self._free[-count:]
        return pages

    def give_back(self, pages: list[int]) -> None:
        self._spare += max(0, len(pages) - self._share)
        self._free += reversed(pages)


def cells_of(pages: list[int]) -> Ints:
    return (np.array(pages, np.int32)[:, None] * PAGE_CELLS + np.arange(PAGE_CELLS, dtype=np.int32)).ravel()
