"""Requests as they are written by hand, or for vLLM-Omni."""

import base64
import io
import json
import wave

import pytest

from tests.conftest import MINI, VOICE
from tests.server.client import TEXT, decoded_seconds, http, post_speech
from tests.server.serving import serving

pytestmark = pytest.mark.anyio
VLLM = {"model": "mistralai/Voxtral-4B-TTS-2603", "input": TEXT, "voice": VOICE}


async def test_vllm_gets_a_whole_wav_by_default(server):
    reply = await post_speech(server, **VLLM, language="English", seed=3, extra_params={"cfg_alpha": 1.5})
    with wave.open(io.BytesIO(reply.content)) as file:
        assert (file.getframerate(), 44 + 2 * file.getnframes()) == (24000, int(reply.headers["content-length"]))
    assert (reply.headers["x-voxtral-dialect"], reply.headers["x-voxtral-status"]) == ("vllm-omni", "completed")


@pytest.mark.parametrize("format", ["pcm", "wav", "flac", "mp3", "opus", "aac"])
async def test_vllm_whole_streamed_and_as_events(server, format):
    whole = await post_speech(server, **VLLM, response_format=format)
    streamed = await post_speech(server, **VLLM, response_format=format, stream=True, stream_format="audio")
    events = await post_speech(server, **VLLM, response_format=format, stream=True)
    *deltas, done = [json.loads(block.split("\ndata: ")[1]) for block in events.text.strip().split("\n\n")]
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == streamed.content
    assert (done["type"], events.headers["content-type"]) == ("speech.audio.done", "text/event-stream")
    if format == "pcm":
        assert whole.content == streamed.content
    else:
        assert decoded_seconds(whole.content) == pytest.approx(decoded_seconds(streamed.content), abs=0.1)


@pytest.mark.parametrize(
    ("fields", "headers", "dialect", "format"),
    [
        ({"voice_id": VOICE, "response_format": "pcm"}, {}, "mistral", "float32_24000"),
        ({"speaker": VOICE, "response_format": "pcm"}, {}, "vllm-omni", "pcm_24000"),
        ({"voice": "alloy", "model": "tts-1"}, {}, "openai", "mp3"),
        ({"response_format": "pcm"}, {"X-Voxtral-Dialect": "mistral"}, "mistral", "float32_24000"),
        ({"format": "mulaw_8000", "sample_rate": 8000}, {}, "vllm-omni", "mulaw_8000"),
        ({"instructions": "", "watermarking": False, "ref_audio": None, "language": "Auto"}, {}, "vllm-omni", "wav"),
    ],
)
async def test_the_reply_names_its_dialect_and_format(server, fields, headers, dialect, format):
    reply = await post_speech(server, headers, input=TEXT, **fields)
    assert (reply.headers["x-voxtral-dialect"], reply.headers["x-voxtral-format"]) == (dialect, format)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("speed", 4),
        ("ref_audio", "file:///no/such/clip.wav"),
        ("max_new_tokens", 100),
        ("word_timestamps", True),
        ("sample_rate", 16000),
        ("extra_params", {"top_k": 5}),
        ("response_format", "midi"),
        ("stream", "yes"),
        ("stream_format", []),
        ("language", "Chinese"),
        ("task_type", "Base"),
        ("voice", 7),
        ("format", "opus_24000"),
        ("input", " "),
        ("input", ["a"]),
        ("input", "a " * 5_001),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_what_cannot_be_honoured_is_refused_by_name(server, name, value):
    reply = await post_speech(server, **VLLM | {name: value})
    assert reply.status_code == 400
    assert name in reply.json()["error"]["message"]


@pytest.mark.parametrize("delivery", [{}, {"stream": True}, {"stream_format": "audio"}])
@pytest.mark.parametrize("text", ["今天天气很好。", "🎉"])
async def test_text_without_speech_is_a_status_and_not_an_empty_file(server, text, delivery):
    reply = await post_speech(server, input=text, **delivery)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_text")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'\xef\xbb\xbf{"input": "Hello."}\r\n', 200),
        (b"{", 400),
        (b"[]", 400),
        (b"", 400),
        ('{"input": "Café."}'.encode("latin-1"), 400),
        (b'{"input": ' + b"[" * 50_000, 400),
        (b" " * (2**20 + 1), 413),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_bodies(server, body, status):
    async with http(server) as client:
        assert (await client.post("/v1/audio/speech", content=body)).status_code == status


async def test_a_lexicon_cannot_swell_a_whole_reply_without_bound(server, monkeypatch):
    monkeypatch.setattr("voxtral_rt.server.speech_reply.MAX_UNSTREAMED_SECONDS", 5)
    assert (await post_speech(server, input="Hi.")).status_code == 200
    reply = await post_speech(server, input="Hi.", lexicon={"Hi": "hello there " * 15})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "text_too_long")


async def test_voices_and_unknown_routes(server):
    async with http(server) as client:
        assert (await client.get("/v1/audio/voices")).json()["voices"] == list(MINI.voices)
        assert (await client.get("/v1/audio/voices?limit=0")).status_code == 400
        assert (await client.get("/v1/audio/voices/nobody")).json()["error"]["code"] == "not_found"
        assert (await client.post("/v1/audio/voices")).status_code == 405


async def test_voices_are_searched_page_by_page(local_runtime):
    async with serving(local_runtime) as server, http(server) as client:
        first = (await client.get("/v2/audio/voices?gender=female&language=de&page_size=1")).json()
        last = (await client.get(f"/v2/audio/voices?gender=female&page_token={first['next_page_token']}")).json()
        assert (await client.get("/v2/audio/voices?type=custom")).json()["data"] == []
    assert [voice["id"] for voice in first["data"] + last["data"]] == ["fr_female", "neutral_female"]
    assert last["next_page_token"] is None


async def test_openai_names_are_aliases_of_the_presets(local_runtime):
    async with serving(local_runtime) as server:
        request = {"input": "Hi.", "seed": 1, "response_format": "pcm"}
        ash, casual, neutral = [
            (await post_speech(server, **request, voice=voice)).content
            for voice in ("ash", "casual_male", "neutral_female")
        ]
    assert ash == casual != neutral
