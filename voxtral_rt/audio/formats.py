"""The names of the output formats. Options are checked against these, so this module imports nothing heavy."""

from typing import NamedTuple

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.messages import SAMPLE_RATE

MIN_SPEED, MAX_SPEED = 0.5, 2.0


class AudioFormat(NamedTuple):
    name: str
    codec: str
    sample_rate: int
    media_type: str
    container: bool = False


FORMATS = {
    entry.name: entry
    for entry in (
        *(AudioFormat(f"pcm_{rate}", "pcm", rate, "audio/pcm") for rate in (8000, 16000, 22050, 24000, 44100, 48000)),
        AudioFormat("float32_24000", "float32", SAMPLE_RATE, "audio/pcm"),
        AudioFormat("mulaw_8000", "mulaw", 8000, "audio/PCMU"),
        AudioFormat("alaw_8000", "alaw", 8000, "audio/PCMA"),
        AudioFormat("opus_24000", "opus", SAMPLE_RATE, "audio/opus"),
        AudioFormat("wav", "pcm", SAMPLE_RATE, "audio/wav", container=True),
        AudioFormat("flac", "flac", SAMPLE_RATE, "audio/flac", container=True),
        AudioFormat("mp3", "mp3", SAMPLE_RATE, "audio/mpeg", container=True),
        AudioFormat("aac", "aac", SAMPLE_RATE, "audio/aac", container=True),
        AudioFormat("ogg", "opus", SAMPLE_RATE, "audio/ogg", container=True),
    )
}


def audio_format(name: str) -> AudioFormat:
    if not isinstance(name, str) or name not in FORMATS:
        raise InvalidOptionError(f"format must be one of {', '.join(FORMATS)}; got {name!r:.60}.")
    return FORMATS[name]
