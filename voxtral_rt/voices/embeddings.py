"""The `.pt` embeddings of other engines. They need torch, so a child process reads and writes them."""

import asyncio
import contextlib
import io
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from voxtral_rt import children
from voxtral_rt.errors import InvalidVoiceError, VoiceStoreError, error_from_code
from voxtral_rt.messages import Failure, pack

MAX_EMBEDDING_BYTES = 2**25


class Read(msgspec.Struct, frozen=True, tag=True):
    """Answered by the rows as `.npy`."""

    content: bytes


class Write(msgspec.Struct, frozen=True, tag=True):
    """Answered by the `.pt` file."""

    frames: bytes  # codes or rows, as `.npy`
    checkpoint: bytes  # its folder


async def read_embedding(path: str | os.PathLike[str]) -> NDArray[np.float32]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_EMBEDDING_BYTES + 1)
    except OSError as error:
        raise InvalidVoiceError(f"The embedding cannot be read: {error}") from None
    if len(content) > MAX_EMBEDDING_BYTES:
        raise InvalidVoiceError(f"The file is over {MAX_EMBEDDING_BYTES >> 20} MiB, so it is not a voice's embedding.")
    return np.load(io.BytesIO(await _ask(Read(content))))


async def encode_embedding(frames: NDArray[Any], checkpoint: Path) -> bytes:
    return await _ask(Write(to_npy(frames), os.fsencode(checkpoint)))


def to_npy(array: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


async def _ask(request: Read | Write) -> bytes:
    process = await children.launch("-m", __package__)
    try:
        assert process.stdin
        process.stdin.write(pack(request))
        answer = await children.read_answer(process, bytes | Failure)
    except asyncio.IncompleteReadError:
        ending = children.describe_exit(await process.wait())
        raise VoiceStoreError(f"The process that converts embeddings {ending}.") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
    if isinstance(answer, Failure):
        raise error_from_code(answer.code, answer.message)
    return answer
