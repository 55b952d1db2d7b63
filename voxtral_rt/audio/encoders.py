"""One streaming encoder for each format, behind one interface."""

import functools
import io
from collections.abc import Callable
from fractions import Fraction
from typing import IO, Any, NamedTuple, Protocol

import av
import numpy as np
from numpy.typing import NDArray

from voxtral_rt.audio.formats import AudioFormat, audio_format
from voxtral_rt.audio.samples import BLOCK, Resampler, Samples, to_frame, to_int16
from voxtral_rt.messages import SAMPLE_RATE


class Encoded(NamedTuple):
    data: bytes  # never empty
    seconds: float


class Encoder(Protocol):
    """Encodes one continuous stream. To abandon the stream, drop the encoder."""

    def encode(self, samples: Samples) -> list[Encoded]:
        """Take any number of samples at 24 kHz, and give the pieces that are ready."""

    def finish(self) -> list[Encoded]:
        """Give all that was held back. The encoder is then spent."""


def open_encoder(name: str, *, whole: bool = False) -> Encoder:
    """With `whole`, a container comes in one piece from `finish`, and its header states the true length."""
    kind = audio_format(name)
    if kind.container:
        return _WholeContainer(kind) if whole else _StreamedContainer(kind)
    return _OpusPackets() if kind.codec == "opus" else _BareSamples(kind)


class _Codec(NamedTuple):
    name: str  # FFmpeg's
    sample_kind: str
    options: dict[str, str]


_CODECS = {
    "pcm": _Codec("pcm_s16le", "s16", {}),
    "float32": _Codec("pcm_f32le", "flt", {}),
    "mulaw": _Codec("pcm_mulaw", "s16", {}),
    "alaw": _Codec("pcm_alaw", "s16", {}),
    "flac": _Codec("flac", "s16", {"frame_size": "960"}),  # the default block is longer than a frame
    "mp3": _Codec("libmp3lame", "fltp", {"b": "64k"}),
    "aac": _Codec("aac", "fltp", {"b": "64k", "aac_coder": "fast"}),
    # `audio` at this rate stays in CELT mode, which takes under half the time of `voip`.
    "opus": _Codec("libopus", "flt", {"b": "48k", "application": "audio", "compression_level": "5"}),
}
_MUXERS = {"aac": "adts", "m4a": "ipod"}  # where FFmpeg's name differs from ours
_STREAMING_OPTIONS = {"mp3": {"id3v2_version": "0", "write_xing": "0"}, "ogg": {"page_duration": "20000"}}


def _open_codec(codec: _Codec, rate: int) -> Any:
    context: Any = av.CodecContext.create(codec.name, "w")
    _configure(context, codec, rate)
    context.open()
    return context


def _configure(context: Any, codec: _Codec, rate: int) -> None:
    context.sample_rate, context.time_base = rate, Fraction(1, rate)
    context.layout, context.format = "mono", codec.sample_kind
    context.options = dict(codec.options)


@functools.cache
def g711_table(law: str) -> NDArray[np.uint8]:
    """The code of each int16 sample, indexed by its bits."""
    every_sample = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    packets = _open_codec(_CODECS[law], 8000).encode(to_frame(every_sample, "s16", 8000))
    return np.frombuffer(b"".join(map(bytes, packets)), np.uint8)


class _BareSamples:
    def __init__(self, kind: AudioFormat) -> None:
        self._rate = kind.sample_rate
        self._resampler = Resampler(kind.sample_rate)
        self._convert: Callable[[Samples], NDArray[Any]] = np.asarray if kind.codec == "float32" else to_int16
        if kind.codec in ("mulaw", "alaw"):
            table = g711_table(kind.codec)
            self._convert = lambda samples: table.take(to_int16(samples).view(np.uint16))

    def encode(self, samples: Samples) -> list[Encoded]:
        return self._pieces(self._resampler.push(samples))

    def finish(self) -> list[Encoded]:
        return self._pieces(self._resampler.flush())

    def _pieces(self, samples: Samples) -> list[Encoded]:
        return [Encoded(self._convert(samples).tobytes(), len(samples) / self._rate)] if len(samples) else []


