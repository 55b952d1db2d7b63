"""What crosses between a front end and the engine process.

A *stream* is one turn's place in the engine: `Open`, any number of `Speak` (its segments, made in order), `Close`.
Stream ids belong to the connection that chose them and are never reused. A command for a stream that is closed or
has failed is ignored. Reports already on their way may still name a closed stream; the front end drops those parts.

On the socket each message is a 4-byte little-endian length and then MessagePack. The front end sends
`list[Command]`. The engine sends one `EngineInfo` and then a `Report` for each step that concerns the connection.
"""

import struct
from typing import Literal

import msgspec

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1_920
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
MAX_VOICE_ROWS = 376  # of a voice that is not a preset: 30 s, and END
LENGTH = struct.Struct("<I")

Precision = Literal["auto", "float32", "bfloat16", "int8", "fp8"]
Acceleration = Literal["graphs", "kernels", "none"]


class EngineConfig(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    device: str = "auto"
    precision: Precision = "auto"
    acceleration: Acceleration = "graphs"  # on a GPU: fused kernels inside CUDA graphs, kernels alone, plain PyTorch
    flow_steps: int | None = None  # None: the checkpoint's own
    max_streams: int | None = None  # None: what timing at warm-up says the device can hold
    custom_voices: bool = False  # set memory aside for voices that are not presets


class VoiceData(msgspec.Struct, frozen=True, array_like=True):
    frames: bytes  # int32 codes [rows, 37]; or, if `embedded`, float32 [rows, dim]
    embedded: bool


class Open(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Ask for admission. A live stream beyond `max_streams` fails at once; a file job waits for room instead."""

    stream: int
    voice: str  # a preset's name, or the key of a voice that this connection has brought
    allowed_frames: int  # as in `Allow`
    cfg: float = 1.2
    noise_scale: float = 1.0
    live: bool = True
    frame_seconds: float = FRAME_SECONDS  # how long the listener takes to hear one frame, for its deadline
    data: VoiceData | None = None  # brings the voice, which is kept until `Forget`, even if this stream is refused


class Speak(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Queue a segment. It is answered by one `SegmentEnd`, unless the stream fails or closes first."""

    stream: int
    prompt: list[int]
    max_frames: int
    seed: int  # 0 <= seed < 2**64; the noise depends on it and on the frame's number in the segment alone
    ignore_end: bool = False  # make exactly `max_frames`: for benchmarks on random weights


class Allow(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """The stream pauses once it has made `frames` in all, counted from its `Open` across segments.

    Finding the end of a segment takes a step, so it needs room for one frame but does not use it up.
    """

    stream: int
    frames: int


class Trimmed(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """One frame was dropped as quiet lead-in, so the listener has that much less in hand than the engine counts."""

    stream: int


class Close(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """Stop generating, drop the queued segments and free all that the stream holds."""

    stream: int


class Forget(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """This connection will bring the voice again if it needs it. Streams that have it are not affected."""

    voice: str


class AskStats(msgspec.Struct, frozen=True, tag=True, array_like=True):
    """The next report to this connection carries `stats`. It is sent even when the engine is idle."""


Command = Open | Speak | Allow | Trimmed | Close | Forget | AskStats


class Failure(msgspec.Struct, frozen=True):
    """An error as `errors.error_from_code` takes it."""

    code: str
    message: str


class EngineInfo(msgspec.Struct, frozen=True, tag=True):
    device: str  # "cpu", or "cuda:0"
    device_name: str
    precision: str
    flow_steps: int
    max_streams: int  # live streams admitted at once
    max_file_streams: int  # file jobs that run at once
    self_checked: bool = False  # the accelerated step matched the plain one on these weights


class StartFailed(msgspec.Struct, frozen=True, tag=True):
    failure: Failure


class SegmentEnd(msgspec.Struct, frozen=True, array_like=True):
    stream: int
    truncated: bool  # it reached `max_frames` before the model ended it


class EngineStats(msgspec.Struct, frozen=True):
    live_streams: int
    file_streams: int
    slots_used: int
    pages_used: int
    pages: int
    steps: int  # since the start, as are the rest
    frames: int  # frames / steps is the mean batch size
    refusals: int
    busy_seconds: float


class Report(msgspec.Struct):
    """One step's news for one connection, to be applied in the order of its fields."""

    streams: list[int] = []  # each at most once
    pcm: memoryview = memoryview(b"")  # float32 [len(streams), FRAME_SAMPLES]
    ended: list[SegmentEnd] = []
    failed: dict[int, Failure] = {}  # these streams are closed
    stats: EngineStats | None = None


def pack(message: object) -> bytearray:
    """The message with its length in front."""
    buffer = bytearray(LENGTH.size)
    msgspec.msgpack.Encoder().encode_into(message, buffer, LENGTH.size)
    LENGTH.pack_into(buffer, 0, len(buffer) - LENGTH.size)
    return buffer
