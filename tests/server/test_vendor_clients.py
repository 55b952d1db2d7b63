"""The real `openai` and `mistralai` clients."""

import base64
import json

import numpy as np
import openai
import pytest
from mistralai.client import Mistral, errors

from tests.conftest import MINI, VOICE
from tests.server.client import TEXT, decoded_seconds, http
from tests.server.serving import serving

pytestmark = pytest.mark.anyio
KEY = "sesame"


@pytest.fixture(scope="module")
async def server(paced):
    async with serving(paced, api_key=KEY) as server:
        yield server


@pytest.fixture
async def open_ai(server):
    async with http(server) as transport:
        yield openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0, http_client=transport)


@pytest.fixture
async def mistral(server):
    async with http(server) as transport:
        yield Mistral(server_url=server.url, api_key=KEY, async_client=transport)


@pytest.fixture
async def reference(open_ai):
    reply = await open_ai.audio.speech.create(model="tts-1", voice=VOICE, input=TEXT, response_format="pcm")
    return np.frombuffer(reply.content, np.int16) / 32768


def assert_is(reference, data, format):
    if format == "pcm":
        assert np.abs(np.frombuffer(data, np.float32) - reference).max() < 1e-4
    else:
        assert decoded_seconds(data) == pytest.approx(len(reference) / 24000, abs=0.1)


async def tokens():
    for token in ("Thanks ", "for call", "ing."):
        yield token


@pytest.mark.parametrize(
    ("format", "kind"),
    [(openai.omit, "mpeg"), ("opus", "ogg"), ("aac", "aac"), ("flac", "flac"), ("wav", "wav")],
)
async def test_openai_gets_every_format(open_ai, reference, format, kind):
    reply = await open_ai.audio.speech.create(model="any", voice="alloy", input=TEXT, response_format=format)
    assert reply.response.headers["content-type"] == f"audio/{kind}"
    assert reply.response.headers["transfer-encoding"] == "chunked"
    assert_is(reference, reply.content, format)


async def test_openai_events(open_ai, reference):
    request = {"model": "gpt-4o-mini-tts", "voice": {"id": VOICE}, "response_format": "pcm", "stream_format": "sse"}
    async with open_ai.audio.speech.with_streaming_response.create(input=TEXT, **request) as reply:
        *deltas, done = [json.loads(line[6:]) async for line in reply.iter_lines() if line.startswith("data: ")]
    data = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert np.array_equal(np.frombuffer(data, np.int16) / 32768, reference)
    assert done["usage"]["total_tokens"] == done["usage"]["input_tokens"] + done["usage"]["output_tokens"] > 0


async def test_openai_speed_errors_and_models(open_ai, reference):
    request = {"model": "tts-1", "voice": "nova", "input": TEXT, "response_format": "pcm"}
    fast = await open_ai.audio.speech.create(**request, speed=2)
    assert len(fast.content) / 2 == pytest.approx(len(reference) / 2, rel=0.15)
    with pytest.raises(openai.BadRequestError, match="instructions is not supported"):
        await open_ai.audio.speech.create(**request, instructions="Whisper.")
    with pytest.raises(openai.AuthenticationError):
        await open_ai.with_options(api_key="wrong").audio.speech.create(**request)
    assert [model.id for model in (await open_ai.models.list()).data] == ["mini"]


@pytest.mark.parametrize("format", ["pcm", "wav", "mp3", "flac", "opus"])
async def test_mistral_gets_every_format_whole_streamed_and_realtime(mistral, reference, format):
    request = {"voice_id": VOICE, "response_format": format}
    whole = await mistral.audio.speech.complete_async(input=TEXT, **request)
    assert_is(reference, base64.b64decode(whole.audio_data), format)
    streamed = [
        event.data async for event in await mistral.audio.speech.complete_async(input=TEXT, stream=True, **request)
    ]
    created, updated, *realtime = [
        event async for event in mistral.audio.realtime_speech.speak_stream(tokens(), "voxtral", **request)
    ]
    assert (created.session.model, updated.session.response_format) == ("mini", format)
    for *deltas, done in (streamed, realtime):
        assert_is(reference, b"".join(base64.b64decode(delta.audio_data) for delta in deltas), format)
        assert done.usage.completion_tokens > 0


async def test_mistral_without_a_voice_is_known_by_its_user_agent(mistral, reference):
    whole = await mistral.audio.speech.complete_async(input=TEXT, response_format="pcm")
    assert_is(reference, base64.b64decode(whole.audio_data), "pcm")


async def test_mistral_holds_a_conversation(mistral):
    async with await mistral.audio.realtime_speech.connect("voxtral", streaming_mode="long_form") as connection:
        await connection.send_text("Thanks ")
        await connection.flush("for calling.")
        await connection.flush("Goodbye.")
        await connection.end()
        kinds = [event.type async for event in connection]
    assert kinds.count("speech.audio.done") == 2 and kinds[-1] == "speech.audio.done"


async def test_mistral_errors(mistral):
    with pytest.raises(errors.HTTPValidationError, match=VOICE):
        await mistral.audio.speech.complete_async(input=TEXT, voice_id="en_paul_neutral")
    events = [event async for event in mistral.audio.realtime_speech.speak_stream(tokens(), "x", voice_id="nobody")]
    assert [event.type for event in events] == ["session.created", "error"]
    assert events[-1].error.code == 400


@pytest.mark.filterwarnings("ignore:.*Offset pagination")
async def test_mistral_lists_voices(mistral):
    found = await mistral.audio.voices.search_async(query=VOICE[1:].upper())
    assert [voice.id for voice in found.result.data] == [VOICE]
    page = await mistral.audio.voices.list_async()
    assert ([voice.id for voice in page.items], page.total) == (list(MINI.voices), len(MINI.voices))
    assert (await mistral.audio.voices.list_async(offset=len(MINI.voices))).items == []
    assert (await mistral.audio.voices.get_async(voice_id=VOICE)).type == "preset"
