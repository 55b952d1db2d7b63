"""Recordings as people have them, turned into the samples that a voice is made from."""

import io
import os

import av
import numpy as np

from voxtral_rt.audio.samples import NO_SAMPLES, Samples
from voxtral_rt.errors import InvalidClipError
from voxtral_rt.messages import SAMPLE_RATE

# FFmpeg goes by the content, and some formats (playlists, concat scripts) name other files and addresses to open.
# Only self-contained ones are let in, and no protocol is, so nothing but the bytes given is ever read.
_OPTIONS = {"format_whitelist": "wav,w64,aiff,caf,mp3,aac,mov,flac,ogg,matroska,amr", "protocol_whitelist": "none"}
_FORMATS = "WAV, MP3, M4A, FLAC, Ogg or WebM"


def decode(clip: str | os.PathLike[str] | bytes, max_seconds: float = 600) -> Samples:
    """The first `max_seconds` of a file, or of a file's bytes, in mono at 24 kHz. Raises `InvalidClipError`."""
    parts, room = [NO_SAMPLES], round(max_seconds * SAMPLE_RATE)
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, options={"filter_size": "64", "rematrix_maxval": "1"})
    try:
        with (
            io.BytesIO(clip) if isinstance(clip, bytes) else open(clip, "rb") as file,
            av.open(file, "r", options=_OPTIONS) as container,
        ):
            if not container.streams.audio:
                raise InvalidClipError("The clip has no sound track.")
            for frame in container.decode(audio=0):
                parts += [part.to_ndarray()[0] for part in resampler.resample(frame)]
                if frame.sample_rate and (room := room - frame.samples * SAMPLE_RATE / frame.sample_rate) <= 0:
                    break
            parts += [part.to_ndarray()[0] for part in resampler.resample(None)]
    except av.FFmpegError as error:
        raise InvalidClipError(f"The clip is damaged or is not audio. Use {_FORMATS}.") from error
    except OSError as error:
        raise InvalidClipError(f"Cannot read the clip {error.filename}: {error.strerror}.") from error
    return np.concatenate(parts)[: round(max_seconds * SAMPLE_RATE)]
