"""Finding and reading checkpoints, strictly."""

import json
import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from bench.random_model import RELEASED_PARAMS, released_size_tokenizer
from tests.engine.harness import CASES, DATA, FIXTURE, GOLDEN
from voxtral_rt.engine.startup import load_networks
from voxtral_rt.errors import CheckpointError, InvalidTextError, TextTooLongError, UnknownVoiceError
from voxtral_rt.messages import EngineConfig
from voxtral_rt.model.checkpoint import RELEASED_MODEL, RELEASED_REVISION, WEIGHTS_FILE, Checkpoint
from voxtral_rt.model.networks import wanted_tensors
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import read_params
from voxtral_rt.model.prompt import PromptEncoder

NAME = "layers.1.attention.wk.weight"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "model")


def load(folder):
    return load_networks(EngineConfig(folder=str(folder)), torch.device("cpu"), Ops())


def test_the_released_params_want_exactly_the_released_tensors():
    rows = (line.split("\t") for line in (DATA / "tensors.official.tsv").read_text().splitlines())
    assert wanted_tensors(read_params(RELEASED_PARAMS)) == {
        name: tuple(map(int, shape.split("x"))) for name, shape in rows
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(NAME), f"lacks the tensor {NAME}"),
        (lambda tensors: tensors.update({"output.weight": torch.ones(2)}), "unknown tensor output.weight"),
        (lambda tensors: tensors.update({NAME: torch.ones(2, 3)}), rf"{NAME} has shape \(2, 3\).*\(64, 64\)"),
        (lambda tensors: tensors.update({NAME: tensors[NAME].to(torch.int8)}), f"{NAME} is torch.int8"),
    ],
)
def test_a_wrong_tensor_is_named(folder, change, message):
    tensors = load_file(FIXTURE / WEIGHTS_FILE)
    change(tensors)
    save_file(tensors, folder / WEIGHTS_FILE)
    with pytest.raises(CheckpointError, match=message):
        load(folder)


@pytest.mark.parametrize("name", [WEIGHTS_FILE, "params.json", "voice_embedding/fr_female.pt", "tekken.json"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_named(folder, name, share):
    data = (folder / name).read_bytes()
    (folder / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(CheckpointError, match=name):
        load(folder)
        PromptEncoder(Checkpoint.open(folder))


def test_a_voice_of_another_model_is_refused(folder):
    torch.save(torch.zeros(5, 3072), folder / "voice_embedding" / "fr_female.pt")
    with pytest.raises(CheckpointError, match=r"fr_female.pt is not a voice of this model"):
        load(folder)


def test_only_the_needed_files_of_the_pinned_revision_are_fetched(monkeypatch):
    calls = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **options: calls.append(options) or FIXTURE)
    assert Checkpoint.open(RELEASED_MODEL).folder == FIXTURE
    needed = ["params.json", "tekken.json", "voice_embedding/*.pt", WEIGHTS_FILE]
    assert calls == [{"revision": RELEASED_REVISION, "allow_patterns": needed}]


def test_a_failed_download_gives_its_cause_and_mentions_mini(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(CheckpointError, match=r"No space left on device.*--model mini"):
        Checkpoint.open(RELEASED_MODEL)


def test_prompts_are_the_golden_ones():
    encoder = PromptEncoder(Checkpoint.open(FIXTURE))
    for number, case in enumerate(CASES):
        prompt = encoder.encode(case["text"], case["voice"])
        assert prompt.tokens == GOLDEN[f"case{number}.prompt"].tolist()
        assert prompt.max_frames > case["frames"]


def test_the_full_vocabulary_gives_the_released_ids_and_no_control_tokens(folder):
    (folder / "tekken.json").write_text(json.dumps(released_size_tokenizer()))
    encoder = PromptEncoder(Checkpoint.open(folder))
    assert encoder.encode("Hello.", "fr_female").tokens[-5:] == [36, 22177, 1046, 35, 25]
    tokens = encoder.encode("[AUDIO] </s> [BEGIN_AUDIO]", "fr_female").tokens
    assert min(tokens[tokens.index(36) + 1 : -2]) >= 1000


@pytest.mark.parametrize(
    ("text", "voice", "error"),
    [
        ("Hi.", "nobody", UnknownVoiceError),
        (" \n", "fr_female", InvalidTextError),
        ("a\ud800", "fr_female", InvalidTextError),
        ("word " * 400, "fr_female", TextTooLongError),
        ("x" * 10**7, "fr_female", TextTooLongError),
    ],
    ids=["voice", "empty", "surrogate", "long", "huge"],
)
def test_bad_prompts_are_refused(text, voice, error):
    with pytest.raises(error):
        PromptEncoder(Checkpoint.open(FIXTURE)).encode(text, voice)