class _OpusPackets:
    def __init__(self) -> None:
        self._codec = _open_codec(_CODECS["opus"], SAMPLE_RATE)
        self._taken = 0

    def encode(self, samples: Samples) -> list[Encoded]:
        if not len(samples):
            return []
        frame = to_frame(samples, pts=self._taken)
        self._taken += len(samples)
        return self._packets(frame)

    def finish(self) -> list[Encoded]:
        return self._packets(None) if self._taken else []

    def _packets(self, frame: av.AudioFrame | None) -> list[Encoded]:
        return [Encoded(bytes(packet), BLOCK / SAMPLE_RATE) for packet in self._codec.encode(frame)]


class ContainerWriter:
    """Writes one container to `sink`. If the sink can seek, `close` puts the true length into the header."""

    def __init__(self, sink: "str | IO[bytes] | _Pipe", container: str, kind: AudioFormat, **options: str) -> None:
        self._codec, self._rate = _CODECS[kind.codec], kind.sample_rate
        self._resampler = Resampler(self._rate)
        # bitexact leaves out the encoder's name, which gives WAV the 44-byte header that simple players assume.
        options |= {"fflags": "+bitexact", "flush_packets": "1", "metadata_header_padding": "0"}
        self._muxer: Any = av.open(sink, "w", format=_MUXERS.get(container, container), container_options=options)
        self._stream: Any = self._muxer.add_stream(self._codec.name, self._rate)
        _configure(self._stream.codec_context, self._codec, self._rate)
        self._muxer.start_encoding()
        self.samples_taken = self.samples_muxed = 0

    def write(self, samples: Samples) -> None:
        self._encode(self._resampler.push(samples))

    def close(self) -> None:
        with self._muxer:
            self._encode(self._resampler.flush())
            self._muxer.mux(self._stream.encode(None))
        self.samples_muxed = self.samples_taken

    def _encode(self, samples: Samples) -> None:
        if not len(samples):
            return
        kind = self._codec.sample_kind
        frame = to_frame(to_int16(samples) if kind == "s16" else samples, kind, self._rate, self.samples_taken)
        self.samples_taken += len(samples)
        for packet in self._stream.encode(frame):
            self.samples_muxed = max(packet.pts + packet.duration, 0)  # a codec's own delay has negative times
            self._muxer.mux_one(packet)


class _Pipe:
    """A sink that cannot seek, so that a muxer never goes back over bytes that have left."""

    def __init__(self) -> None:
        self.written = bytearray()
        self.write = self.written.extend


class _StreamedContainer:
    def __init__(self, kind: AudioFormat) -> None:
        self._pipe = _Pipe()
        self._writer = ContainerWriter(self._pipe, kind.name, kind, **_STREAMING_OPTIONS.get(kind.name, {}))
        self._given = 0

    def encode(self, samples: Samples) -> list[Encoded]:
        self._writer.write(samples)
        return self._pieces() if self._writer.samples_muxed > self._given else []

    def finish(self) -> list[Encoded]:
        self._writer.close()
        return self._pieces()

    def _pieces(self) -> list[Encoded]:
        if not self._pipe.written:
            return []
        piece = Encoded(bytes(self._pipe.written), (self._writer.samples_muxed - self._given) / SAMPLE_RATE)
        self._pipe.written.clear()
        self._given = self._writer.samples_muxed
        return [piece]


class _WholeContainer:
    def __init__(self, kind: AudioFormat) -> None:
        self._buffer = io.BytesIO()
        self._writer = ContainerWriter(self._buffer, kind.name, kind)

    def encode(self, samples: Samples) -> list[Encoded]:
        self._writer.write(samples)
        return []

    def finish(self) -> list[Encoded]:
        self._writer.close()
        data = self._buffer.getvalue()
        return [Encoded(data, self._writer.samples_taken / SAMPLE_RATE)] if data else []
