"""Joins the model's segments into one turn that starts promptly, keeps its level and has no seams."""

from collections import deque

import numpy as np

from voxtral_rt.audio.formats import MAX_SPEED, MIN_SPEED
from voxtral_rt.audio.level import Limiter, amplitude, block_levels
from voxtral_rt.audio.samples import BLOCK, NO_SAMPLES, Filter, Samples
from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE

MAX_TRIM = 12 * FRAME_SAMPLES
# Levels are RMS after the voice's gain. Between these two, a block is speech if it stands out from those around it.
_SILENT, _LOUD = amplitude(-50), amplitude(-30)
_STANDS_OUT = amplitude(10)
_SOFT_ONSET_BLOCKS = 4
_TEMPO_JITTER = BLOCK * 3 // 2  # atempo's output runs this far ahead of or behind an even pace
_FADE: Samples = np.sin(np.linspace(0, np.pi / 2, SAMPLE_RATE // 100, dtype=np.float32)) ** 2

_PARAGRAPH_PAUSE, _WORD_PAUSE = 0.7, 0.04
_PAUSES = dict.fromkeys(".!?…।॥؟۔", 0.35) | dict.fromkeys(";:؛—–", 0.22) | dict.fromkeys(",،", 0.15)
_CLOSERS = " \t\u00a0\u202f\"'”“’‘»«)]"


class Shaper:
    """One turn's samples in, its final waveform out. For each segment: `pause` (unless first), `push`, `end_segment`.

    Nothing carries over from one segment to the next, so `seconds` gives their places in the output exactly.
    """

    _lead_in: Samples | None  # held until speech begins, then None
    _opening: Samples | None  # stretched, and held until it would outlast the wait for the next frame; then None

    def __init__(self, gain: float = 1.0, speed: float = 1.0) -> None:
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InvalidOptionError(f"speed must be from {MIN_SPEED} to {MAX_SPEED}; got {speed}.")
        self.trailing_quiet = 0.0  # seconds at the end of the last segment
        self._gain = np.float32(gain)
        self._speed = speed
        self._given = 0
        self._reset()

    @property
    def seconds(self) -> float:
        """The length of all output so far."""
        return self._given / SAMPLE_RATE

    def push(self, frame: Samples) -> Samples:
        """The output that this frame releases: none while the segment's quiet lead-in is being dropped."""
        samples = frame * self._gain
        if self._lead_in is not None:
            held = self._lead_in = np.concatenate((self._lead_in, samples))
            start = _speech_start(held)
            if start is None and len(held) <= MAX_TRIM:
                return NO_SAMPLES
            # A first chunk shorter than a frame would finish playing before the second had been made.
            latest = min(max(len(held) - FRAME_SAMPLES, 0), MAX_TRIM)
            samples, self._lead_in = held[latest if start is None else min(start, latest) :], None
        return self._give(self._stretch(samples))

    def end_segment(self) -> Samples:
        """The rest of the segment, ending in silence even if the model stopped in the middle of a sound."""
        rest = NO_SAMPLES if self._lead_in is None else self._stretch(self._lead_in[-FRAME_SAMPLES:])
        if self._tempo:
            rest = np.concatenate((rest if self._opening is None else self._opening, self._tempo.flush()))
        rest = self._give(rest)
        if self._recent:
            # The last 10 ms run backwards and fade, so no frame is ever held back in case it is the last.
            recent = np.concatenate(self._recent)
            echo = recent[: -len(_FADE) - 1 : -1]
            tail = np.zeros(BLOCK, np.float32)
            tail[: len(echo)] = echo * _FADE[: len(echo)][::-1]
            rest = np.concatenate((rest, self._give(tail)))
            audible = block_levels(recent[::-1]) > _LOUD * amplitude(-6)
            self.trailing_quiet = (1 + int(np.append(audible, True).argmax())) * BLOCK / SAMPLE_RATE
        self._reset()
        return rest

    def pause(self, previous_text: str, elapsed: float = 0.0) -> Samples:
        """The silence due after a segment that ended like this, of which the listener has had `elapsed` seconds."""
        ending = previous_text.rstrip(_CLOSERS)[-1:]
        due = _PARAGRAPH_PAUSE if ending == "\n" else _PAUSES.get(ending, _WORD_PAUSE)
        seconds = max(due / self._speed - self.trailing_quiet - elapsed, 0)
        count = round(seconds * SAMPLE_RATE / BLOCK) * BLOCK
        self._given += count
        return np.zeros(count, np.float32)

    def _reset(self) -> None:
        self._lead_in = self._opening = NO_SAMPLES
        self._tempo = None if self._speed == 1 else Filter("atempo", f"{float(self._speed)}")
        self._fade = _FADE  # the part of the fade-in still to apply
        self._limiter = Limiter()
        self._recent: deque[Samples] = deque(maxlen=9)  # spans the longest pause

    def _stretch(self, samples: Samples) -> Samples:
        if not self._tempo:
            return samples
        # atempo gives its output in blocks sized by its input, so it would keep a whole frame back.
        samples = self._tempo.push(samples, at_a_time=BLOCK)
        if self._opening is not None:
            samples = self._opening = np.concatenate((self._opening, samples))
            if len(samples) < FRAME_SAMPLES / self._speed + _TEMPO_JITTER:
                return NO_SAMPLES
            self._opening = None
        return samples

    def _give(self, samples: Samples) -> Samples:
        """Fade in, limit and count `samples`, which must be ours to change."""
        if not len(samples):
            return samples
        if len(self._fade):
            samples[: len(self._fade)] *= self._fade[: len(samples)]
            self._fade = self._fade[len(samples) :]
        self._recent.append(samples)
        self._given += len(samples)
        return self._limiter.push(samples)


def _speech_start(held: Samples) -> int | None:
    """Where to start playing so as to keep a soft onset, such as that of "f" or "h". None if nobody speaks yet."""
    levels = block_levels(held).tolist()
    if not levels:
        return None
    background = sorted(levels)[len(levels) // 4]
    threshold = min(max(background * _STANDS_OUT, _SILENT), _LOUD)
    onset = next((block for block, level in enumerate(levels) if level > threshold), None)
    if onset is None:
        return None
    start = onset
    while start > max(onset - _SOFT_ONSET_BLOCKS, 0) and levels[start - 1] > _SILENT / _STANDS_OUT:
        start -= 1
    return max(start - 1, 0) * BLOCK  # one more block, for the fade-in
