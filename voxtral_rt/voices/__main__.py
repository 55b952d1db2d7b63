"""`python -m voxtral_rt.voices`: the child process behind `embeddings`. It answers one request."""

import io
import os
from pathlib import Path

import numpy as np

from voxtral_rt.children import become_child, read_request
from voxtral_rt.errors import InvalidVoiceError, VoxtralError
from voxtral_rt.messages import Failure, pack
from voxtral_rt.model.checkpoint import WEIGHTS_FILE, Checkpoint
from voxtral_rt.voices.embeddings import MAX_EMBEDDING_BYTES, Read, Write, to_npy

_NICENESS = 10


def read(request: Read) -> bytes:
    import torch

    try:
        rows = torch.load(io.BytesIO(request.content), map_location="cpu", weights_only=True)  # runs none of its code
    except Exception as error:  # pickle, zipfile and torch each raise their own
        raise InvalidVoiceError(
            f"The file is not a .pt file of plain tensors ({type(error).__name__}). For a recording, use `voices add`."
        ) from None
    plain = isinstance(rows, torch.Tensor) and rows.layout == torch.strided and not (rows.is_meta or rows.is_nested)
    if not (plain and rows.is_floating_point() and rows.ndim == 2 and rows.numel() <= MAX_EMBEDDING_BYTES):
        raise InvalidVoiceError("The file is not a voice: it must hold one tensor of floats, [rows, width].")
    return to_npy(rows.detach().float().contiguous().numpy())


def write(request: Write) -> bytes:
    import torch

    from voxtral_rt.model.frames import FrameEmbedding
    from voxtral_rt.model.weights import Weights, WeightsFile

    frames = torch.from_numpy(np.load(io.BytesIO(request.frames)))
    if not frames.is_floating_point():
        checkpoint = Checkpoint.open(Path(os.fsdecode(request.checkpoint)))
        weights = Weights(WeightsFile(checkpoint.folder / WEIGHTS_FILE), torch.device("cpu"), "float32")
        frames = FrameEmbedding(weights, checkpoint.params)(frames.int())
    torch.save(frames.bfloat16(), file := io.BytesIO())  # as the presets are
    return file.getvalue()


def main() -> None:
    answers = become_child()
    os.nice(_NICENESS)
    request = read_request(Read | Write)
    try:
        answers.write(pack(read(request) if isinstance(request, Read) else write(request)))
    except VoxtralError as error:
        answers.write(pack(Failure(error.code, str(error))))


if __name__ == "__main__":
    main()
