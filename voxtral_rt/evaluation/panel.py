"""All the judges together."""

from collections.abc import Sequence

import numpy as np
from transformers.utils.logging import disable_progress_bar

from voxtral_rt.audio.samples import Samples
from voxtral_rt.evaluation.acoustics import loudness, pitch
from voxtral_rt.evaluation.report import Run, Settings, Take, summarise
from voxtral_rt.evaluation.speakers import SpeakerEncoder, centroid
from voxtral_rt.evaluation.words import Whisper
from voxtral_rt.session.blocking import Audio
from voxtral_rt.telephony import line


class Panel:
    """`judge` a run's takes, some at a time, and then `conclude` it. `references` are clips of the true speakers."""

    def __init__(self, whisper: str, language: str, device: str, references: dict[str, Samples], phone: bool) -> None:
        disable_progress_bar()
        self.names = {"words": whisper, "speaker": "Resemblyzer", "pitch": "SwiftF0"}
        self._whisper, self._speakers, self._phone = Whisper(whisper, language, device), SpeakerEncoder(), phone
        self._references = {voice: self._speakers.embed(clip) for voice, clip in references.items()}
        self._reference_pitch = {voice: found.median_hz for voice, clip in references.items() if (found := pitch(clip))}
        self._embedded: dict[str, list[tuple[Take, Samples]]] = {}

    def judge(self, takes: Sequence[Take], clips: Sequence[Samples]) -> None:
        """Fills in the takes."""
        for take, clip, heard in zip(takes, clips, self._whisper.transcribe(clips), strict=True):
            take.transcript = heard
            take.errors, take.words = self._whisper.errors(take.text, heard)
            take.level_db, take.range_db = loudness(clip) or (None, None)
            take.pitch_hz, take.spread_semitones = pitch(clip) or (None, None)
            embedding = self._speakers.embed(clip)
            scores = {voice: float(embedding @ reference) for voice, reference in self._references.items()}
            take.similarity = scores.pop(take.voice, None)
            take.similarity_to_others = max(scores.values(), default=None)
            self._embedded.setdefault(take.voice, []).append((take, embedding))
        if self._phone:
            transcripts = self._whisper.transcribe([through_phone(clip) for clip in clips], line.RATE)
            for take, heard in zip(takes, transcripts, strict=True):
                take.phone_transcript, take.phone_errors = heard, self._whisper.errors(take.text, heard).errors

    def conclude(self, settings: Settings | None, takes: list[Take]) -> Run:
        while self._embedded:
            _, pairs = self._embedded.popitem()
            total = np.sum([embedding for _, embedding in pairs], axis=0)
            for take, embedding in pairs if len(pairs) > 1 else ():
                take.consistency = float(embedding @ centroid([total - embedding]))
        return summarise(settings, takes, self._reference_pitch)


def through_phone(samples: Samples) -> Samples:
    """What a caller gets: the `mulaw_8000` format, decoded."""
    pcm = np.frombuffer(line.decode(Audio(samples, (), False).encode(line.FORMAT)), np.int16)
    return pcm.astype(np.float32) / np.float32(32768)
