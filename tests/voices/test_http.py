"""The store and `ref_audio` through the real `mistralai` and `openai` clients, and what a server refuses."""

import asyncio
import base64
import shutil

import openai
import pytest
from mistralai.client import Mistral, errors

from bench.paced_engine import PacedRuntime
from tests.server.client import audio, decoded_seconds, error_name, http, opened, post_speech
from tests.server.serving import serving
from tests.voices.support import KEY, MODEL, PRESETS, SAMPLE, SPEECH, TEXT, clip, files, rewrite, speak
from voxtral_rt import InvalidVoiceError, VoxtralError, VoxtralRuntime
from voxtral_rt.errors import AuthenticationError
from voxtral_rt.server.uploads import MAX_BODY_BYTES, clip_from_base64

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*Offset pagination")]
BEARER = {"Authorization": f"Bearer {KEY}"}
VOICES = "/v1/audio/voices"


def encoded(content):
    return base64.b64encode(content).decode()


@pytest.fixture
async def mistral(server):
    async with http(server) as transport:
        yield Mistral(server_url=server.url, api_key=KEY, async_client=transport)


@pytest.fixture
async def client(server):
    async with http(server, headers=BEARER) as client:
        yield client


async def test_mistral_creates_lists_gets_and_deletes(mistral, local):
    voices, labels = mistral.audio.voices, {"languages": ["fr"], "gender": "female", "age": 41, "tags": ["calm"]}
    made = await voices.create_async(
        name="Zoé (support)",
        sample_audio=encoded(clip()),
        sample_filename="zoe.mp3",
        http_headers={"X-Voxtral-Consent": "Signed form 12."},
        **labels,
    )
    assert (made.id, made.type) == ("Zoé (support)", "custom") and labels.items() <= made.model_dump().items()
    assert (await local.list_voices())[-1].consent == "Signed form 12."
    assert await voices.get_async(voice_id=made.id) == made
    assert [voice.id for voice in (await voices.list_async()).items] == [*PRESETS, made.id]
    assert (await voices.list_async(type_="custom")).items == [made]
    assert (await voices.search_async(kind="ivc", language=["fr"])).result.data == [made]
    sample = await voices.get_sample_audio_async(voice_id=made.id)
    assert decoded_seconds(await sample.aread()) == pytest.approx(len(local.library.clip(made.id)) / 24_000)
    assert (await mistral.audio.speech.complete_async(input=TEXT, voice_id=made.id)).audio_data

    for name in (made.id, "fr_female"):
        with pytest.raises(errors.SDKError, match="voice_exists") as refusal:
            await voices.create_async(name=name, sample_audio=encoded(clip()))
        assert refusal.value.status_code == 409
    with pytest.raises(errors.HTTPValidationError, match="not audio"):
        await voices.create_async(name="text", sample_audio=encoded(b"text"))
    assert await voices.delete_async(voice_id=made.id) == made
    for name, status in [(made.id, 404), ("fr_female", 403)]:
        with pytest.raises(errors.SDKError) as refusal:
            await voices.delete_async(voice_id=name)
        assert refusal.value.status_code == status
    assert not files(local.voice_dir)


async def test_consent_in_a_header_is_utf_8(client):
    body = {"name": "zoe", "sample_audio": encoded(clip())}
    replies = [
        await client.post(VOICES, json=body, headers={"X-Voxtral-Consent": "Zoé".encode(coding)})
        for coding in ("latin-1", "utf-8")
    ]
    assert (replies[0].status_code, replies[1].json()["consent"]) == (400, "Zoé")


async def test_a_voice_without_consent_is_stored_as_such_and_logged(mistral, local, caplog):
    for name, headers in [("ada", {}), ("zoe", {"X-Voxtral-Consent": "Zoé".encode()})]:
        await mistral.audio.voices.create_async(name=name, sample_audio=encoded(clip()), http_headers=headers)
    assert [info.consent for info in await local.list_voices()][-2:] == [None, "Zoé"]
    assert [record.levelname for record in caplog.records if "voice_added" in record.message].count("WARNING") == 1


async def test_ref_audio_from_every_client(mistral, server, local):
    async def text():
        yield TEXT

    content = clip(0, 5.8, repeats=4)  # past the limit of other bodies
    wanted = await speak(local, ref_audio=content)
    async with http(server) as transport:
        speech = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, http_client=transport).audio.speech
        extra = {"ref_audio": f"data:audio/wav;base64,{base64.encodebytes(content).decode()}", "seed": 1}
        reply = await speech.create(model="tts-1", voice="", input=TEXT, response_format="pcm", extra_body=extra)
    assert reply.content == wanted
    assert (await mistral.audio.speech.complete_async(input=TEXT, ref_audio=encoded(content))).audio_data
    stream = mistral.audio.realtime_speech.speak_stream(text(), "voxtral", ref_audio=encoded(clip()))
    _, updated, *_, done = [event async for event in stream]
    assert updated.session.is_ref_audio and done.usage.completion_tokens
    with pytest.raises(errors.HTTPValidationError, match="voice and ref_audio"):
        await mistral.audio.speech.complete_async(input=TEXT, ref_audio=encoded(clip()), voice_id="fr_female")


