"""Frames, in order, to a turn's encoded audio and the times of its words."""

import msgspec
import numpy as np

from voxtral_rt.audio.encoders import Encoded, open_encoder
from voxtral_rt.audio.formats import audio_format
from voxtral_rt.audio.samples import NO_SAMPLES, Samples
from voxtral_rt.audio.shaper import Shaper
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime.rendering import Listener, SegmentTiming, WordTiming
from voxtral_rt.runtime.streams import Piece
from voxtral_rt.text import Boundary, Segment

_STRETCH = 1.1  # when a segment outlasts its estimate
_PRIOR_WEIGHT = 60  # the voice's measured pace counts as about one sentence against the turn's own


class VoiceProfile(msgspec.Struct, frozen=True):
    gain: float = 1.0
    seconds_per_weight: float = 0.07  # a word's weight is about its letters


def weight_of(segment: Segment) -> float:
    return sum(word.weight for word in segment.words) or 1.0


class Assembly:
    """For each segment: `begin`, `push` for each frame, `end`. Then `finish`."""

    def __init__(self, options: TurnOptions, profile: VoiceProfile, listener: Listener) -> None:
        self.listener: Listener | None = listener  # None once cancelled, which may happen inside any call to it
        self.seconds = 0.0
        self.piece: Piece | None = None
        self._shaper = None if options.raw else Shaper(profile.gain, options.speed)
        self._encoder = open_encoder(options.format)
        self._sample_rate = audio_format(options.format).sample_rate
        self._samples = 0
        self._start = self._expected_end = self._paused = 0.0
        self._previous_ending: str | None = None
        self._spoken_weight: float = _PRIOR_WEIGHT
        self._spoken_seconds = _PRIOR_WEIGHT * profile.seconds_per_weight / options.speed

    def begin(self, piece: Piece) -> None:
        self.piece = piece
        if self._shaper and self._previous_ending is not None:
            self._give(self._shaper.pause(self._previous_ending, self._paused + piece.waited))
        self._start = self.seconds
        self._expect(weight_of(piece.segment) * self._spoken_seconds / self._spoken_weight)

    def push(self, frame: Samples) -> None:
        samples = self._shaper.push(frame) if self._shaper else frame
        if (end := self.seconds + len(samples) / SAMPLE_RATE) >= self._expected_end:
            self._expect((end - self._start) * _STRETCH)
        self._give(samples)

    def end(self) -> None:
        assert self.piece
        segment, shaper = self.piece.segment, self._shaper
        rest, quiet, self._paused = NO_SAMPLES, 0.0, 0.0
        if shaper:
            rest = shaper.end_segment()
            quiet = min(shaper.trailing_quiet, (shaper.seconds - self._start) / 2)
            if segment.boundary is not Boundary.WORD:
                # The shortest pause comes now: if the turn ends here, a queued one must not run on from its last word.
                pause = shaper.pause(",")
                rest, self._paused = np.concatenate((rest, pause)), len(pause) / SAMPLE_RATE
                quiet += self._paused
        seconds = self.seconds + len(rest) / SAMPLE_RATE - self._start
        self._announce(seconds, seconds - quiet, final=True)
        self._give(rest)
        self._spoken_weight += weight_of(segment)
        self._spoken_seconds += seconds - quiet
        self._previous_ending = _ending(segment)
        self.piece = None

    def finish(self) -> None:
        self._deliver(self._encoder.finish())

    def _expect(self, seconds: float) -> None:
        self._expected_end = self._start + seconds
        self._announce(seconds, seconds, final=False)

    def _announce(self, seconds: float, spoken_seconds: float, final: bool) -> None:
        assert self.piece
        piece, segment, start = self.piece, self.piece.segment, self._start
        words = tuple(
            WordTiming(written, word.start, word.end, start + begins, start + ends)
            for written, (word, begins, ends) in zip(piece.written_words, segment.timings(spoken_seconds), strict=True)
            if written  # a word that fills several segments belongs to the last
        )
        if self.listener:
            span = (segment.start, segment.end, start, start + seconds)
            self.listener.on_segment(SegmentTiming(piece.index, segment.text, *span, final, words, piece.prompt_tokens))

    def _give(self, samples: Samples) -> None:
        if len(samples):
            self._samples += len(samples)
            self.seconds = self._samples / SAMPLE_RATE
            self._deliver(self._encoder.encode(samples))

    def _deliver(self, pieces: list[Encoded]) -> None:
        for data, seconds in pieces:
            if self.listener:
                self.listener.on_audio(data, round(seconds * self._sample_rate))


def _ending(segment: Segment) -> str:
    """How the pause after `segment` is chosen. Its text cannot tell: every segment is given a final mark."""
    if segment.boundary is Boundary.CLAUSE:
        return segment.text if segment.text.endswith((";", ":")) else ","
    return {Boundary.WORD: "", Boundary.SENTENCE: ".", Boundary.PARAGRAPH: "\n"}[segment.boundary]
