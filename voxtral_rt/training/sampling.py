"""Rejection sampling: the engine speaks each prompt several times, and the judges give every sample a cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from voxtral_rt.audio.samples import NO_SAMPLES, Samples
from voxtral_rt.engine.plan import Plan
from voxtral_rt.engine.runner import Flight
from voxtral_rt.engine.startup import start_engine
from voxtral_rt.errors import error_from_code
from voxtral_rt.evaluation.acoustics import loudness
from voxtral_rt.evaluation.speakers import SpeakerEncoder, centroid
from voxtral_rt.evaluation.words import Whisper
from voxtral_rt.messages import FRAME_SAMPLES, Close, EngineConfig, Open, Speak
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.prompt import PromptEncoder
from voxtral_rt.model.voice import Voice
from voxtral_rt.training.settings import DpoSettings

_SILENT_RANGE_DB = 60


@dataclass(frozen=True)
class Request:
    text: str
    voice: Voice
    max_frames: int
    seed: int


@dataclass(frozen=True)
class Sample:
    codes: Tensor  # [T, 37], without END
    samples: Samples
    ended: bool  # or else it ran to its limit


class Sampler:
    """The serving engine, run in this process so that the codes of its frames can be read."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        threads = torch.get_num_threads()
        config = EngineConfig(folder=str(checkpoint.folder), device=str(device), max_streams=1, custom_voices=True)
        self._engine, self._prompts, self._opened = start_engine(config), PromptEncoder(checkpoint), 0
        torch.set_num_threads(threads)  # the engine lowers it for a small model
        self._flights: list[tuple[list[int], Flight]] = []
        launch = self._engine.runner.launch

        def record(plan: Plan) -> Flight:
            self._flights.append((self._engine.scheduler.stream_ids[plan.slots].tolist(), launch(plan)))
            return self._flights[-1][1]

        self._engine.runner.launch = record  # type: ignore[method-assign]

    def speak(self, requests: Sequence[Request], settings: DpoSettings) -> list[Sample]:
        engine, streams = self._engine, range(self._opened, self._opened + len(requests))
        self._opened = streams.stop
        for stream, request in zip(streams, requests, strict=True):
            voice, prompt = request.voice, self._prompts.encode(request.text, request.voice)
            limit = min(prompt.max_frames, request.max_frames)
            opening = Open(
                stream, voice.key, limit + 1, settings.cfg, settings.noise_scale, live=False, data=voice.data
            )
            engine.submit(0, [opening, Speak(stream, prompt.tokens, limit, request.seed)], 0.0)
        frames: dict[int, list[Samples]] = defaultdict(list)
        ended = {}
        while not engine.idle:
            for report in engine.step(0.0).values():
                for failure in report.failed.values():
                    raise error_from_code(failure.code, failure.message)
                pcm = np.frombuffer(report.pcm, np.float32).reshape(-1, FRAME_SAMPLES)
                for stream, samples in zip(report.streams, pcm, strict=True):
                    frames[stream].append(samples)
                for end in report.ended:
                    ended[end.stream] = not end.truncated
                    engine.submit(0, [Close(end.stream)], 0.0)
        engine.disconnect(0, 0.0)
        codes = defaultdict(list)  # beyond the frames reported: END, and on a GPU one more that was launched in vain
        for owners, flight in self._flights:
            for stream, row in zip(owners, flight.device_sampled.cpu().numpy(), strict=True):
                codes[stream].append(row[:-1])
        self._flights.clear()
        return [
            Sample(
                torch.from_numpy(np.array(codes[stream][: len(frames[stream])])),
                np.concatenate([NO_SAMPLES, *frames[stream]]),
                ended[stream],
            )
            for stream in streams
        ]


class Judges:
    def __init__(self, settings: DpoSettings, language: str, device: torch.device) -> None:
        self._settings, self._language, self._device, self._speakers = settings, language, device, SpeakerEncoder()

    @cached_property
    def _whisper(self) -> Whisper:
        return Whisper(self._settings.whisper, self._language, str(self._device))

    def speaker(self, recordings: Sequence[Samples]) -> Samples:
        return centroid(map(self._speakers.embed, recordings))

    def measure(self, texts: Sequence[str], speakers: Sequence[Samples], clips: Sequence[Samples]) -> Tensor:
        """[N, 3]: word error, distance from the speaker, and the range of loudness in dB. Lower is better."""
        word_errors = [0.0] * len(clips)
        if self._settings.whisper:
            heard = zip(texts, self._whisper.transcribe(clips), strict=True)
            word_errors = [self._whisper.word_error([text], [transcript]) for text, transcript in heard]
        distances = [1 - float(self._speakers.embed(clip) @ own) for clip, own in zip(clips, speakers, strict=True)]
        ranges = [level.range_db if (level := loudness(clip)) else _SILENT_RANGE_DB for clip in clips]
        return torch.tensor([word_errors, distances, ranges]).T


def choose_pair(measures: Tensor, ended: Sequence[bool], settings: DpoSettings) -> tuple[int, int] | None:
    """The best and the worst of one prompt's samples, if they differ enough. A runaway is worse than any other."""
    costs = (measures @ torch.tensor([1.0, settings.speaker_weight, settings.loudness_weight])).tolist()
    best, *_, worst = sorted(range(len(costs)), key=lambda index: (not ended[index], costs[index]))
    return (best, worst) if ended[best] and (not ended[worst] or costs[worst] - costs[best] > settings.margin) else None
