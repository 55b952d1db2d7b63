import gc
import json
import shutil
import signal
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file

from tests.engine.harness import FIXTURE
from tests.training.tiny import CONFIG, arguments, shown, tensors, train, tune, write_corpus
from voxtral_rt.model.checkpoint import RELEASED_MODEL, Checkpoint
from voxtral_rt.model.frames import with_end
from voxtral_rt.model.voice import Voice
from voxtral_rt.training import dpo, sampling
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.parameters import AUDIO_TABLE, TOKEN_TABLE, Parameters
from voxtral_rt.training.pretraining import Encoder
from voxtral_rt.training.sampling import Request, Sampler
from voxtral_rt.training.settings import DpoSettings
from voxtral_rt.training.tts import Example, Speaker, collate

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def codec(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("codec")
    return out, train("codec", corpus, out, "--steps", 25)


@pytest.fixture(scope="module")
def tts(corpus, codec, tmp_path_factory):
    out = tmp_path_factory.mktemp("tts")
    return out, train("tts", corpus, out, "--from", codec[0], "--steps", 80)


def same(ours, theirs, prefix=""):
    return all(torch.equal(tensor, theirs[name]) for name, tensor in ours.items() if name.startswith(prefix))


def test_the_codec_learns(codec):
    out, output = codec
    first, later = shown(output, "magnitude")
    assert later < 0.9 * first
    assert all(name.startswith("audio_tokenizer.") for name in tensors(out))


def test_tts_learns_and_the_engine_speaks_what_it_was_taught(codec, tts):
    out, output = tts
    for loss in ("semantic", "flow"):
        first, later = shown(output, loss)
        assert later < 0.7 * first
    assert same(tensors(codec[0]), tensors(out))
    checkpoint = Checkpoint.open(out)
    assert checkpoint.voices == ("Dr_High_2", "low")
    assert (checkpoint.params.abilities.alphabet, checkpoint.params.abilities.languages) == (" .abc", ("en",))

    parameters = Parameters(CPU)
    parameters.load(out / "consolidated.safetensors")
    encode = Encoder(parameters, checkpoint.params)
    sampler, layout = Sampler(checkpoint, CPU), Layout.read(out)
    for own, other in ((100, 200), (200, 100)):
        reference = torch.cat([encode(tune(text, own)) for text in ("cab", "bca")])[:13]
        request = Request("abc.", Voice.of(with_end(reference).numpy(), checkpoint.params), 9, seed=0)
        [sample] = sampler.speak([request], DpoSettings(noise_scale=0))
        right, wrong = ((sample.codes[0] - encode(tune("a", pitch))[0])[1:].abs().sum() for pitch in (own, other))
        assert right < wrong / 2

        speaker = Speaker(parameters.weights("float32"), layout.params)
        batch = collate([Example(reference, "abc.", sample.codes)], layout, CPU)
        chosen = speaker.flow.semantic_logits(batch.at_frames(speaker.hidden_states(batch))).argmax(1) + 1
        assert torch.equal(chosen[:-1], batch.targets[:-1, 0])


def test_dpo_learns_to_prefer_its_winners(corpus, tts, tmp_path):
    output = train("dpo", corpus, tmp_path, "--from", tts[0], "--steps", 12)
    first, later = shown(output, "flow preference")
    assert first == pytest.approx(np.log(2), abs=1e-3)
    assert later < 0.9 * first
    before, after = tensors(tts[0]), tensors(tmp_path)
    assert same(before, after, ("audio_tokenizer.", TOKEN_TABLE, AUDIO_TABLE))
    assert not same(before, after, "layers.")
    assert Checkpoint.open(tmp_path).voices == Checkpoint.open(tts[0]).voices

    again = train("dpo", corpus, tmp_path, "--from", tts[0], "--steps", 13)
    assert "samples row" in output and "samples row" not in again
    assert "Resuming from step 12" in again


def test_the_sampling_engine_is_freed_before_dpo_trains(corpus, tts, tmp_path, monkeypatch):
    start, runners, alive = sampling.start_engine, [], []

    def start_watched(config):
        engine = start(config)
        runners.append(weakref.ref(engine.runner))
        return engine

    monkeypatch.setattr(sampling, "start_engine", start_watched)
    monkeypatch.setattr(dpo, "train", lambda *_: alive.extend(runner() is not None for runner in runners))
    gc.disable()
    try:
        train("dpo", corpus, tmp_path, "--from", tts[0])
    finally:
        gc.enable()
    assert alive == [False]


def test_a_language_with_a_region_is_served_as_that_language(corpus, codec, tmp_path):
    train("tts", corpus, tmp_path, "--from", codec[0], "--steps", 1, "--language", "en-GB")
    assert Checkpoint.open(tmp_path).params.abilities.languages == ("en",)
    assert "a code such as en" in train("tts", corpus, tmp_path, "--from", codec[0], "--language", "English", status=1)


def test_fine_tuning_in_a_new_language_adds_it_and_its_letters(tts, tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    (corpus / "metadata.jsonl").write_text((corpus / "metadata.jsonl").read_text().replace('"abc."', r'"ab\u00e7."'))
    for language, languages, alphabet in (("fr", ("en", "fr"), " .abcç"), ("en", ("en",), " .abc")):
        train("tts", corpus, tmp_path / language, "--from", tts[0], "--steps", 1, "--language", language)
        abilities = Checkpoint.open(tmp_path / language).params.abilities
        assert (abilities.languages, abilities.alphabet) == (languages, alphabet)


@pytest.mark.parametrize("stage", ["tts", "dpo"])
def test_a_default_voice_that_will_not_exist_is_refused_before_training(tts, tmp_path, stage):
    corpus = write_corpus(tmp_path / "corpus")
    (corpus / "tiny.toml").write_text(CONFIG + '[card]\ndefault_voice = "Dr. High/2"')
    output = train(stage, corpus, tmp_path / "out", "--from", tts[0], "--steps", 1, status=1)
    assert "card.default_voice" in output and "Dr_High_2" in output and " step " not in output


def test_fine_tuning_keeps_the_presets_the_codec_and_the_embeddings(corpus, tmp_path):
    train("tts", corpus, tmp_path, "--from", FIXTURE, "--steps", 2)
    before, after = tensors(FIXTURE), tensors(tmp_path)
    assert before.keys() == after.keys()
    assert same(before, after, ("audio_tokenizer.", TOKEN_TABLE, AUDIO_TABLE))
    assert not same(before, after, "acoustic_transformer.")
    assert set(Checkpoint.open(tmp_path).voices) == {*Checkpoint.open(FIXTURE).voices, "low", "Dr_High_2"}


@pytest.mark.parametrize("stage", ["tts", "dpo"])
def test_a_checkpoint_without_an_encoder_is_refused(corpus, tmp_path, stage):
    model = shutil.copytree(FIXTURE, tmp_path / "model")
    kept = {k: v for k, v in tensors(FIXTURE).items() if ".encoder_blocks." not in k and ".input_proj." not in k}
    save_file(kept, model / "consolidated.safetensors")
    assert "has no codec encoder" in train(stage, corpus, tmp_path / "out", "--from", model, status=1)


def test_the_released_model_is_refused_without_a_download(corpus, tmp_path, monkeypatch):
    monkeypatch.delattr(Checkpoint, "open")
    assert "has no codec encoder" in train("tts", corpus, tmp_path, "--from", RELEASED_MODEL, status=1)


def test_no_checkpoint_is_written_over(corpus, codec, tmp_path):
    model = shutil.copytree(FIXTURE, tmp_path / "model")
    assert "would replace" in train("codec", corpus, model, status=1)
    assert "must not be the folder given as --from" in train("tts", corpus, codec[0], "--from", codec[0], status=1)
    assert "would replace" in train("tts", corpus, codec[0], "--from", model, status=1)
    assert same(tensors(FIXTURE), tensors(model))


def test_a_state_from_other_data_or_sizes_is_refused(corpus, codec, tmp_path):
    other = write_corpus(tmp_path / "other", {"low": 100})
    assert "with other data" in train("codec", other, codec[0], status=1)
    other = shutil.copytree(corpus, tmp_path / "wider")
    (other / "tiny.toml").write_text(CONFIG.replace("semantic_dim = 4", "semantic_dim = 8"))
    assert "with other sizes" in train("codec", other, codec[0], status=1)


def test_recordings_that_cannot_be_learned_are_reported_before_training(codec, tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    soundfile.write(corpus / "100-cab.wav", np.zeros(24000), 24000)
    soundfile.write(corpus / "200-abc.wav", np.full(181 * 8000, 0.1), 8000)
    output = train("codec", corpus, tmp_path / "codec", status=1)
    assert "line 2: " in output and "is silent" in output
    assert "line 5: " in output and "longer than 180 s" in output
    assert " step " not in output

    write_corpus(corpus)
    with (corpus / "metadata.jsonl").open("a") as file:
        file.write(json.dumps({"audio": "100-abc.wav", "text": "abc.", "speaker": "alone"}))
    assert "line 9: its speaker 'alone' needs" in train("tts", corpus, tmp_path / "tts", "--from", codec[0], status=1)

    with (corpus / "metadata.jsonl").open("a") as file:
        file.write("\n" + json.dumps({"audio": "100-abc.wav", "text": "Say привет.", "speaker": "low"}))
    assert "line 10: this model cannot say" in train("tts", corpus, tmp_path / "tts", "--from", codec[0], status=1)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("[tts]\nstep = 3", "unknown field `step`"),
        ("[codec]\nrate = -1", "codec.rate"),
        ("[card]\nmax_segment_chars = 1", "card.max_segment_chars"),
        ("[card]\nlanguages = []", "card.languages"),
        ("[codec", "not a training configuration"),
    ],
)
def test_a_bad_configuration_is_named(tmp_path, config, cause):
    (tmp_path / "tiny.toml").write_text(config)
    assert cause in train("codec", tmp_path, tmp_path / "out", status=1)


@pytest.mark.slow
@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_ends_as_if_it_had_not_been(tmp_path, kill):
    corpus = write_corpus(tmp_path / "corpus")
    (corpus / "tiny.toml").write_text(CONFIG.replace("muon_rate = 0", f"save_seconds = {0 if kill == 9 else 1000}"))
    command = [sys.executable, "-m", "voxtral_rt", *arguments("codec", corpus, tmp_path / "killed", "--steps", 30)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "step 1/30" in line)
        while kill == signal.SIGKILL and not (tmp_path / "killed/training/codec.pt").exists():
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        assert "Another run" in train("codec", corpus, tmp_path / "killed", status=1)
        process.send_signal(kill)
        process.send_signal(signal.SIGCONT)
        assert process.wait() != 0
    assert not (tmp_path / "killed/consolidated.safetensors").exists()
    assert "Resuming from step" in train("codec", corpus, tmp_path / "killed", "--steps", 30)
    train("codec", corpus, tmp_path / "whole", "--steps", 30)
    assert same(tensors(tmp_path / "whole"), tensors(tmp_path / "killed"))


@pytest.mark.slow
def test_whisper_teaches_the_codec_and_ranks_the_samples(tts, tmp_path):
    corpus = write_corpus(tmp_path / "corpus", {"low": 100})
    (corpus / "tiny.toml").write_text(CONFIG.replace('whisper = ""', "").replace("0.16", "0.72") + "prompts = 2")
    first, later = shown(train("codec", corpus, tmp_path / "codec", "--steps", 25), "distillation")
    assert later < 0.9 * first
    assert "Mean word error" in train("dpo", corpus, tmp_path / "dpo", "--from", tts[0])
