"""Who owns which KV cells. The cache is: the scratch page, then every voice's prefix, then the pages of segments."""

from dataclasses import dataclass

import numpy as np

from voxtral_rt.engine.plan import PAGE_CELLS, Ints, Limits
from voxtral_rt.model.params import Params


@dataclass
class Prefix:
    """The start of every prompt in one voice. Its keys and values are computed once and shared."""

    tokens: list[int]  # as the tokenizer writes them
    inputs: list[int]  # as `Backbone.embed_prompt` takes them
    cells: Ints
    computed: int = 0  # positions so far


def lay_out_prefixes(params: Params, voice_lengths: dict[str, int]) -> dict[str, Prefix]:
    audio = params.multimodal.audio
    head, prefixes, row, cell = [params.multimodal.bos_token_id, audio.begin_audio_token_id], {}, 0, PAGE_CELLS
    for name, length in voice_lengths.items():
        inputs = head + [~index for index in range(row, row + length)]
        cells = np.arange(cell, cell + len(inputs), dtype=np.int32)
        prefixes[name] = Prefix(head + [audio.audio_token_id] * length, inputs, cells)
        row, cell = row + length, cell + len(inputs)
    return prefixes


def pages_for(cells: int) -> int:
    return -(-cells // PAGE_CELLS)


class Pages:
    """A segment takes all the pages it could need when it starts, so it can always finish.

    Each slot's share is guaranteed. Only a segment longer than that share can have to wait, and only for others
    like it: a stream that stalls while it holds pages never delays an ordinary one.
    """

    def __init__(self, limits: Limits, prefixes: dict[str, Prefix]) -> None:
        self._share, self._spare = limits.stream_pages, limits.spare_pages
        first = pages_for(PAGE_CELLS + sum(len(prefix.cells) for prefix in prefixes.values()))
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
