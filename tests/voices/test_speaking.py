"""Stored voices and `ref_audio` in sessions, on a local runtime and through a server that shares its folder."""

import asyncio
import os
import shutil
import signal

import pytest
from msgspec.structs import replace

from tests.session.virtual import joined, read
from tests.voices.support import MODEL, PRESETS, SAMPLE, SPEECH, TEXT, changed_model, clip, drop_encoder, files, speak
from voxtral_rt import (
    ClipTooLargeError,
    InvalidClipError,
    InvalidOptionError,
    UnknownVoiceError,
    VoiceExistsError,
    VoxtralRuntime,
    VoxtralSession,
)
from voxtral_rt.options import MAX_UPLOAD_BYTES, TurnOptions

pytestmark = pytest.mark.anyio
LONG = "Thanks."


async def settled(runtime):
    """Wait until the engine has stopped, so that what comes next shares no batch, and no rounding, with what ran."""
    steps = [-3, -2, -1]
    while len(set(steps[-3:])) > 1:
        await asyncio.sleep(0.01)
        steps.append((await runtime.stats()).steps)


async def test_a_voice_is_added_spoken_and_removed_on_every_front_end(runtime, local, connected):
    shares = []
    added = await runtime.add_voice(
        "Zoé's voice", SPEECH, consent="By e-mail.", tags=["calm"], on_progress=shares.append
    )
    assert (added.origin, added.consent, added.labels.tags, shares[-1]) == ("encoder", "By e-mail.", ("calm",), 1)
    assert runtime.voices == (*PRESETS, added.name) and (await runtime.list_voices())[-1] == added
    spoken = await speak(local, voice=added.name, language="fr")
    assert spoken == await speak(connected, voice=added.name, language="fr") != await speak(local, language="fr")
    await runtime.remove_voice(added.name)
    assert runtime.voices == PRESETS and not files(local.voice_dir)
    for each in (local, connected):
        with pytest.raises(UnknownVoiceError, match="casual_male"):
            await speak(each, voice=added.name)
    with pytest.raises(UnknownVoiceError):
        await runtime.remove_voice(added.name)


@pytest.mark.parametrize(
    ("name", "content", "options", "error"),
    [
        ("FR_Female", clip(), {"replace": True}, VoiceExistsError),
        ("ada", b"not audio", {}, InvalidClipError),
        ("ada", clip()[:44] + bytes(96_000), {}, InvalidClipError),
        ("ada", "no/such/file.wav", {}, InvalidClipError),
        ("ada", clip(), {"consent": True}, InvalidOptionError),
        ("ada", clip(), {"mood": "calm"}, InvalidOptionError),
        ("ada", clip(), {"age": "old"}, InvalidOptionError),
    ],
    ids=["preset", "text", "silence", "missing", "consent", "unknown label", "bad label"],
)
async def test_a_refusal_stores_nothing(runtime, local, name, content, options, error):
    with pytest.raises(error):
        await runtime.add_voice(name, content, **options)
    assert not files(local.voice_dir)


async def test_a_prepared_phrase_never_outlives_its_voice(runtime, local):
    await local.add_voice("ada", clip())
    async with VoxtralSession(runtime, "ada", seed=1) as session:
        await session.prepare(TEXT)
        frames = (await local.stats()).frames
        before = joined(await read(session.say(TEXT)))
        assert ((await local.stats()).frames == frames) == (runtime is local)
        with pytest.raises(VoiceExistsError, match="replace"):
            await runtime.add_voice("ada", clip(3))
        await local.add_voice("ada", clip(3), replace=True)
        assert before != joined(await read(session.say(TEXT))) == await speak(local, ref_audio=clip(3))
        await local.remove_voice("ada")
        with pytest.raises(UnknownVoiceError):
            await read(session.say(TEXT))


@pytest.mark.parametrize("live", [True, False])
async def test_a_turn_keeps_its_voice_when_that_is_replaced_and_removed(local, live):
    async def say(meanwhile):
        async with VoxtralSession(local, "ada", seed=1, live=live) as session:
            speech = session.say_stream()
            speech.write("One.")
            speech.flush()
            await speech.admitted()
            await settled(local)
            await meanwhile()
            speech.write(" Two.")
            speech.end()
            return [chunk async for chunk in speech][-1].data

    async def change():
        await local.add_voice("ada", clip(3), replace=True)
        await local.remove_voice("ada")

    await local.add_voice("ada", clip())
    assert await say(local.list_voices) == await say(change)


