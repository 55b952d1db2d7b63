"""Telling checkpoints apart, without torch and without reading gigabytes."""

import hashlib
import os
from pathlib import Path
from typing import IO, Any

import msgspec

from voxtral_rt.errors import CheckpointError

_MAX_HEADER_BYTES = 2**24
_SAMPLE_BYTES = 2_048
ENCODER_TENSORS = ("audio_tokenizer.input_proj.", "audio_tokenizer.encoder_blocks.")  # optional: not needed to speak


class _Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def read_header(file: IO[bytes]) -> dict[str, Any]:
    """Of a safetensors file, which is left at the start of its data. Raises `ValueError`."""
    if (length := int.from_bytes(file.read(8), "little")) > _MAX_HEADER_BYTES:
        raise ValueError("it has no safetensors header")
    return msgspec.json.decode(file.read(length), type=dict[str, Any])


def fingerprint(weights: Path) -> str:
    """A hash of each tensor's name, type and shape, and of the bytes at its start, middle and end.

    Stored voices hold the result, so it must never change for the same file. It does not depend on the order of the
    tensors or on the file's metadata, nor on the codec's encoder, which takes no part in speaking.
    """
    digest = hashlib.sha256()
    try:
        with weights.open("rb") as file:
            header, data_start = read_header(file), file.tell()
            for name in sorted(name for name in header if not name.startswith(("__metadata__", *ENCODER_TENSORS))):
                tensor = msgspec.convert(header[name], _Tensor)
                start, end = tensor.data_offsets
                size = min(_SAMPLE_BYTES, end - start)
                digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
                for offset in (start, (start + end - size) // 2, end - size):
                    digest.update(os.pread(file.fileno(), size, data_start + offset))
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{weights} is truncated or is not a safetensors file: {error}") from None
    return digest.hexdigest()[:32]
