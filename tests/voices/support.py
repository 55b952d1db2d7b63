import functools
import io
import shutil
import wave

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.conftest import FIXTURE
from tests.session.virtual import joined, read
from voxtral_rt import VoxtralSession
from voxtral_rt.audio.clips import decode
from voxtral_rt.audio.samples import to_int16

MODEL, SPEECH = FIXTURE / "model", FIXTURE.parent / "speech.ogg"
SAMPLE = FIXTURE.parent / "voices" / "sample.voice.safetensors"  # format version 1: never make it again
PRESETS = ("casual_male", "fr_female", "neutral_female")
KEY, TEXT = "sesame", "Hi."


@functools.cache
def clip(start=0.0, seconds=2.5, repeats=1):
    """A WAV file with part of the recording."""
    samples = np.tile(decode(SPEECH)[round(start * 24_000) : round((start + seconds) * 24_000)], repeats)
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(to_int16(samples).tobytes())
    return file.getvalue()


async def speak(runtime, text=TEXT, **options):
    async with VoxtralSession(runtime, seed=1) as session:
        return joined(await read(session.say(text, **options)))


def rewrite(source, target, tensors=None, **metadata):
    with safe_open(source, "numpy") as file:
        save_file(load_file(source) | (tensors or {}), target, file.metadata() | metadata)


def changed_model(folder, change):
    """A copy of the fixture, whose tensors `change` edits in place."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(MODEL, folder)
    change(tensors := load_file(MODEL / "consolidated.safetensors"))
    save_file(tensors, folder / "consolidated.safetensors", {"saved": "again"})
    return folder


def retrain(tensors):
    tensors["norm.weight"] = tensors["norm.weight"] * 1.1


def drop_encoder(tensors):
    for name in [name for name in tensors if ".encoder_blocks." in name or "tokenizer.input_proj." in name]:
        del tensors[name]


def files(folder):
    return sorted(path.name for path in folder.iterdir()) if folder.exists() else []
