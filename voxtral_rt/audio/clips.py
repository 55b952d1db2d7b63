"""Recordings as people have them, turned into the samples that a voice is made from."""

import io
import itertools
import os
from collections.abc import Iterator

import av
import av.container
import numpy as np
from numpy.typing import NDArray

from voxtral_rt.audio.level import LOOKAHEAD, TARGET, Limiter, amplitude, block_levels, measure_gain
from voxtral_rt.audio.samples import BLOCK, NO_SAMPLES, Filter, Samples
from voxtral_rt.errors import InvalidClipError
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE
from voxtral_rt.options import clip_too_large

Clip = str | os.PathLike[str] | bytes  # a local file, or a file's content
MAX_CLIP_BYTES = 64 * 2**20  # of content. A file may be larger, since only its start is read
MAX_VOICE_SECONDS, MIN_SPEECH_SECONDS = 25, 1

# FFmpeg goes by the content, and some formats (playlists, concat scripts) name other files and addresses to open.
# Only self-contained ones are let in, and no protocol is, so nothing but the bytes given is ever read.
OPEN_OPTIONS = {"format_whitelist": "wav,w64,aiff,caf,mp3,aac,mov,flac,ogg,matroska,amr", "protocol_whitelist": "none"}
_RESAMPLING = {"filter_size": "64", "rematrix_maxval": "1"}  # the second makes mono the mean of the channels
_MIN_RATE, _MAX_RATE = 4_000, 384_000  # outside these, a few bytes could ask the resampler for gigabytes
_SEARCHED_SECONDS, _MAX_BAD_PACKETS = 120, 10

# Counts of 20 ms blocks.
_SECOND = SAMPLE_RATE // BLOCK
_GAP, _CLICK = 10, 5  # speech runs on through a gap this short, and is longer than a click
_MARGIN = 15  # kept on each side of speech, so no pause is longer than two of these
_PAUSE = 8
_CUT_REACH, _BROKEN_WORD_REACH = 7 * _SECOND, _SECOND


def prepare(clip: Clip) -> Samples:
    """Up to 25 s of the clip's speech, at the common level, in whole frames, and ending in a pause.

    Raises `InvalidClipError`.
    """
    samples = decode(clip, _SEARCHED_SECONDS)
    where = f" in its first {_SEARCHED_SECONDS} s" * (len(samples) == _SEARCHED_SECONDS * SAMPLE_RATE)
    levels = _voice_levels(samples)
    speech, loud = _find_speech(levels)
    if not speech.any():
        raise InvalidClipError(f"The clip has no speech{where}: it is silent, or holds only steady noise.")
    if (seconds := speech.sum() / _SECOND) < MIN_SPEECH_SECONDS:
        raise InvalidClipError(
            f"The clip has only {seconds:.2f} s of speech that stands out from the background{where}. "
            f"A voice needs {MIN_SPEECH_SECONDS} s, and 10 to {MAX_VOICE_SECONDS} s are best."
        )
    kept = np.flatnonzero(_widen(speech, _MARGIN))
    kept = kept[: _end(levels[kept], loud)]
    blocks = samples[: len(levels) * BLOCK].reshape(-1, BLOCK)[kept]
    blocks -= blocks.mean()
    blocks[-1] *= np.linspace(1, 0, BLOCK)
    samples = blocks.ravel() * np.float32(TARGET / loud)  # roughly, since `measure_gain` stays within 12 dB
    samples *= measure_gain(samples)
    silence = _PAUSE * BLOCK + -(len(samples) + _PAUSE * BLOCK) % FRAME_SAMPLES
    return Limiter().push(np.pad(samples, (0, silence + LOOKAHEAD)))[LOOKAHEAD:]


