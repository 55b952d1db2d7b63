"""A corpus of tunes, a note for each letter, and models small enough to learn it in a moment."""

import json
import re

import numpy as np
import soundfile
from click.testing import CliRunner
from safetensors.torch import load_file

from voxtral_rt.cli import main

NOTES = {"a": 1.0, "b": 1.5, "c": 2.0}
SPEAKERS = {"low": 100, "Dr. High/2": 200}
TEXTS = ["abc.", "cab.", "bca.", "cba."]
CONFIG = """
precision = "float32"
device = "cpu"
[sizes]
backbone = {dim = 48, n_layers = 1, hidden_dim = 32, head_dim = 16, n_heads = 2, n_kv_heads = 1}
flow = {n_layers = 1, hidden_dim = 32, head_dim = 16, n_heads = 2, n_kv_heads = 2}
[sizes.codec]
dim = 32
hidden_dim = 16
head_dim = 8
n_heads = 2
n_kv_heads = 2
semantic_codebook_size = 8
semantic_dim = 4
encoder_layers = [1, 1, 1, 1]
decoder_layers = [1, 1, 1, 1]
[codec]
batch = 2
crop_seconds = 0.16
discriminators = [126]
discriminator_channels = 2
whisper = ""
warmup_steps = 1
rate = 0.004
muon_rate = 0
[tts]
warmup_steps = 1
rate = 0.02
reference_seconds = 1
[dpo]
whisper = ""
samples = 2
margin = 0
rate = 0.001
pretraining_weight = 0.1
"""


def tune(text, pitch):
    time = np.arange(3 * 1920) / 24000
    saws = np.concatenate([time * pitch * NOTES[letter] % 1 - 0.5 for letter in text if letter in NOTES])
    return (0.34 * saws + np.random.default_rng(0).normal(0, 0.02, len(saws))).astype(np.float32)


def write_corpus(folder, speakers=SPEAKERS):
    folder.mkdir(exist_ok=True)
    rows = [
        {"audio": f"{pitch}-{text}wav", "text": text, "speaker": speaker}
        for speaker, pitch in speakers.items()
        for text in TEXTS
    ]
    for row in rows:
        soundfile.write(folder / row["audio"], tune(row["text"], speakers[row["speaker"]]), 24000)
    (folder / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "tiny.toml").write_text(CONFIG)
    return folder


def arguments(stage, corpus, out, *more):
    return list(map(str, ["train", stage, corpus, "--config", corpus / "tiny.toml", "--out", out, *more]))


def train(stage, corpus, out, *more, status=0):
    """What the command printed."""
    result = CliRunner().invoke(main, arguments(stage, corpus, out, *more), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def shown(output, loss):
    """The loss at the first step, and its mean over the last line's steps."""
    first, *_, last = re.findall(rf"[:,] {loss} ([\d.e+-]+)", output)
    return float(first), float(last)


def tensors(folder):
    return load_file(folder / "consolidated.safetensors")
