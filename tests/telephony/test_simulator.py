"""The simulator against bots that do not use the bridge."""

import base64
import contextlib
import json
from urllib.parse import parse_qsl

import numpy as np
import pytest
import soundfile
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from twilio.request_validator import RequestValidator
from twilio.twiml.voice_response import VoiceResponse

from tests.telephony.support import PUBLIC, SECRET, STREAM_URL, message, until
from voxtral_rt import InvalidOptionError
from voxtral_rt.server.listener import bind, listen, url_of
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.telephony import SimulatedCall, SimulatedCallError, line
from voxtral_rt.telephony.playout import Playout
from voxtral_rt.telephony.simulator import _read_audio

pytestmark = pytest.mark.anyio
_response = VoiceResponse()
_response.connect().stream(url=STREAM_URL).parameter(name="k", value="v")
_response.say("Bye")
TWIML = str(_response)


def media(audio, **extra):
    return message("media", payload=base64.b64encode(audio).decode(), **extra)


CLEAR = '{"event":"clear","streamSid":"MZ1"}'


@contextlib.asynccontextmanager
async def calling(*replies, twiml=TWIML, status=200, media_type="text/xml", received=None):
    """A bot that checks signatures with Twilio's package, sends `replies`, and closes at the key 0."""
    validator, received = RequestValidator(SECRET), [] if received is None else received

    async def voice(request):
        form = dict(parse_qsl((await request.body()).decode()))
        assert validator.validate(f"{PUBLIC}/voice", form, request.headers["x-twilio-signature"])
        return Response(twiml, status, media_type=media_type)

    async def stream(socket):
        assert validator.validate(STREAM_URL, {}, socket.headers["x-twilio-signature"])
        await socket.accept()
        async for event in socket.iter_json():
            received.append(event)
            for reply in replies if event["event"] == "start" else ():
                binary = isinstance(reply, bytes)
                await (
                    socket.send_bytes(reply) if binary else socket.send_text(reply.replace("MZ1", event["streamSid"]))
                )
            if event.get("dtmf", {}).get("digit") == "0":
                return await socket.close()

    app = Starlette(routes=[Route("/twilio/voice", voice, methods=["POST"]), WebSocketRoute("/twilio/stream", stream)])
    listening = bind("127.0.0.1", 0, ServerSettings())
    phone = SimulatedCall(f"{PUBLIC}/voice", SECRET, via=url_of(listening))
    async with listen(app, listening, ServerSettings()), phone:
        yield phone


async def test_its_messages_have_twilios_shape_and_it_records_the_call(tmp_path):
    received, sound = [], bytes(range(100)) * 16
    async with calling(media(sound), message("mark", name="end"), received=received) as phone:
        await until(lambda: any("mark" in event for event in received))
        assert phone.seconds >= 0.2
        await phone.press("#")
    connected, start, audio, *rest, stop = received
    assert connected == {"event": "connected", "protocol": "Call", "version": "1.0.0"}
    assert start["start"]["customParameters"] == {"k": "v"} and start["start"]["tracks"] == ["inbound"]
    assert audio["media"] == {"track": "inbound", "chunk": "1", "timestamp": "0", "payload": "/" * 213 + "w=="}
    assert [event["dtmf"] for event in rest if "dtmf" in event] == [{"track": "inbound_track", "digit": "#"}]
    assert stop["stop"]["callSid"] == phone.sid
    assert [event["sequenceNumber"] for event in received[1:]] == [str(n) for n in range(1, len(received))]
    phone.save(tmp_path / "call.wav")
    samples, rate = soundfile.read(tmp_path / "call.wav", dtype="int16")
    assert rate == 8000 and len(samples) == round(phone.seconds * 8000) and line.decode(sound) in samples.tobytes()


async def test_the_next_verb_runs_when_the_bot_closes():
    async with calling() as phone:
        with pytest.raises(SimulatedCallError, match=r"did not speak within 0\.05 s"):
            await phone.wait_for_speech(0.05)
        await phone.press("0")
        await phone.wait_for_hang_up()
        with pytest.raises(SimulatedCallError, match="has ended"):
            await phone.wait_for_speech()
    assert phone.verbs == [("Say", "Bye")]


