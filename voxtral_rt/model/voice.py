"""A voice that is not a preset: the frames of its clip as codes, or their embeddings. Either way END comes last."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from voxtral_rt.errors import InvalidVoiceError
from voxtral_rt.messages import MAX_VOICE_ROWS, VoiceData
from voxtral_rt.model.params import CODE_OFFSET, END, Params


@dataclass(frozen=True)
class Voice:
    key: str  # of its content, and never the name of a preset
    rows: int
    data: VoiceData

    @classmethod
    def of(cls, frames: NDArray[Any], params: Params) -> Self:
        """From integer codes [rows, 37] or floats [rows, dim]. Raises `InvalidVoiceError`."""
        _check(frames, params)
        embedded = frames.dtype.kind == "f"
        data = VoiceData(frames.astype("<f4" if embedded else "<i4").tobytes(), embedded)
        return cls(f"/{hashlib.sha256(data.frames).hexdigest()[:32]}", len(frames), data)


def prefix_tokens(params: Params, rows: int) -> list[int]:
    """How every prompt starts, in a voice of this length."""
    audio = params.multimodal.audio
    return [params.multimodal.bos_token_id, audio.begin_audio_token_id] + [audio.audio_token_id] * rows


def with_end(codes: NDArray[Any]) -> NDArray[np.int32]:
    frames = np.pad(codes.astype(np.int32), ((0, 1), (0, 0)))
    frames[-1, 0] = END
    return frames


def unpack_voice(data: VoiceData, params: Params) -> NDArray[Any]:
    width = params.dim if data.embedded else 1 + params.multimodal.audio.n_acoustic_codebook
    if len(data.frames) % (4 * width):
        raise InvalidVoiceError(f"The voice does not have {width} values in each row.")
    frames = np.frombuffer(data.frames, "<f4" if data.embedded else "<i4").reshape(-1, width).copy()
    _check(frames, params)
    return frames


def _check(frames: NDArray[Any], params: Params) -> None:
    """A code out of range would be a device fault, which takes every stream with it."""
    audio, embedded = params.multimodal.audio, frames.dtype.kind == "f"
    width, most = params.dim if embedded else 1 + audio.n_acoustic_codebook, min(MAX_VOICE_ROWS, params.context // 2)
    if frames.shape[1:] != (width,):
        raise InvalidVoiceError(f"The voice has the shape {list(frames.shape)}, but this model needs [rows, {width}].")
    if not 0 < len(frames) <= most:
        raise InvalidVoiceError(f"A voice can have 1 to {most} rows, and this one has {len(frames):,}.")
    if embedded and not np.isfinite(frames).all():
        raise InvalidVoiceError("The voice holds a value that is not finite.")
    sizes = np.array([audio.semantic_codebook_size] + [audio.acoustic_codebook_size] * audio.n_acoustic_codebook)
    if not embedded and not ((frames >= 0) & (frames < sizes + CODE_OFFSET)).all():
        raise InvalidVoiceError("The voice holds a code that this model does not have.")
