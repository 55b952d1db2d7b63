"""Chunks of audio, and the outputs that play them."""

import asyncio
import inspect
import numbers
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import msgspec

from voxtral_rt.options import require
from voxtral_rt.runtime import WordTiming

_CLOSE_SECONDS = 1.0


class AudioChunk(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    turn: int  # `Speech.id`
    offset: int  # samples of this turn before this chunk
    samples: int
    sample_rate: int
    words: tuple[WordTiming, ...] = ()  # those that begin by the end of this chunk; each comes once

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate

    @property
    def start_seconds(self) -> float:
        return self.offset / self.sample_rate


class Output(Protocol):
    """Where a session plays its turns. `write` and `clear` may be plain or `async`; a plain one must not block."""

    def write(self, chunk: AudioChunk) -> Awaitable[None] | None:
        """Queue the chunk behind those written before."""

    def clear(self) -> Awaitable[None] | None:
        """Drop all that is queued."""

    @property
    def played_seconds(self) -> float:
        """How much has been played. Only its growth counts, so it may start again from zero in `clear`."""


def is_async(output: Output) -> bool:
    """Also checks that `output` is one."""
    methods = [getattr(output, name, None) for name in ("write", "clear")]
    valid = all(map(callable, methods)) and isinstance(getattr(output, "played_seconds", None), numbers.Real)
    require("output", output, valid, "an object with write(chunk), clear() and the number played_seconds")
    return any(map(inspect.iscoroutinefunction, methods))


class QueuedOutput:
    """Makes an `async` output a plain one. One task makes its calls, in order; the session's lead bounds the queue."""

    def __init__(
        self, output: Output, on_error: Callable[[Exception], None], begun: Awaitable[None] | None = None
    ) -> None:
        """`begun` is what a call that has already been made returned."""
        self._output, self._on_error = output, on_error
        self._calls: deque[Callable[[], Awaitable[None] | None]] = deque()
        self._wake = asyncio.Event()
        self._closing = False
        self._task = None if begun is None else asyncio.create_task(self._run(begun))

    @property
    def played_seconds(self) -> float:
        return self._output.played_seconds

    def write(self, chunk: AudioChunk) -> None:
        self._call(partial(self._output.write, chunk))

    def clear(self) -> None:
        self._calls.clear()
        self._call(self._output.clear)

    async def aclose(self) -> None:
        """Let the last `clear` through, unless the output is stuck."""
        self._closing = True
        self._wake.set()
        if self._task and self._task is not asyncio.current_task():
            deadline = asyncio.get_running_loop().call_later(_CLOSE_SECONDS, self._task.cancel)
            self._task.add_done_callback(lambda _: deadline.cancel())
            await asyncio.wait([self._task])

    def _call(self, call: Callable[[], Awaitable[None] | None]) -> None:
        self._calls.append(call)
        self._wake.set()
        self._task = self._task or asyncio.create_task(self._run())

    async def _run(self, begun: Awaitable[None] | None = None) -> None:
        if begun is not None:
            self._calls.appendleft(lambda: begun)
        while self._calls or not self._closing:
            if not self._calls:
                self._wake.clear()
                await self._wake.wait()
                continue
            try:
                if inspect.isawaitable(result := self._calls.popleft()()):
                    await result
            except Exception as error:
                self._calls.clear()
                self._on_error(error)
