"""Random weights of any size. Speed does not depend on the values, so these stand in for the released ones.

python -m bench.random_model FOLDER    writes an 8 GB checkpoint in the released layout. It makes noise.
"""

import argparse
import json
import math
import shutil
import zlib
from importlib.resources import files
from pathlib import Path

import torch
from safetensors.torch import save_file

from voxtral_rt.model.checkpoint import PARAMS_FILE, TOKENIZER_FILE, VOICE_FOLDER, WEIGHTS_FILE
from voxtral_rt.model.networks import Networks, wanted_tensors
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import Params, read_params
from voxtral_rt.model.weights import Shape, Weights

DATA = Path(__file__).parent.parent / "tests" / "data"
RELEASED_PARAMS = DATA / "params.official.json"
FIXTURE = DATA / "fixture" / "model"
VOICE, VOICE_ROWS = "neutral_female", 125  # the paper's 10-second voice
CPU = torch.device("cpu")


def random_tensor(name: str, shape: Shape, device: torch.device = CPU) -> torch.Tensor:
    """Scaled so that activations stay near 1. The same name always gives the same values on one kind of device."""
    if device.type == "meta":
        return torch.empty(shape, dtype=torch.bfloat16, device=device)
    values = torch.randn(shape, device=device, generator=torch.Generator(device).manual_seed(zlib.crc32(name.encode())))
    if math.prod(shape[1:]) == 1:  # norms, gains and counts
        values = (1 + 0.1 * values) * (
            0.1 if name.endswith(("_scale", "output_proj.conv.parametrizations.weight.original0")) else 1
        )
    else:
        values *= math.prod(shape[1:]) ** -0.5
    return values.bfloat16()


def random_networks(params: Params, device: torch.device, precision: str, ops: Ops) -> Networks:
    weights = Weights(lambda name, shape: random_tensor(name, shape, device), device, precision, ops)
    return Networks(weights, params, {VOICE: random_tensor(VOICE, (VOICE_ROWS, params.dim))})


def write_checkpoint(folder: Path, params_path: Path, tokenizer: dict) -> None:
    params = read_params(params_path)
    (folder / VOICE_FOLDER).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(params_path, folder / PARAMS_FILE)
    tokenizer["audio"]["voice_num_audio_tokens"] = {VOICE: VOICE_ROWS}
    (folder / TOKENIZER_FILE).write_text(json.dumps(tokenizer))
    torch.save(random_tensor(VOICE, (VOICE_ROWS, params.dim)), folder / VOICE_FOLDER / f"{VOICE}.pt")
    tensors = {name: random_tensor(name, shape) for name, shape in wanted_tensors(params).items()}
    save_file(tensors, folder / WEIGHTS_FILE)


def released_size_tokenizer() -> dict:
    """The full vocabulary that ships with mistral-common, under the fixture's special tokens and audio block."""
    tokenizer = json.loads((FIXTURE / TOKENIZER_FILE).read_bytes())
    full = json.loads((files("mistral_common") / "data" / "tekken_240911.json").read_bytes())
    tokenizer["vocab"] = full["vocab"]
    tokenizer["config"] = full["config"] | {"version": tokenizer["config"]["version"]}
    return tokenizer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    write_checkpoint(parser.parse_args().folder, RELEASED_PARAMS, released_size_tokenizer())
