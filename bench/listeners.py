"""Simulated callers on the engine's socket. Each keeps a playback clock, and notes when its audio would run out."""

import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from voxtral_rt.messages import (
    FRAME_SAMPLES,
    FRAME_SECONDS,
    LENGTH,
    SAMPLE_RATE,
    Allow,
    Close,
    EngineConfig,
    EngineInfo,
    Open,
    Report,
    Speak,
    StartFailed,
    pack,
)

LEAD_FRAMES = 25  # the session's two seconds
AUDIBLE = 0.01  # -40 dBFS
_TICK_SECONDS = 0.08
_decode_report = msgspec.msgpack.Decoder(Report).decode


@dataclass
class Turn:
    arrives: float  # all times are seconds from the start of the run
    segments: list[tuple[list[int], int]]  # prompt and frames
    paced: bool
    hangs_up_after: float = float("inf")  # seconds of playback
    frames: int = 0
    first_audio: float | None = None
    first_audible: float | None = None
    last_audio: float = 0.0
    plays_until: float = 0.0
    gaps: int = 0
    failed: bool = False
    wanted_frames: int = field(init=False)

    def __post_init__(self) -> None:
        self.wanted_frames = sum(frames for _, frames in self.segments)

    def hear(self, samples: np.ndarray, now: float) -> None:
        """Playback starts with the first frame and has no jitter buffer, so any late frame is a gap."""
        if self.first_audio is None:
            self.first_audio = now
        elif now > self.plays_until:
            self.gaps += 1
        starts = max(now, self.plays_until)
        if self.first_audible is None and (loud := np.abs(samples) > AUDIBLE).any():
            self.first_audible = starts + int(loud.argmax()) / SAMPLE_RATE
        self.frames, self.last_audio, self.plays_until = self.frames + 1, now, starts + FRAME_SECONDS

    def played_seconds(self, now: float) -> float:
        return self.frames * FRAME_SECONDS - max(0.0, self.plays_until - now)


class EngineUnderTest:
    def __init__(self, config: EngineConfig, voice: str, module: str = "bench.subject") -> None:
        self._folder, self._voice, self._streams = tempfile.TemporaryDirectory(), voice, 0
        path, start = f"{self._folder.name}/engine", time.perf_counter()
        self._process = subprocess.Popen(
            [sys.executable, "-m", module, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            bufsize=0,
        )
        self._process.stdin.write(pack(config))
        length = self._process.stdout.read(LENGTH.size)
        if not length:
            raise SystemExit("The engine died while starting.")
        self.info = msgspec.msgpack.decode(
            self._process.stdout.read(*LENGTH.unpack(length)), type=EngineInfo | StartFailed
        )
        if isinstance(self.info, StartFailed):
            raise SystemExit(self.info.failure.message)
        self.ready_seconds = time.perf_counter() - start
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(path)
        self._receive()

    def __enter__(self) -> "EngineUnderTest":
        return self

    def __exit__(self, *error: object) -> None:
        self._socket.close()
        self._process.communicate()
        self._folder.cleanup()

    def peak_host_gb(self) -> float:
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1]) * 1024 / 1e9

    def play(self, turns: list[Turn], seconds: float = float("inf")) -> float:
        """Run `turns`, in order of arrival, for `seconds` at most. Returns the mean streams open in the second half."""
        waiting, active, commands = deque(turns), {}, []
        start, next_tick, open_counts = time.perf_counter(), 0.0, []
        while (waiting or active) and (now := time.perf_counter() - start) < seconds:
            while waiting and waiting[0].arrives <= now:
                self._streams += 1
                turn = active[self._streams] = waiting.popleft()
                commands.append(Open(self._streams, self._voice, LEAD_FRAMES if turn.paced else turn.wanted_frames))
                for prompt, frames in turn.segments:
                    commands.append(Speak(self._streams, prompt, frames, seed=self._streams, ignore_end=True))
            if now >= next_tick:
                next_tick = now + _TICK_SECONDS
                open_counts.append(len(active))
                commands += self._pace(active, now)
            if commands:
                self._socket.sendall(pack(commands))
                commands = []
            wake = min(next_tick, waiting[0].arrives) if waiting else next_tick
            if select.select([self._socket], [], [], max(0.0, wake - now))[0]:
                report, now = _decode_report(self._receive()), time.perf_counter() - start
                pcm = np.frombuffer(report.pcm, np.float32).reshape(-1, FRAME_SAMPLES)
                for stream, samples in zip(report.streams, pcm, strict=True):
                    if stream in active:
                        active[stream].hear(samples, now)
                for stream in report.failed.keys() & active.keys():
                    active.pop(stream).failed = True
        self._socket.sendall(pack([Close(stream) for stream in active]))
        return float(np.mean(open_counts[len(open_counts) // 2 :]))

    def _pace(self, active: dict[int, Turn], now: float) -> list[Allow | Close]:
        commands = []
        for stream, turn in list(active.items()):
            played = turn.played_seconds(now)
            heard_all = turn.frames == turn.wanted_frames and (now >= turn.plays_until or not turn.paced)
            if heard_all or played >= turn.hangs_up_after:
                del active[stream]
                commands.append(Close(stream))
            elif turn.paced and turn.frames < turn.wanted_frames:
                commands.append(Allow(stream, int(played / FRAME_SECONDS) + LEAD_FRAMES))
        return commands

    def _receive(self) -> bytes:
        header = self._socket.recv(LENGTH.size, socket.MSG_WAITALL)
        if not header:
            raise SystemExit("The engine died.")
        return self._socket.recv(*LENGTH.unpack(header), socket.MSG_WAITALL)
