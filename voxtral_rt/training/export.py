"""Writing a checkpoint in the released layout."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from voxtral_rt.model.checkpoint import PARAMS_FILE, TOKENIZER_FILE, VOICE_FOLDER, WEIGHTS_FILE
from voxtral_rt.model.frames import FrameEmbedding
from voxtral_rt.model.weights import Weights
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.parameters import Parameters


def export(folder: Path, layout: Layout, parameters: Parameters, voices: Mapping[str, Tensor]) -> None:
    """A voice is its codes [R, 37] without the END frame, or its finished rows [R + 1, D]. A codec alone has none.

    The files are written aside and then moved, so that a kill or a full disk leaves none of them in part.
    """
    tensors, rows = parameters.released(), dict(voices)
    stored = Weights(lambda name, _: tensors[name], torch.device("cpu"), "bfloat16")
    for name, voice in voices.items():
        if not voice.is_floating_point():
            rows[name] = FrameEmbedding(stored, layout.params).voice(voice.cpu())
    layout = layout.with_voices({name: len(voice) for name, voice in rows.items()})
    (folder / VOICE_FOLDER).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
        aside = Path(temporary)
        (aside / VOICE_FOLDER).mkdir()
        (aside / WEIGHTS_FILE).write_bytes(save(tensors))
        (aside / PARAMS_FILE).write_text(json.dumps(layout.document, indent=2) + "\n")
        (aside / TOKENIZER_FILE).write_text(json.dumps(layout.tekken))
        for name, embedding in rows.items():
            torch.save(embedding.to("cpu", torch.bfloat16, copy=True), aside / VOICE_FOLDER / f"{name}.pt")
        for path in [path for path in aside.rglob("*") if path.is_file()]:
            path.replace(folder / path.relative_to(aside))
    for path in (folder / VOICE_FOLDER).glob("*.pt"):
        if path.stem not in rows:  # of the weights just replaced
            path.unlink()