async def test_enrolment_beside_a_live_turn_changes_none_of_its_samples(local):
    wanted, before = await speak(local, LONG), await local.stats()
    async with VoxtralSession(local, seed=1) as session:
        speech = session.say(LONG)
        await settled(local)  # 2 s ahead of its reader, in the middle of a segment
        with pytest.raises(InvalidClipError):
            await local.add_voice("bad", b"not audio")
        await local.add_voice("ada", clip())
        assert await speak(local, voice="ada") != await speak(local, ref_audio=clip(1))
        assert (await local.stats()).live_streams == 1
        chunks, _ = await asyncio.gather(read(speech), local.add_voice("bea", clip(3)))
    assert joined(chunks) == wanted
    assert ((await local.stats()).refusals, local.restarts) == (before.refusals, 0)


async def test_ref_audio_sounds_as_the_stored_voice_and_is_encoded_once(runtime, local, monkeypatch, tmp_path):
    content, enroller, calls = clip(0.5 if runtime is local else 0.6), local.library.enroller, []
    await local.add_voice("ada", content)
    wanted, plain, enrol = await speak(local, voice="ada"), await speak(local), enroller.enrol
    monkeypatch.setattr(enroller, "enrol", lambda *arguments: calls.append(1) or enrol(*arguments))
    (path := tmp_path / "ada.wav").write_bytes(content)
    async with VoxtralSession(runtime, ref_audio=path, seed=1) as session:
        turns = [session.say(TEXT), session.say(TEXT, voice=local.default_voice), session.say(TEXT, voice=None)]
        assert [joined(await read(turn)) for turn in turns] == [wanted, plain, wanted]
    assert await speak(runtime, ref_audio=content) == wanted and len(calls) == 1
    assert await speak(runtime) == plain


async def test_ref_audio_past_the_sockets_limit_is_cut_down_by_the_client(connected):
    assert len(content := clip(0, 5.8, repeats=5)) > 2**20
    assert await speak(connected, ref_audio=content)


async def test_bad_ref_audio_fails_only_its_turn(runtime):
    for content in (b"text", b"", bytes(2**21), "none.wav"):
        with pytest.raises(InvalidClipError):
            await speak(runtime, ref_audio=content)
    with pytest.raises(ClipTooLargeError):
        await speak(runtime, ref_audio=bytes(MAX_UPLOAD_BYTES + 1))
    with pytest.raises(InvalidOptionError, match="voice and ref_audio"):
        VoxtralSession(runtime, "fr_female", ref_audio=clip())
    assert await speak(runtime)


def test_without_an_encoder_ref_audio_points_to_voices_add(tmp_path):
    (runtime := VoxtralRuntime(changed_model(tmp_path / "model", drop_encoder))).load()
    with pytest.raises(InvalidOptionError, match=r"ref_audio needs the codec's encoder.*voxtral-rt voices add"):
        runtime.check(TurnOptions(ref_audio=clip()))


async def test_the_engine_keeps_only_so_many_voices_for_a_front_end(local, monkeypatch):
    monkeypatch.setattr("voxtral_rt.runtime.link._MAX_BROUGHT_BYTES", 50_000)
    spoken = [await speak(local, ref_audio=clip(start)) for start in (0.1, 0.2, 0.1)]
    assert spoken[0] == spoken[2] != spoken[1]
    assert len(local._backend.link._brought) == 1


async def test_the_sample_of_version_1_speaks_and_is_made_again_the_same(local, folder):
    shutil.copytree(folder, local.voice_dir)
    spoken, before = await speak(local, voice="sample"), (await local.list_voices())[-1]
    assert await local.remake_voice("sample") == replace(before, model="model")
    assert spoken == await speak(local, voice="sample")
    assert files(local.voice_dir) == [SAMPLE.name]


async def test_making_a_voice_again_under_another_spelling_makes_no_second_file(local):
    await local.add_voice("Zo\u00e9", clip())
    await local.remake_voice("Zoe\u0301")
    assert len(files(local.voice_dir)) == 1


async def test_a_voice_that_is_removed_while_it_is_made_again_stays_removed(local, folder):
    shutil.copytree(folder, local.voice_dir)
    with pytest.raises(UnknownVoiceError):
        await local.remake_voice(
            "sample", on_progress=lambda _: (local.voice_dir / SAMPLE.name).unlink(missing_ok=True)
        )
    assert not files(local.voice_dir)


@pytest.mark.slow
async def test_voices_outlive_the_engine(folder):
    async with VoxtralRuntime(MODEL, "cpu", max_streams=2, voice_dir=folder) as runtime:
        spoken = await speak(runtime, voice="sample")
        os.kill(runtime.engine_pid, signal.SIGKILL)
        while not runtime.restarts:
            await asyncio.sleep(0.05)
        assert await speak(runtime, voice="sample") == spoken
