"""The stored format and the folder, with no engine."""

import errno
import os
import shutil
import unicodedata

import numpy as np
import pytest
from msgspec.structs import replace

from tests.voices.support import MODEL, PRESETS, SAMPLE, changed_model, drop_encoder, files, retrain, rewrite
from voxtral_rt import (
    InvalidOptionError,
    InvalidVoiceError,
    UnknownVoiceError,
    VoiceExistsError,
    VoiceStoreError,
    VoxtralRuntime,
)
from voxtral_rt.model.fingerprint import fingerprint
from voxtral_rt.options import TurnOptions
from voxtral_rt.voices.file import read_voice_file
from voxtral_rt.voices.info import describe_new

pytestmark = pytest.mark.anyio


def loaded(folder, model=MODEL):
    (runtime := VoxtralRuntime(model, voice_dir=folder)).load()
    return runtime


def save(store, name, replacing=False):
    file = read_voice_file(SAMPLE)
    info = replace(describe_new(name, None, replacing, {}), origin="encoder")
    return store.save(info, file.frames, file.clip, replacing=replacing)


async def test_the_sample_of_version_1_opens(folder):
    runtime = loaded(folder)
    info = (await runtime.list_voices())[-1]
    assert (info.name, info.origin, info.model, info.problem) == ("sample", "encoder", "fixture", None)
    assert info.consent == "Synthetic speech, by Piper's en_US-john-medium."
    assert info.labels.description == "The sample of format version 1."
    assert (runtime.library.named("sample").rows, len(runtime.library.clip("sample"))) == (28, 27 * 1920)


def test_the_fingerprint_is_of_the_tensors_that_speak_and_never_changes(tmp_path):
    def of(folder):
        return fingerprint(folder / "consolidated.safetensors")

    assert of(MODEL) == of(changed_model(tmp_path / "copy", drop_encoder)) == "fdd0f8d5fd3a7cbe79f59f2dfd03a53b"
    assert of(changed_model(tmp_path / "tuned", retrain)) != of(MODEL)


def test_another_checkpoint_refuses_the_voice_and_says_how_to_make_it_again(folder, tmp_path):
    runtime = loaded(folder, changed_model(tmp_path / "tuned", retrain))
    save(runtime.library.store, "fresh")
    assert runtime.voices == (*PRESETS, "fresh")
    with pytest.raises(InvalidVoiceError, match=r"another checkpoint: 'fixture' .* not 'tuned' .*voices remake"):
        runtime.check(TurnOptions(voice="sample"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(SAMPLE.read_bytes()[:-1]), "damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "damaged"),
        (lambda path: shutil.copy(MODEL / "consolidated.safetensors", path), "another kind"),
        (lambda path: rewrite(SAMPLE, path, labels="[]"), "damaged"),
        (lambda path: rewrite(SAMPLE, path, version="2"), "version 2. Upgrade"),
    ],
)
async def test_a_bad_file_is_named_and_breaks_no_other(folder, spoil, message):
    spoil(folder / "bad.voice.safetensors")
    runtime = loaded(folder)
    assert runtime.voices == (*PRESETS, "sample")
    assert [info.name for info in await runtime.list_voices() if message in (info.problem or "")] == ["bad"]
    with pytest.raises(InvalidVoiceError, match=message):
        runtime.check(TurnOptions(voice="bad"))
    await runtime.remove_voice("bad")
    assert files(folder) == [SAMPLE.name]


def test_codes_out_of_range_never_reach_the_engine(folder):
    rewrite(SAMPLE, folder / "bad.voice.safetensors", {"codes": np.full((5, 37), 30_000, np.int16)})
    with pytest.raises(InvalidVoiceError, match="a code that this model does not have"):
        loaded(folder).check(TurnOptions(voice="bad"))


def test_fields_of_a_later_release_are_ignored(folder):
    rewrite(SAMPLE, folder / "later.voice.safetensors", {"pitch": np.ones(3)}, labels='{"mood": "calm"}', extra="x")
    library = loaded(folder).library
    assert library.named("later") == library.named("sample")


async def test_a_file_never_stands_in_for_a_preset(folder):
    shutil.copy(SAMPLE, folder / "fr_female.voice.safetensors")
    runtime = loaded(folder)
    assert (runtime.library.named("fr_female"), runtime.voices) == ("fr_female", (*PRESETS, "sample"))
    assert any("name of a preset" in (info.problem or "") for info in await runtime.list_voices())


@pytest.mark.parametrize(
    "name", ["", "..", "../sample", "/tmp/x", "a/../sample", "a\\b", ".x", "x.", "a\0", "a\nb", "\ud800", "x" * 65, 7]
)
async def test_a_name_cannot_leave_the_folder(folder, name):
    runtime = loaded(folder / "inner")
    (folder / "inner" / "a").mkdir(parents=True)
    with pytest.raises(InvalidOptionError, match="name"):
        await runtime.add_voice(name, b"")
    for refused in (runtime.remove_voice(name), runtime.remake_voice(name)):
        with pytest.raises(UnknownVoiceError):
            await refused
    assert files(folder) == ["inner", SAMPLE.name]


def test_a_name_is_the_same_however_its_accents_are_composed(folder):
    library, decomposed = loaded(folder).library, unicodedata.normalize("NFD", "Zoé's voice (2)")
    assert save(library.store, decomposed).name == "Zoé's voice (2)"
    assert library.named(decomposed) == library.named("Zoé's voice (2)")


@pytest.mark.parametrize("links", [True, False])
def test_of_two_writers_of_one_name_the_first_wins(folder, monkeypatch, links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    store = loaded(folder).library.store
    monkeypatch.setattr(store, "check_new", lambda name, replacing: None)  # both have passed it
    monkeypatch.setattr(os, "link", os.link if links else refuse)
    save(store, "new")
    with pytest.raises(VoiceExistsError):
        save(store, "sample")
    assert (folder / SAMPLE.name).read_bytes() == SAMPLE.read_bytes()
    assert files(folder) == ["new.voice.safetensors", SAMPLE.name]


def test_a_full_disk_leaves_the_old_voice(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(VoiceStoreError, match="No space left"):
        save(loaded(folder).library.store, "sample", replacing=True)
    assert files(folder) == [SAMPLE.name] and (folder / SAMPLE.name).read_bytes() == SAMPLE.read_bytes()


def test_a_listing_of_a_long_settled_folder_still_sees_a_change_at_once(folder):
    os.utime(folder, (0, 0))
    runtime = loaded(folder)
    assert runtime.voices[-1] == "sample"
    (folder / SAMPLE.name).rename(folder / "renamed.voice.safetensors")
    assert runtime.voices == (*PRESETS, "renamed")


async def test_without_a_folder_nothing_is_stored():
    with pytest.raises(InvalidOptionError, match="--voice-dir"):
        await VoxtralRuntime(MODEL).add_voice("ada", b"")


def test_a_name_is_judged_as_it_will_be_stored():
    with pytest.raises(InvalidOptionError, match="name"):
        describe_new("\N{DEVANAGARI LETTER ZA}" + "a" * 63, None, False, {})  # normalised, that letter is two


def test_consent_can_be_stated_in_any_script():
    consent = "\N{RIGHT-TO-LEFT MARK}أوافق 2027.\nक्\N{ZERO WIDTH JOINER}ष"
    assert describe_new("ada", consent, False, {}).consent == consent
    with pytest.raises(InvalidOptionError, match="consent"):
        describe_new("ada", "\x1b[2J", False, {})
