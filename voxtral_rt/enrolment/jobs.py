"""What an `Enroller` and its process tell each other. Arrays travel as their bytes."""

import msgspec

from voxtral_rt.messages import Failure


class Job(msgspec.Struct, frozen=True):
    samples: bytes  # float32
    encode: bool  # or else optimise


class Progress(msgspec.Struct, frozen=True, tag=True):
    share: float


class Done(msgspec.Struct, frozen=True, tag=True):
    codes: bytearray  # int16 [frames, 37]


class Failed(msgspec.Struct, frozen=True, tag=True):
    failure: Failure
