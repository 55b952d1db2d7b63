"""A loop whose clock jumps to the next timer, and the real runtime on a scripted engine that runs by that clock."""

import asyncio
import functools
import selectors

import msgspec
import numpy as np

from bench.paced_engine import TONE, Connection, StandIn, decode_commands
from tests.conftest import FIXTURE
from voxtral_rt import VoxtralRuntime
from voxtral_rt.messages import LENGTH, Failure, Report, Speak
from voxtral_rt.runtime import backend

STEP_SECONDS = 0.01
_prompt_encoder = functools.cache(backend.PromptEncoder)


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "Deadlock: every task is waiting, and no timer is set"
                loop.now += timeout
                assert loop.now < 2_000, "Only timers are left running"
                return []

        self.now, self.timers_set, self.errors = 0.0, 0, []
        super().__init__(Selector())
        self.set_exception_handler(lambda _, context: self.errors.append(context))

    def time(self):
        return self.now

    def call_at(self, *arguments, **keywords):
        self.timers_set += 1
        return super().call_at(*arguments, **keywords)


def virtual(test):
    """Run an async test on a virtual clock. It fails if it leaves a task behind, or an error in a callback."""

    async def checked(*arguments, **keywords):
        await test(*arguments, **keywords)
        await asyncio.sleep(STEP_SECONDS)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not asyncio.get_running_loop().errors

    @functools.wraps(test)
    def run(*arguments, **keywords):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(checked(*arguments, **keywords))

    return run


def now():
    return asyncio.get_running_loop().time()


class ScriptedEngine(StandIn):
    """Says one frame for each byte of text. It stands in for the link's transport too."""

    def __init__(self, link, max_streams, max_file_streams):
        super().__init__(max_streams, max_file_streams)
        self.link, self.step_seconds = link, STEP_SECONDS
        self.commands = []  # (time, command)
        self.batches = self.most_streams = 0
        self.levels = {}  # by voice
        self.quiet_frames = 0
        self.frames_per_byte = 1
        self._timer = None
        self.restart()

    def restart(self):
        self.connection = Connection()
        self.connections = {self.connection}
        self.link.on_connected(self, self.info)

    def fail(self, stream):
        del self.connection.streams[stream]
        self.link.on_report(Report(failed={stream: Failure("generation_failed", "A frame is not finite.")}))

    @staticmethod
    def text(speak):
        """The fixture's tokenizer gives byte b the id 64 + b."""
        return bytes(token - 64 for token in speak.prompt if token >= 64).decode()

    @property
    def spoken(self):
        return [self.text(command) for _, command in self.commands if isinstance(command, Speak)]

    def time_of(self, text):
        return next(at for at, command in self.commands if isinstance(command, Speak) and text in self.text(command))

    def length(self, speak):
        return round(len(self.text(speak).encode()) * self.frames_per_byte)

    def frame(self, stream):
        if stream.segment_frames < self.quiet_frames:
            return bytes(len(TONE))
        # The level tells the seed and the frame's number apart.
        wobble = 1 + (stream.segments[0].seed + stream.segment_frames) % 16 / 100
        return (
            np.frombuffer(TONE, np.float32) * np.float32(self.levels.get(stream.opened.voice, 1) * wobble)
        ).tobytes()

    def write(self, data):
        commands = decode_commands(data[LENGTH.size :])
        self.commands += [(now(), command) for command in commands]
        self.batches += 1
        self.apply(self.connection, commands)
        self.most_streams = max(self.most_streams, len(self.connection.streams))
        self._step_later()

    def is_closing(self):
        return False

    def abort(self):
        self.connection.streams.clear()
        self.connection.wants_stats = False

    def _step_later(self):
        self._timer = self._timer or asyncio.get_running_loop().call_later(self.step_seconds, self._step)

    def _step(self):
        self._timer = None
        if report := self.step(self.connection):
            self._step_later()
            self.link.on_report(msgspec.msgpack.decode(msgspec.msgpack.encode(report), type=Report))


class ScriptedRuntime(VoxtralRuntime):
    def __init__(self, max_streams=100, max_file_streams=8, measure=True, levels=None):
        super().__init__(FIXTURE / "model")
        self._script = max_streams, max_file_streams, measure, levels or {}

    async def start(self):
        *capacity, measure, levels = self._script
        original, backend.PromptEncoder = backend.PromptEncoder, _prompt_encoder
        try:
            self._backend = self._load_backend()
        finally:
            backend.PromptEncoder = original
        self.engine = ScriptedEngine(self._backend.link, *capacity)
        self.engine.levels = levels
        await self._backend.measure(self.voices if measure else ())
        await asyncio.sleep(1)
        self.engine.commands.clear()
        self.engine.frames = self.engine.most_streams = 0

    async def assert_idle(self):
        await asyncio.sleep(3 * STEP_SECONDS)
        assert not self.engine.connection.streams
        assert not self._backend.link._owners


class Player:
    """An output that plays in real time, and keeps what came out of it."""

    def __init__(self):
        self.written, self.clears = [], 0
        self.heard = []  # (chunk, when it began, seconds of it that played)
        self._end = 0.0

    def write(self, chunk):
        start = max(self._end, now())
        self._end = start + chunk.seconds
        self.written.append(chunk)
        self.heard.append((chunk, start, chunk.seconds))

    def clear(self):
        self.clears += 1
        self._end = now()
        self.heard = [(chunk, at, min(seconds, now() - at)) for chunk, at, seconds in self.heard if at < now()]

    @property
    def queued(self):
        return max(self._end - now(), 0)

    @property
    def played_seconds(self):
        return sum(seconds for _, _, seconds in self.heard) - self.queued

    def seconds_of(self, speech):
        return sum(seconds for chunk, _, seconds in self.heard if chunk.turn == speech.id)

    @property
    def gaps(self):
        ends = [at + seconds for _, at, seconds in self.heard]
        return [at - end for end, (_, at, _) in zip(ends, self.heard[1:], strict=False) if at - end > 1e-6]


async def read(speech):
    return [chunk async for chunk in speech]


def joined(chunks):
    return b"".join(chunk.data for chunk in chunks)


async def tokens(*parts):
    """A number among the parts is a pause, in seconds."""
    for part in parts:
        if isinstance(part, float | int):
            await asyncio.sleep(part)
        else:
            yield part
