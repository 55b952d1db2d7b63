"""`voxtral-rt voices`, and the manual. Most of these start torch in a child, so they are slow."""

import asyncio
import base64
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.cli.test_say import COMMAND, run
from tests.engine.harness import GOLDEN
from tests.server.client import http
from tests.server.serving import serve_process
from tests.session.test_manual import examples
from tests.voices.support import (
    MODEL,
    PRESETS,
    SAMPLE,
    SPEECH,
    TEXT,
    changed_model,
    clip,
    drop_encoder,
    files,
    retrain,
    speak,
)
from voxtral_rt import InvalidVoiceError, VoxtralRuntime
from voxtral_rt.messages import MAX_VOICE_ROWS
from voxtral_rt.voices import __main__ as child
from voxtral_rt.voices.embeddings import Read


def voices(*arguments, folder, model=MODEL):
    return run("voices", *arguments, "--model", model, "--voice-dir", folder)


def test_list_and_remove(folder, tmp_path):
    (folder / "bad.voice.safetensors").write_text("text")
    listed = voices("list", "--long", folder=folder)
    assert listed.stdout.splitlines()[0] == "neutral_female\tpreset" and "'bad' is damaged" in listed.stderr
    assert listed.stdout.splitlines()[-1].split("\t")[:2] == ["sample", "encoder"] and "Piper" in listed.stdout
    assert "Presets cannot be removed" in voices("remove", "fr_female", folder=folder).stderr
    assert voices("remove", "bad", "sample", folder=folder, model=tmp_path / "absent").exit_code == 0
    assert sorted(voices("list", folder=folder).stdout.split()) == list(PRESETS)


def test_refusals_need_no_torch_and_change_nothing(folder):
    assert "--voice-dir" in run("voices", "add", "ada", SPEECH, "--model", MODEL).stderr
    assert "--replace" in voices("add", "sample", SPEECH, folder=folder).stderr
    assert "not audio" in voices("add", "ada", __file__, folder=folder).stderr
    assert "must end with .pt" in voices("export", "sample", folder / SAMPLE.name, folder=folder).stderr
    assert (folder / SAMPLE.name).read_bytes() == SAMPLE.read_bytes() and files(folder) == [SAMPLE.name]


def test_say_refuses_a_bad_clip_before_the_model_loads(tmp_path):
    result = run("say", TEXT, "--ref-audio", __file__, "--model", MODEL, "--device", "none", "-o", tmp_path / "a.wav")
    assert "not audio" in result.stderr


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    "make",
    [Planted, lambda _: {"rows": torch.ones(3, 64)}, lambda _: torch.ones(3, 64).int(), lambda _: torch.ones(64)],
)
def test_an_import_takes_one_plain_tensor_and_runs_no_code(tmp_path, make):
    torch.save(make(tmp_path / "planted"), tmp_path / "voice.pt")
    with pytest.raises(InvalidVoiceError):
        child.read(Read((tmp_path / "voice.pt").read_bytes()))
    assert files(tmp_path) == ["voice.pt"]


@pytest.mark.slow
@pytest.mark.anyio
async def test_embeddings_go_out_and_come_in(local, folder, tmp_path):
    shutil.copytree(folder, local.voice_dir)
    await local.export_voice("fr_female", path := tmp_path / "voice.pt")
    assert (await local.import_voice("copy", path)).origin == "import"
    await speak(local, voice="copy")  # in one batch with the sentence that sets its level, which rounds differently
    assert await speak(local, voice="copy") == await speak(local, voice="fr_female")
    with pytest.raises(InvalidVoiceError, match="no clip"):
        await local.remake_voice("copy")

    await local.export_voice("sample", path)
    rows = torch.load(path, weights_only=True)
    assert (rows.dtype, rows.shape) == (torch.bfloat16, (28, 64))
    assert np.allclose(rows[-1].float(), GOLDEN["encoder.voice"][-1], rtol=0.01)  # END
    torch.save(torch.zeros(MAX_VOICE_ROWS, 65), path)
    with pytest.raises(InvalidVoiceError, match=r"needs \[rows, 64\]"):
        await local.import_voice("wide", path)


@pytest.mark.slow
def test_without_an_encoder_a_voice_is_found_by_optimisation(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "ada.wav").write_bytes(clip(0, 1.6))
    settings = {"folder": folder, "model": changed_model(tmp_path / "bare", drop_encoder)}
    assert "no consent" in voices("add", "ada", tmp_path / "ada.wav", **settings).stderr
    listed = voices("list", "--long", **settings).stdout
    assert "ada\toptimisation" in listed and "sample\tencoder" in listed


@pytest.mark.slow
def test_an_unstarted_runtime_adds_voices_from_one_event_loop_after_another(tmp_path):
    runtime = VoxtralRuntime(MODEL, voice_dir=tmp_path)
    for name in ("ada", "bea"):
        assert asyncio.run(runtime.add_voice(name, clip())).name in runtime.voices
        assert runtime.library.enroller.pid is None


@pytest.mark.slow
def test_a_terminal_is_asked_for_consent(tmp_path):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"By letter.\n")
    command = [*COMMAND, "voices", "add", "ada", SPEECH, "--model", MODEL, "--voice-dir", tmp_path]
    try:
        subprocess.run(command, stdin=terminal, stderr=terminal, check=True)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert '"By letter."' in voices("list", "--long", folder=tmp_path).stdout


@pytest.mark.slow
def test_voices_are_made_again_for_a_retrained_model(folder, tmp_path):
    settings = {"folder": folder, "model": changed_model(tmp_path / "tuned", retrain)}
    (folder / "bad.voice.safetensors").write_text("text")
    assert "voices remake" in voices("list", **settings).stderr
    result = voices("remake", "--all", **settings)
    assert result.exit_code == 1 and "'bad' is damaged" in result.stderr
    assert "Piper" in voices("list", "--long", **settings).stdout


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_new_voice_speaks_at_once_on_every_worker(tmp_path):
    with serve_process("--model", MODEL, "--voice-dir", tmp_path, "--workers", 2, "--max-streams", 2) as server:

        async def replies():
            found = set()
            for _ in range(12):  # each connection goes to either worker
                async with http(server) as client:
                    reply = await client.post("/v1/audio/speech", json={"input": TEXT, "voice": "ada", "seed": 1})
                found.add((reply.status_code, reply.content))
            return [status for status, _ in found]

        async with http(server) as client:
            await client.post(
                "/v1/audio/voices", json={"name": "ada", "sample_audio": base64.b64encode(clip()).decode()}
            )
        assert await replies() == [200]
        await VoxtralRuntime(MODEL, voice_dir=tmp_path).remove_voice("ada")
        assert await replies() == [400]


@pytest.mark.slow
def test_the_manual(tmp_path):
    shutil.copy(SPEECH, tmp_path / "ada.ogg")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    script = "".join(code for code in examples("voices.md", "sh") if "--model mini" in code or "MODEL=mini" in code)
    assert "\nada\n" in subprocess.check_output(["sh", "-ec", script.replace("mini", str(MODEL))], **settings)
    program = examples("voices.md", "python")[0].replace('"mini"', repr(str(MODEL)))
    assert "'ada'" in subprocess.check_output([sys.executable, "-c", program], **settings)
    assert (tmp_path / "hello.wav").stat().st_size > 10_000 and not files(tmp_path / "voices")
