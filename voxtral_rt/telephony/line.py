"""What a telephone line carries: mu-law at 8 kHz, one byte a sample, and keys."""

import functools
import itertools
from collections.abc import Iterable

import av
import numpy as np
from numpy.typing import NDArray

from voxtral_rt.audio.encoders import g711_table

FORMAT, RATE, SILENCE = "mulaw_8000", 8000, b"\xff"
KEYS = frozenset("0123456789*#ABCD")


def encode(pcm: bytes) -> bytes:
    return g711_table("mulaw").take(np.frombuffer(pcm, np.uint16)).tobytes()


def decode(mulaw: bytes | bytearray) -> bytes:
    """To int16."""
    return _samples_of_codes().take(np.frombuffer(mulaw, np.uint8)).tobytes()


def resample(frames: Iterable[av.AudioFrame], kind: str, rate: int) -> bytes:
    """Whole audio as mono samples of FFmpeg's `kind`: s16 or flt."""
    resampler = av.AudioResampler(kind, "mono", rate)
    ended = itertools.chain(frames, [None])
    return b"".join(part.to_ndarray().tobytes() for frame in ended for part in resampler.resample(frame))


@functools.cache
def _samples_of_codes() -> NDArray[np.int16]:
    decoder = av.CodecContext.create("pcm_mulaw", "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout = RATE, "mono"
    return decoder.decode(av.Packet(bytes(range(256))))[0].to_ndarray()[0].astype(np.int16)