def test_marks_come_back_when_played_when_nothing_is_queued_and_on_clear():
    playout = Playout("MZ1")
    for text in (message("mark", name="idle"), media(bytes(800)), message("mark", name="a"), media(bytes(800))):
        playout.take(text, 100)
    playout.take(message("mark", name="b"), 100)
    assert [playout.due_marks(now) for now in (100, 899, 900, 1000)] == [["idle"], [], ["a"], []]
    playout.take(CLEAR, 1000)
    assert playout.due_marks(1000) == ["b"]
    playout.take(media(bytes(80)), 1200)
    assert playout.spans == [[100, 1000], [1200, 1280]] and playout.tape[1000:1200] == b"\xff" * 200


REJECTED = {
    "binary": (b"\xff", "31950"),
    "not JSON": ("hello", "31951"),
    "unknown event": (message("dtmf", digit="1"), "31951"),
    "extra field": (media(b"\xff", track="outbound"), "31951.*track"),
    "extra field on clear": (message("clear"), "31951"),
    "missing field": (json.dumps({"event": "clear"}), "31951.*streamSid"),
    "another stream": (message("mark", "MZ2", name="a"), "31951.*MZ2"),
    "number for a name": (message("mark", name=1), "31951"),
    "not base64": (message("media", payload="!!!"), "31951"),
    "header": (media(b"RIFF" + bytes(40)), "header"),
    "eleven minutes": (media(bytes(11 * 60 * 8000)), "31931"),
}


@pytest.mark.parametrize("kind", REJECTED)
async def test_it_fails_on_messages_that_twilio_rejects(kind):
    reply, problem = REJECTED[kind]
    with pytest.raises(SimulatedCallError, match=problem):
        async with calling(reply) as phone:
            await phone.wait_for_hang_up()


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"status": 500}, "11200"),
        ({"media_type": "application/json"}, "must be XML"),
        ({"twiml": TWIML.replace('"v"', '"a & b"')}, "not XML"),
        ({"twiml": TWIML.replace("Say", "say")}, "verbs"),
        ({"twiml": TWIML.replace("wss:", "ws:")}, "wss://"),
        ({"twiml": TWIML.replace("/stream", "/stream?a=1")}, "no query"),
        ({"twiml": TWIML.replace("/stream", "/nowhere")}, "31920"),
        ({"twiml": TWIML.replace("bot.example.com", "localhost")}, "calls only bot.example.com"),
        ({"twiml": TWIML.replace("<Stream", '<Stream track="both_tracks"')}, "31941"),
        ({"twiml": TWIML.replace('"v"', f'"{"v" * 499}"')}, "499"),
        ({"twiml": "<Response><Redirect>voice</Redirect></Response>"}, "redirected"),
    ],
)
async def test_it_fails_on_webhooks_that_twilio_rejects(reply, problem):
    with pytest.raises(SimulatedCallError, match=problem):
        async with calling(**reply):
            pass


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_16", 8000, 1),
        ("a.wav", "ULAW", 8000, 1),
        ("my voice: é.WAV", "PCM_24", 44_100, 2),
        ("a.wav", "FLOAT", 48_000, 2),
        ("a.wav", "PCM_U8", 11_025, 1),
        ("a.flac", "PCM_16", 16_000, 1),
    ],
)
def test_the_callers_file_can_be_of_any_common_kind(tmp_path, name, subtype, rate, channels):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    soundfile.write(tmp_path / name, np.stack([tone(rate)] * channels, axis=1), rate, subtype)
    samples = np.frombuffer(_read_audio(tmp_path / name), np.int16) / 32768
    assert len(samples) == 8000 and np.abs(samples - tone(8000))[50:-50].max() < 0.03


async def test_bad_caller_input_is_named_and_the_call_goes_on(tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "nothing.wav").touch()
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    async with calling() as phone:
        for name in ("text.wav", "nothing.wav", "empty.wav", "absent.wav", "."):
            with pytest.raises(InvalidOptionError, match="Cannot play"):
                await phone.play(tmp_path / name)
        with pytest.raises(InvalidOptionError, match="bare int16"):
            await phone.play((tmp_path / "empty.wav").read_bytes())
        with pytest.raises(InvalidOptionError, match="keys"):
            await phone.press("x")
        assert not phone.ended


def test_mu_law_agrees_with_libsndfile(tmp_path):
    codes = bytes(range(256))
    (tmp_path / "codes.raw").write_bytes(codes)
    samples, _ = soundfile.read(tmp_path / "codes.raw", dtype="int16", samplerate=8000, channels=1, subtype="ULAW")
    assert line.decode(codes) == samples.tobytes() == line.decode(line.encode(samples.tobytes()))