def decode(clip: Clip, max_seconds: float = 600) -> Samples:
    """The first `max_seconds` in mono at 24 kHz. Raises `InvalidClipError`."""
    if isinstance(clip, bytes) and len(clip) > MAX_CLIP_BYTES:
        raise clip_too_large(MAX_CLIP_BYTES)
    parts, room = [NO_SAMPLES], round(max_seconds * SAMPLE_RATE)
    try:
        with (
            io.BytesIO(clip) if isinstance(clip, bytes) else open(clip, "rb") as file,
            av.open(file, "r", options=OPEN_OPTIONS) as container,
        ):
            if not container.streams.audio:
                raise InvalidClipError("The clip has no sound track.")
            for part in _resample(_frames(container)):
                parts.append(part[:room])
                if (room := room - len(part)) <= 0:
                    break
    except av.FFmpegError as error:
        raise InvalidClipError("The clip is damaged or is not audio. Use WAV, MP3, M4A, FLAC, Ogg or WebM.") from error
    except OSError as error:
        raise InvalidClipError(f"The clip cannot be read: {error}") from error
    samples = np.concatenate(parts)
    if not np.isfinite(samples).all():
        raise InvalidClipError("The clip is damaged: some of its samples are not finite.")
    return samples


def _frames(container: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """Like a player, this passes over a few bad packets: a tag at the end, or where a recorder was cut off."""
    bad = itertools.count(1)
    for packet in container.demux(container.streams.audio[0]):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            if next(bad) > _MAX_BAD_PACKETS:
                raise


def _resample(frames: Iterator[av.AudioFrame]) -> Iterator[Samples]:
    """Recordings that were joined may change their form midway."""
    for (rate, *_), run in itertools.groupby(frames, lambda frame: (frame.rate, frame.layout.name, frame.format.name)):
        if not _MIN_RATE <= rate <= _MAX_RATE:
            raise InvalidClipError(f"The clip's sample rate is {rate} Hz. It must be {_MIN_RATE} to {_MAX_RATE} Hz.")
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, options=_RESAMPLING)
        for frame in itertools.chain(run, [None]):
            for part in resampler.resample(frame):
                yield np.asarray(part.to_ndarray()[0], np.float32)


def _voice_levels(samples: Samples) -> Samples:
    """Block levels without hum and hiss. The clip itself is not filtered, which would cost a low voice its pitch."""
    return block_levels(Filter("lowpass", "f=3000").push(Filter("highpass", "f=150").push(samples)))


def _find_speech(levels: Samples) -> tuple[NDArray[np.bool_], float]:
    """Which blocks stand out from the background, and the level of the loud ones."""
    recorded = levels[levels > amplitude(-100)]  # digital silence says nothing about the background
    threshold = max(amplitude(6) * np.percentile(recorded, 5), amplitude(-70)) if len(recorded) else 1
    if not (levels > threshold).any():
        return np.zeros(len(levels), np.bool_), 0
    loud = float(np.percentile(levels[levels > threshold], 90))
    sound = np.pad(levels > max(threshold, loud * amplitude(-30)), _GAP)
    bridged = ~_widen(~_widen(sound, _GAP // 2), _GAP // 2)
    return _widen(~_widen(~bridged, _CLICK // 2), _CLICK // 2)[_GAP:-_GAP], loud


def _widen(marked: NDArray[np.bool_], reach: int) -> NDArray[np.bool_]:
    return np.convolve(marked, np.ones(2 * reach + 1))[reach : reach + len(marked)] > 0


def _end(levels: Samples, loud: float) -> int:
    """How many blocks to keep: all of them, unless they are too many or break off within a word."""
    frame = FRAME_SAMPLES // BLOCK
    last = min(len(levels), MAX_VOICE_SECONDS * _SECOND // frame * frame - _PAUSE)
    if last == len(levels) and levels[-1] < loud * amplitude(-15):
        return last
    reach = _CUT_REACH if last < len(levels) else _BROKEN_WORD_REACH
    ends = np.arange(max(last - reach, min(last, 2 * _SECOND)), last + 1)
    # The quietest stretch wins. Each second given up costs 1 dB, so that of two true pauses the later one does.
    decibels = 20 * np.log10(np.maximum(levels / loud, amplitude(-40)))
    before = np.convolve(decibels, np.ones(_PAUSE) / _PAUSE)[ends - 1]
    return int(ends[np.argmin(np.maximum(before, decibels[ends - 1]) - ends / _SECOND)])
