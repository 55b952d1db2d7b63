"""The three networks and the voices of one checkpoint, ready on a device."""

from pathlib import Path

import torch
from torch import Tensor

from voxtral_rt.errors import CheckpointError
from voxtral_rt.model.backbone import Backbone
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.flow import FlowHead
from voxtral_rt.model.params import Params
from voxtral_rt.model.weights import Shape, Weights


class Networks:
    def __init__(
        self, weights: Weights, params: Params, voices: dict[str, Tensor], flow_steps: int | None = None
    ) -> None:
        audio = params.multimodal.audio
        self.params, self.device, self.precision = params, weights.device, weights.precision
        # The flow head's tables need float32 copies of large matrices: made first, they do not raise peak memory.
        self.flow = FlowHead(weights.under("acoustic_transformer"), audio, flow_steps or audio.flow.n_decoding_steps)
        self.codec = CodecDecoder(weights.under("audio_tokenizer").unquantised(), params.multimodal.codec)
        self.backbone = Backbone(weights, params)
        self.voice_rows = torch.cat([rows.to(weights.device).float() for rows in voices.values()])
        self.voice_lengths = {name: len(rows) for name, rows in voices.items()}  # in the order of `voice_rows`


def read_voice(path: Path, params: Params) -> Tensor:
    try:
        rows = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # pickle, zipfile and torch each raise their own
        raise CheckpointError(f"{path} is truncated or is not a voice ({type(error).__name__}).") from error
    if not (isinstance(rows, Tensor) and rows.shape[1:] == (params.dim,) and 0 < len(rows) < params.context - 2):
        raise CheckpointError(f"{path} is not a voice of this model: it must hold one tensor [rows, {params.dim}].")
    return rows.detach()


def wanted_tensors(params: Params) -> dict[str, Shape]:
    """The name and shape of every tensor that a checkpoint with these sizes must have."""
    wanted: dict[str, Shape] = {}

    def note(name: str, shape: Shape) -> Tensor:
        wanted[name] = shape
        return torch.empty(shape, device="meta")

    Networks(Weights(note, torch.device("meta"), "float32"), params, {"any": torch.empty(1, params.dim)})
    return wanted
