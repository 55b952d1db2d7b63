"""The engine without I/O: commands in, one step, reports out. A client is any integer that its caller chooses."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

import numpy as np
import torch

from voxtral_rt.engine.lanes import Lane, new_lane
from voxtral_rt.engine.noise import NoiseSource, seeded_noise
from voxtral_rt.engine.pages import Pages, Prefix, lay_out_prefixes
from voxtral_rt.engine.plan import Limits, Outcome
from voxtral_rt.engine.runner import Flight, Runner
from voxtral_rt.engine.scheduler import Scheduler, Stream
from voxtral_rt.engine.voices import VoicePlaces
from voxtral_rt.errors import (
    CheckpointError,
    GenerationError,
    InvalidTextError,
    OverloadedError,
    TextTooLongError,
    VoxtralError,
)
from voxtral_rt.messages import (
    Allow,
    AskStats,
    Close,
    Command,
    EngineStats,
    Failure,
    Forget,
    Open,
    Report,
    SegmentEnd,
    Speak,
    Trimmed,
)
from voxtral_rt.model.checkpoint import check_voice
from voxtral_rt.model.networks import Networks
from voxtral_rt.model.ops import Ops


class Engine:
    def __init__(
        self,
        networks: Networks,
        ops: Ops,
        limits: Limits,
        *,
        noise: NoiseSource = seeded_noise,
        lane: Callable[[torch.device], Lane] = new_lane,
    ) -> None:
        self.limits, self._params = limits, networks.params
        self.prefixes = lay_out_prefixes(networks.params, networks.voice_lengths)
        self._places = VoicePlaces(networks.params, limits, self.prefixes, len(networks.voice_rows))
        self._pages = Pages(limits, self._places.end_cell)
        self.scheduler = Scheduler(networks.params, limits, self._pages, self._places, noise)
        self.runner = Runner(networks, ops, limits, self._pages.cells, lane)
        self.self_checked = False
        self.idle = True  # `step` has nothing to do until another command comes
        self._streams: defaultdict[int, dict[int, Stream]] = defaultdict(dict)  # by client, then by id
        self._brought: defaultdict[int, dict[str, Prefix]] = defaultdict(dict)  # by client, then by key
        self._reports: defaultdict[int, Report] = defaultdict(Report)
        self._flights: deque[Flight] = deque()
        self._busy_since: float | None = None
        self.reset_stats()

    def reset_stats(self) -> None:
        self._steps = self._frames = self._refusals = 0
        self._busy_seconds = 0.0

    def submit(self, client: int, commands: Iterable[Command], now: float) -> None:
        self.idle, streams = False, self._streams[client]
        for command in commands:
            if type(command) is Allow:  # by far the most frequent
                if stream := streams.get(command.stream):
                    self.scheduler.allow(stream, command.frames)
            elif isinstance(command, AskStats):
                self._reports[client].stats = self.stats()
            elif isinstance(command, Forget):
                self._brought[client].pop(command.voice, None)
            else:
                try:
                    self._apply(client, command, now)
                except VoxtralError as error:
                    self._fail(client, command.stream, error, now)

    def disconnect(self, client: int, now: float) -> None:
        self.submit(client, [Close(stream) for stream in self._streams[client]], now)
        del self._streams[client]
        self._reports.pop(client, None)
        self._brought.pop(client, None)

    def step(self, now: float) -> dict[int, Report]:
        """Launch the next step. On a GPU it stays in flight while the one before it is collected."""
        if self._busy_since is not None:
            self._busy_seconds += now - self._busy_since
        plan = self.scheduler.plan(now)
        if plan is not None:
            with torch.inference_mode():
                self._flights.append(self.runner.launch(plan))
        self.idle = not self._flights
        self._busy_since = None if self.idle else now
        if len(self._flights) > (plan is not None and self.runner.model_lane.asynchronous):
            self._collect(self._flights.popleft(), now)
        reports, self._reports = self._reports, defaultdict(Report)
        return reports

    def stats(self) -> EngineStats:
        scheduler = self.scheduler
        return EngineStats(
            live_streams=scheduler.live_count,
            file_streams=sum(map(len, self._streams.values())) - scheduler.live_count,
            slots_used=len(scheduler.by_slot),
            pages_used=self._pages.used,
            pages=self._pages.total,
            steps=self._steps,
            frames=self._frames,
            refusals=self._refusals,
            busy_seconds=self._busy_seconds,
        )

    def _apply(self, client: int, command: Command, now: float) -> None:
        streams = self._streams[client]
        if isinstance(command, Open):
            self._open(client, command, now)
        elif isinstance(command, Speak) and (stream := streams.get(command.stream)):
            self._check(stream, command)
            self.scheduler.speak(stream, command)
        elif isinstance(command, Trimmed) and (stream := streams.get(command.stream)):
            self.scheduler.trim(stream)
        elif isinstance(command, Close) and (stream := streams.pop(command.stream, None)):
            self.scheduler.release(stream, now)

    def _open(self, client: int, request: Open, now: float) -> None:
        if request.stream in self._streams[client]:
            raise VoxtralError(f"Stream {request.stream} was opened twice.")
        brought = self._brought[client]
        if request.data:
            brought[request.voice] = self._places.prefix(request.voice, request.data)
        if request.voice not in brought:
            check_voice(request.voice, tuple(self.prefixes))
        stream = Stream(
            client, request, brought.get(request.voice) or self.prefixes[request.voice], request.allowed_frames
        )
        if not self.scheduler.admit(stream, now):
            self._refusals += 1
            if self.scheduler.live_count < self.limits.live_streams:
                raise self._places.refusal()
            raise OverloadedError(
                f"The engine is at its limit of {self.limits.live_streams} live turns (max_streams). Try again shortly."
            )
        self._streams[client][request.stream] = stream

    def _check(self, stream: Stream, segment: Speak) -> None:
        """An index out of range would be a device fault, which takes every stream with it."""
        params, prompt, prefix = self._params, segment.prompt, stream.prefix.tokens
        if prompt[: len(prefix)] != prefix or prompt[len(prefix) : len(prefix) + 1] in ([], prefix[-1:]):
            raise CheckpointError(
                f"The voice {stream.request.voice!r} does not have the length that tekken.json gives."
            )
        text = prompt[len(prefix) :]
        if not 0 <= min(text) <= max(text) < params.vocab_size or not 0 <= segment.seed < 2**64:
            raise InvalidTextError("The prompt has a token outside the model's vocabulary, or a seed outside 64 bits.")
        if not 0 < segment.max_frames <= params.context - len(prompt):
            raise TextTooLongError(f"The text and its speech do not fit the model's context of {params.context}.")

    def _fail(self, client: int, stream_id: int, error: VoxtralError, now: float) -> None:
        self._reports[client].failed[stream_id] = Failure(error.code, str(error))
        if stream := self._streams[client].pop(stream_id, None):
            self.scheduler.release(stream, now)

    def _collect(self, flight: Flight, now: float) -> None:
        scheduler, plan = self.scheduler, flight.plan
        outcomes, pcm = flight.collect()
        current = scheduler.current(plan)
        spoken = current & (outcomes == Outcome.FRAME.value)
        self._steps += bool(len(plan.slots))
        self._frames += int(spoken.sum())

        clients = scheduler.clients[plan.slots]
        for client in set(clients[spoken].tolist()):
            rows, report = spoken & (clients == client), self._reports[client]
            report.streams = scheduler.stream_ids[plan.slots[rows]].tolist()
            report.pcm = (pcm if rows.all() else pcm[rows]).data.cast("B")

        capped = plan.frames + 1 == scheduler.max_frames[plan.slots]
        for row in np.flatnonzero(current & (~spoken | capped)).tolist():
            stream = scheduler.by_slot[int(plan.slots[row])]
            if outcomes[row] == Outcome.NOT_FINITE:
                error = GenerationError("The model produced a frame that is not finite.")
                self._fail(stream.client, stream.request.stream, error, now)
            else:
                truncated = bool(spoken[row])
                self._reports[stream.client].ended.append(SegmentEnd(stream.request.stream, truncated))
                scheduler.end_segment(stream, int(plan.frames[row]) + truncated)
