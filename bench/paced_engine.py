"""A stand-in for the engine that makes a tone at a set pace, so that a benchmark measures the front end alone.

async with PacedRuntime(step_seconds=0.01) as runtime: ...
"""

import asyncio
import sys
from collections import deque
from dataclasses import dataclass, field

import msgspec
import numpy as np
import uvloop

from voxtral_rt import VoxtralRuntime
from voxtral_rt.messages import (
    FRAME_SAMPLES,
    LENGTH,
    SAMPLE_RATE,
    Allow,
    AskStats,
    Close,
    Command,
    EngineConfig,
    EngineInfo,
    EngineStats,
    Failure,
    Open,
    Report,
    SegmentEnd,
    Speak,
    pack,
)

# 200 Hz and two harmonics: whole periods in a frame, so frames join without a click.
_PHASE = 2 * np.pi * 200 * np.arange(FRAME_SAMPLES) / SAMPLE_RATE
TONE = (0.1 * np.sin(_PHASE) + 0.05 * np.sin(3 * _PHASE) + 0.02 * np.sin(7 * _PHASE)).astype(np.float32).tobytes()
_VOICE_TOKEN, _MARKS = 24, 5  # a prompt is a token for each row of the voice, these marks and the text
decode_commands = msgspec.msgpack.Decoder(list[Command]).decode


class PacedRuntime(VoxtralRuntime):
    """With `step_seconds=0` the stand-in runs as fast as it can."""

    def __init__(self, model: str = "mini", step_seconds: float = 0.01, max_streams: int = 2000) -> None:
        super().__init__(model, max_streams=max_streams)
        self.engine_command = ("-m", "bench.paced_engine", str(step_seconds))


@dataclass
class Stream:
    opened: Open
    allowed: int
    segments: deque[Speak] = field(default_factory=deque)
    frames: int = 0
    segment_frames: int = 0


@dataclass(eq=False)
class Connection:
    streams: dict[int, Stream] = field(default_factory=dict)
    failed: dict[int, Failure] = field(default_factory=dict)
    wants_stats: bool = False


class StandIn:
    """The engine's side of `voxtral_rt.messages`, with no model, no socket and no clock."""

    def __init__(self, max_streams: int, max_file_streams: int = 16) -> None:
        self.info = EngineInfo("cpu", "stand-in", "float32", 7, max_streams, max_file_streams)
        self.connections: set[Connection] = set()
        self.steps = self.frames = self.refusals = 0

    def length(self, speak: Speak) -> int:
        """In frames: about one for each character of `mini`'s text, as in speech."""
        return max(len(speak.prompt) - speak.prompt.count(_VOICE_TOKEN) - _MARKS, 4)

    def frame(self, stream: Stream) -> bytes:
        return TONE

    def apply(self, connection: Connection, commands: list[Command]) -> None:
        streams = connection.streams
        for command in commands:
            match command:
                case Allow() if command.stream in streams:
                    streams[command.stream].allowed = command.frames
                case Speak() if command.stream in streams:
                    streams[command.stream].segments.append(command)
                case Open() if command.live and self.count(live=True) >= self.info.max_streams:
                    self.refusals += 1
                    connection.failed[command.stream] = Failure("overloaded", "The stand-in engine is full.")
                case Open():
                    streams[command.stream] = Stream(command, command.allowed_frames)
                case Close():
                    streams.pop(command.stream, None)
                case AskStats():
                    connection.wants_stats = True

    def step(self, connection: Connection) -> Report | None:
        """One frame for each of the connection's streams that may have one. None if there is no news."""
        spoke, pcm, ended = [], [], []
        for number, stream in connection.streams.items():
            if not stream.segments or stream.frames >= stream.allowed:
                continue
            speak = stream.segments[0]
            length = self.length(speak)
            if stream.segment_frames < min(length, speak.max_frames):
                spoke.append(number)
                pcm.append(self.frame(stream))
                stream.frames += 1
                stream.segment_frames += 1
            else:
                ended.append(SegmentEnd(number, length > speak.max_frames))
                stream.segments.popleft()
                stream.segment_frames = 0
        self.steps += bool(spoke)
        self.frames += len(spoke)
        failed, stats = connection.failed, self.stats() if connection.wants_stats else None
        connection.failed, connection.wants_stats = {}, False
        if spoke or ended or failed or stats:
            return Report(spoke, memoryview(b"".join(pcm)), ended, failed, stats)
        return None

    def count(self, live: bool) -> int:
        return sum(stream.opened.live == live for each in self.connections for stream in each.streams.values())

    def stats(self) -> EngineStats:
        live, files = self.count(live=True), self.count(live=False)
        return EngineStats(live, files, live + files, 0, 0, self.steps, self.frames, self.refusals, 0.0)


async def read_message(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(*LENGTH.unpack(await reader.readexactly(LENGTH.size)))


async def serve(step_seconds: float, socket: str) -> None:
    loop, stdin = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    engine = StandIn(msgspec.msgpack.decode(await read_message(stdin), type=EngineConfig).max_streams or 2000)

    async def step_forever(connection: Connection, writer: asyncio.StreamWriter, wake: asyncio.Event) -> None:
        while await wake.wait():
            wake.clear()
            while report := engine.step(connection):  # an idle engine answers at once
                writer.write(pack(report))
                await asyncio.sleep(step_seconds)

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        engine.connections.add(connection := Connection())
        writer.write(pack(engine.info))
        stepper = asyncio.create_task(step_forever(connection, writer, wake := asyncio.Event()))
        try:
            while True:
                engine.apply(connection, decode_commands(await read_message(reader)))
                wake.set()
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            stepper.cancel()
            engine.connections.remove(connection)
            writer.close()

    await asyncio.start_unix_server(handle, socket)
    sys.stdout.buffer.write(pack(engine.info))
    sys.stdout.buffer.flush()
    await stdin.read()


if __name__ == "__main__":
    uvloop.run(serve(float(sys.argv[1]), sys.argv[2]))
