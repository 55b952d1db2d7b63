"""Voices that front ends bring while the engine runs. Each needs a place: rows of the prompt's table, and KV cells."""

import weakref

import numpy as np

from voxtral_rt.engine.pages import Prefix, prefix_at
from voxtral_rt.engine.plan import PAGE_CELLS, Limits
from voxtral_rt.errors import InvalidVoiceError, OverloadedError
from voxtral_rt.messages import MAX_VOICE_ROWS, VoiceData
from voxtral_rt.model.params import Params
from voxtral_rt.model.voice import prefix_tokens, unpack_voice

PLACE_CELLS = 2 + MAX_VOICE_ROWS


class VoicePlaces:
    """A voice keeps its place while a stream holds it. After that its prefix stays until the place is needed."""

    def __init__(self, params: Params, limits: Limits, presets: dict[str, Prefix], first_row: int) -> None:
        self._params, self._count, self._first_row = params, limits.voice_places, first_row
        self._first_cell = PAGE_CELLS + sum(len(prefix.cells) for prefix in presets.values())
        self.end_cell = self._first_cell + self._count * PLACE_CELLS
        self._known: weakref.WeakValueDictionary[str, Prefix] = weakref.WeakValueDictionary()  # by content
        self._places: dict[Prefix, int] = {}
        self._holders: dict[Prefix, int] = {}
        self._idle: dict[Prefix, None] = {}  # placed but not held, the least recently used first

    def prefix(self, key: str, data: VoiceData) -> Prefix:
        """The same for every front end that brings this key. It has no place until it is held."""
        if not self._count:
            raise InvalidVoiceError("This engine was started without room for voices beyond its presets.")
        if (prefix := self._known.get(key)) is None:
            source = unpack_voice(data, self._params)
            prefix = Prefix(prefix_tokens(self._params, len(source)), [], np.zeros(0, np.int32), source=source)
            self._known[key] = prefix
        return prefix

    def hold(self, prefix: Prefix) -> bool:
        """False if every place is held by another voice."""
        if prefix.source is None:
            return True
        if prefix not in self._places:
            if len(self._places) < self._count:
                place = len(self._places)
            elif self._idle:
                # A step in flight may still read this place, but it runs before the step that fills it again.
                del self._idle[evicted := next(iter(self._idle))]
                place = self._places.pop(evicted)
            else:
                return False
            row, cell = self._first_row + place * MAX_VOICE_ROWS, self._first_cell + place * PLACE_CELLS
            placed = prefix_at(self._params, len(prefix.source), row, cell)
            prefix.inputs, prefix.cells, prefix.computed = placed.inputs, placed.cells, 0
            self._places[prefix] = place
        self._idle.pop(prefix, None)
        self._holders[prefix] = self._holders.get(prefix, 0) + 1
        return True

    def release(self, prefix: Prefix) -> None:
        if prefix.source is not None:
            self._holders[prefix] -= 1
            if not self._holders[prefix]:
                del self._holders[prefix]
                self._idle[prefix] = None

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"The engine has memory for {self._count} custom voices at once, and all are speaking. Try again shortly."
        )
