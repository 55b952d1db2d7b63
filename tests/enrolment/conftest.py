import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.engine.harness import FIXTURE


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder / "voxtral-rt"


@pytest.fixture(scope="module")
def copy_of(tmp_path_factory):
    """Makes copies of a checkpoint, without its encoder or with one tensor of NaN."""

    def copy(source=FIXTURE, encoder=False, broken=None):
        folder = shutil.copytree(source, tmp_path_factory.mktemp("model"), dirs_exist_ok=True)
        tensors = load_file(source / "consolidated.safetensors")
        if broken:
            tensors[f"audio_tokenizer.{broken}.conv.parametrizations.weight.original0"] *= float("nan")
        left_out = () if encoder else ("audio_tokenizer.input_proj", "audio_tokenizer.encoder_blocks")
        kept = {name: tensor for name, tensor in tensors.items() if not name.startswith(left_out)}
        save_file(kept, folder / "consolidated.safetensors")
        return folder

    return copy