async def test_on_a_socket_the_later_of_voice_and_ref_audio_counts(server, local):
    wanted = [await speak(local, ref_audio=clip()), await speak(local, voice="fr_female")]
    async with opened(server, {"additional_headers": BEARER}, voice="fr_female", seed=1, format="pcm_24000") as socket:
        await socket.update(ref_audio=None)
        assert audio(await socket.say(TEXT)) == wanted[1]
        assert "ref_audio" not in await socket.update(ref_audio=encoded(clip()))
        assert audio(await socket.say(TEXT)) == wanted[0]
        await socket.send("turn.start", turn_id="a", session={"ref_audio": encoded(b"text")}, text=TEXT, end=True)
        assert error_name(await socket.turn()) == "invalid_clip"
        assert not (await socket.update(voice="fr_female"))["is_ref_audio"]
        assert audio(await socket.say(TEXT)) == wanted[1]


@pytest.mark.parametrize("value", [str(SPEECH), SPEECH.as_uri(), [str(SPEECH)], 7], ids=["path", "uri", "list", "int"])
async def test_a_clients_string_is_never_opened(server, client, local, value):
    replies = [
        await post_speech(server, BEARER, input=TEXT, ref_audio=value),
        await client.post(VOICES, json={"name": "ada", "sample_audio": value}),
    ]
    assert all(reply.status_code == 400 and "in base64" in reply.text for reply in replies)
    async with opened(server, {"additional_headers": BEARER}) as socket:
        await socket.send("turn.start", turn_id="a", session={"ref_audio": value}, text=TEXT, end=True)
        assert error_name(await socket.turn()) == "invalid_option"


@pytest.mark.parametrize("path", [VOICES, "/v1/audio/speech"])
async def test_an_oversized_upload_is_refused_before_it_is_sent(server, client, local, path):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    writer.write(f"{head}Content-Length: {MAX_BODY_BYTES + 1}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    refusal = await reader.readuntil(b"}}")
    assert b"24 MiB" in refusal and (b"clip_too_large" if path == VOICES else b"body_too_large") in refusal
    writer.close()
    padded = {"name": "ada", "input": TEXT, "sample_audio": "AAAA", "ref_audio": "AAAA", "tags": [""] * 400_000}
    assert (await client.post(path, json=padded)).status_code == 413
    assert not files(local.voice_dir)


async def test_large_uploads_share_a_bounded_memory(server, monkeypatch):
    monkeypatch.setattr("voxtral_rt.server.uploads._HELD_BYTES", 2**20)
    replies = [
        await post_speech(server, BEARER, input=TEXT, ref_audio="AAAA" * size) for size in (2**20, 400_000, 400_000)
    ]
    assert [reply.json()["error"]["code"] for reply in replies] == ["overloaded", "invalid_clip", "invalid_clip"]


def test_turns_that_bring_the_same_clip_share_one_copy():
    first, second, other = (clip_from_base64("ref_audio", encoded(clip(start))) for start in (0, 0, 1))
    assert first is second and other.data == clip(1)


async def test_only_the_key_changes_voices_or_sees_whose_they_are(server, client, local, folder):
    shutil.copytree(folder, local.voice_dir)
    token = {"Authorization": "Bearer " + (await client.post("/v1/audio/tokens")).json()["token"]}
    requests = [("POST", VOICES), ("DELETE", f"{VOICES}/sample"), ("GET", f"{VOICES}/sample/sample")]
    async with http(server) as anyone:
        for headers in ({}, token):
            assert {(await anyone.request(*request, headers=headers)).status_code for request in requests} == {401}
        for path in (VOICES, f"{VOICES}/sample", "/v2/audio/voices"):
            shown = (await anyone.get(path, headers=token)).text
            assert '"sample"' in shown and "Piper" not in shown and "Piper" in (await client.get(path)).text
    assert files(local.voice_dir) == [SAMPLE.name]


async def test_a_voice_of_another_checkpoint_is_refused_and_can_be_deleted(client, connected, local, folder):
    shutil.copytree(folder, local.voice_dir)
    rewrite(SAMPLE, local.voice_dir / "nova.voice.safetensors", checkpoint="0" * 32)  # also one of OpenAI's names
    assert (await client.get(VOICES)).json()["voices"] == [*PRESETS, "sample"]
    assert "another checkpoint" in (await client.get(f"{VOICES}/nova")).text
    with pytest.raises(InvalidVoiceError, match="another checkpoint") as refusal:
        await speak(connected, voice="nova")
    assert str(local.voice_dir) not in str(refusal.value) and await speak(connected, voice="sample")
    assert (await client.delete(f"{VOICES}/nova")).status_code == 200


async def test_a_slow_enrolment_holds_its_name_and_ends_with_the_server(local, monkeypatch):
    started = asyncio.Event()

    async def never(*_):
        started.set()
        await asyncio.Future()

    monkeypatch.setattr(local.library.enroller, "enrol", never)
    monkeypatch.setattr("voxtral_rt.server.voices._MAX_ENROLMENTS", 1)
    async with serving(local, drain_seconds=0) as server, http(server) as client:

        def create(name):
            return client.post(VOICES, json={"name": name, "sample_audio": encoded(clip())})

        first = asyncio.create_task(create("ada"))
        await started.wait()
        assert [(await create(name)).status_code for name in ("ada", "bea")] == [409, 429]
        await server.app.drain()
        assert (await first).json()["error"]["code"] == "shutting_down"
    assert not files(local.voice_dir)


async def test_a_large_upload_learns_why_it_was_refused(server):
    with pytest.raises(AuthenticationError):
        await VoxtralRuntime.connect(server.url, api_key="wrong").add_voice("ada", bytes(12 * 2**20))


async def test_without_a_folder_the_store_is_off():
    async with PacedRuntime(MODEL) as paced, serving(paced) as server, VoxtralRuntime.connect(server.url) as remote:
        for refused in (remote.add_voice("ada", clip()), remote.remove_voice("ada")):
            with pytest.raises(VoxtralError, match="--voice-dir"):
                await refused
