"""A front end's connection to the engine: commands out, one batch a pass of the loop, and reports in."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from voxtral_rt.errors import EngineError, VoxtralError, error_from_code
from voxtral_rt.messages import (
    FRAME_SAMPLES,
    LENGTH,
    AskStats,
    Close,
    Command,
    EngineInfo,
    EngineStats,
    Forget,
    Open,
    Report,
    pack,
)
from voxtral_rt.model.voice import Voice

Frame = NDArray[np.float32]  # [FRAME_SAMPLES]
_RECONNECT_SECONDS = 0.1
_MAX_BROUGHT_BYTES, _VOICE_BYTES = 64 * 2**20, 2**15  # what the engine keeps for us, and spends on any one voice
_DOWN = "The engine is not running. It is being started again; retry in a moment."
_decode_report = msgspec.msgpack.Decoder(Report).decode


class StreamOwner(Protocol):
    def on_frame(self, stream: int, frame: Frame) -> None:
        """`frame` is a view of a whole report, so copy it to keep it."""

    def on_segment_end(self, stream: int, truncated: bool) -> None: ...

    def fail(self, error: VoxtralError) -> None: ...


class EngineLink:
    """Routes reports to the owners of streams. While the engine is down they fail at once, and it reconnects."""

    def __init__(self) -> None:
        self.info: EngineInfo | None = None  # kept while the engine is down
        self.connections = 0
        self._connected = asyncio.Event()
        self._down_reason = _DOWN
        self._transport: asyncio.WriteTransport | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._ids = itertools.count()
        self._owners: dict[int, StreamOwner] = {}
        self._commands: list[Command] = []
        self._brought: dict[str, int] = {}  # the voices that the engine has from us, the stalest first, and their sizes
        # One AskStats is on its way at a time, so its answer proves that the commands before it were applied.
        self._asked: list[Callable[[EngineStats | EngineError], None]] = []
        self._to_ask: list[Callable[[EngineStats | EngineError], None]] = []

    @property
    def ready(self) -> bool:
        return self._transport is not None

    async def wait_ready(self) -> None:
        await self._connected.wait()
        if not self.ready:
            raise EngineError(self._down_reason)

    def connect(self, socket: str) -> None:
        self._keeper = asyncio.create_task(self._keep_connected(socket))

    async def aclose(self) -> None:
        self._down_reason = "The runtime is closed."
        self.on_lost()
        self._connected.set()
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])

    def check_ready(self) -> None:
        if not self.ready:
            raise EngineError(self._down_reason)

    def open(self, owner: StreamOwner, voice: str | Voice, allowed_frames: int, **settings: Any) -> int:
        self.check_ready()
        stream = next(self._ids)
        self._owners[stream] = owner
        if isinstance(voice, str):
            self.send(Open(stream, voice, allowed_frames, **settings))
            return stream
        data = None if self._brought.pop(voice.key, None) else voice.data
        self._brought[voice.key] = len(voice.data.frames) + _VOICE_BYTES
        self.send(Open(stream, voice.key, allowed_frames, data=data, **settings))
        while data and sum(self._brought.values()) > _MAX_BROUGHT_BYTES:
            del self._brought[stalest := next(iter(self._brought))]
            self.send(Forget(stalest))
        return stream

    def close(self, stream: int) -> None:
        if self._owners.pop(stream, None):
            self.send(Close(stream))

    def send(self, command: Command) -> None:
        if not self._commands:
            asyncio.get_running_loop().call_soon(self.flush)
        self._commands.append(command)

    def ask_stats(self, callback: Callable[[EngineStats | EngineError], None]) -> None:
        """`callback` is called after the engine has applied, or refused, every command sent so far."""
        self.check_ready()
        if not (self._to_ask or self._commands):
            asyncio.get_running_loop().call_soon(self.flush)
        self._to_ask.append(callback)

    async def stats(self) -> EngineStats:
        answers: asyncio.Queue[EngineStats | EngineError] = asyncio.Queue()
        self.ask_stats(answers.put_nowait)
        if isinstance(answer := await answers.get(), EngineError):
            raise answer
        return answer

    def flush(self) -> None:
        commands, self._commands = self._commands, []
        if self._to_ask and not self._asked:
            self._asked, self._to_ask = self._to_ask, []
            commands.append(AskStats())
        if commands and self._transport and not self._transport.is_closing():
            self._transport.write(pack(commands))

    def on_connected(self, transport: asyncio.WriteTransport, info: EngineInfo) -> None:
        self._transport, self.info = transport, info
        self._commands.clear()
        self._brought.clear()
        self.connections += 1
        self._connected.set()

    def on_report(self, report: Report) -> None:
        owners = self._owners
        frames = np.frombuffer(report.pcm, np.float32).reshape(-1, FRAME_SAMPLES)
        for stream, frame in zip(report.streams, np.require(frames, requirements="A"), strict=True):
            if owner := owners.get(stream):
                owner.on_frame(stream, frame)
        for end in report.ended:
            if owner := owners.get(end.stream):
                owner.on_segment_end(end.stream, end.truncated)
        for stream, failure in report.failed.items():
            if owner := owners.pop(stream, None):
                owner.fail(error_from_code(failure.code, failure.message))
        if report.stats:
            asked, self._asked = self._asked, []
            for callback in asked:
                callback(report.stats)
            self.flush()

    def on_lost(self) -> None:
        if not self._transport:
            return
        self._transport.abort()
        self._transport = None
        self._connected.clear()
        owners, self._owners = self._owners, {}
        callbacks, self._asked, self._to_ask = self._asked + self._to_ask, [], []
        reason = "The engine died during this turn." if self._down_reason is _DOWN else self._down_reason
        for owner in owners.values():
            owner.fail(EngineError(reason))
        for callback in callbacks:
            callback(EngineError(self._down_reason))

    async def _keep_connected(self, socket: str) -> None:
        loop = asyncio.get_running_loop()
        while True:
            with contextlib.suppress(OSError):
                transport, reader = await loop.create_unix_connection(lambda: _Reader(self), socket)
                with contextlib.closing(transport):
                    await reader.lost.wait()
            await asyncio.sleep(_RECONNECT_SECONDS)


class _Reader(asyncio.BufferedProtocol):
    """Reads each message straight into a buffer of its own, so that audio is not copied on the way."""

    def __init__(self, link: EngineLink) -> None:
        self._link = link
        self._header = memoryview(bytearray(LENGTH.size))
        self._buffer, self._filled = self._header, 0
        self._greeted = False
        self.lost = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled < len(self._buffer):
            return
        message, self._buffer, self._filled = self._buffer, self._header, 0
        if message is self._header:
            self._buffer = memoryview(bytearray(*LENGTH.unpack(message)))
        elif self._greeted:
            self._link.on_report(_decode_report(message))
        else:
            self._greeted = True
            self._link.on_connected(self._transport, msgspec.msgpack.decode(message, type=EngineInfo))

    def connection_lost(self, exc: Exception | None) -> None:
        self._link.on_lost()
        self.lost.set()
