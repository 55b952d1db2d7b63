"""Signatures, tokens and streams that are not Twilio's."""

import base64
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import MultiDict
from twilio.request_validator import RequestValidator
from websockets.exceptions import InvalidStatus

from tests.telephony import support
from tests.telephony.support import (
    PUBLIC,
    SECRET,
    STREAM_URL,
    bot,
    close_code,
    http,
    message,
    parameters_for,
    sign,
    start,
    stream,
    until,
    webhook,
)
from voxtral_rt import InvalidOptionError, UnknownVoiceError
from voxtral_rt.errors import AuthenticationError
from voxtral_rt.telephony import SimulatedCall, app, signing

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def address(tone):
    """With a bystander on the line throughout, who is answered at the end."""

    async def handle(call):
        await call.listen()
        await call.session.say("Hi.")

    served = bot(tone, handle)
    async with served.listen() as address, SimulatedCall(served.webhook_url, SECRET, via=address) as bystander:
        yield address
        await bystander.press("1")
        await bystander.wait_for_hang_up()
        await until(lambda: not served.calls)
    assert bystander.verbs == support.HUNG_UP and bystander.played_seconds > 0


@given(st.lists(st.tuples(st.sampled_from(["a", "A", "ab", "é", "To"]), st.text(max_size=4))), st.text(min_size=1))
def test_signatures_agree_with_twilios_package(fields, secret):
    for digest in ("sha1", "sha256"):
        expected = RequestValidator(secret).compute_signature(PUBLIC, MultiDict(fields), f"HMAC_{digest}")
        assert signing.signature(secret, PUBLIC, fields, digest) == expected


@pytest.mark.parametrize("url", [f"{PUBLIC}/voice", "https://bot.example.com:443/twilio/voice"])
@pytest.mark.parametrize("algorithm", ["HMAC_SHA1", "HMAC_SHA256"])
async def test_a_signed_webhook_is_answered(address, url, algorithm):
    form, query = {"CallSid": "CA1", "From": "+15550100", "CallerCity": "", "CallerName": "Zoë & co"}, "?a=%2B+b"
    headers = {"X-Twilio-Signature": sign(url + query, form, algorithm), "Host": "elsewhere.example"}
    headers["X-Twilio-Webhooks-Signature-Settings"] = f"key=k,algorithm={algorithm}"
    reply = await webhook(address, form, query, headers)
    assert f'<Stream url="{STREAM_URL}"><Parameter name="a" value="+ b" />' in reply.text
    assert "</Connect><Redirect>" in reply.text and SECRET not in reply.text


async def test_a_forged_webhook_is_refused(address):
    form, url = {"CallSid": "CA1"}, f"{PUBLIC}/voice"
    wrong_key = RequestValidator("another").compute_signature(url, form)
    for forged in ("", "é", wrong_key, sign(url, {"CallSid": "CA2"}), sign(f"{address}/twilio/voice", form)):
        assert (await webhook(address, form, headers={"X-Twilio-Signature": forged})).status_code == 403
    assert (await webhook(address, form, "?added=1", {"X-Twilio-Signature": sign(url, form)})).status_code == 403
    assert (await webhook(address, form, "?voxtral_after_stream=1", {})).status_code == 403


async def test_a_webhook_that_cannot_be_served_says_so(address, caplog):
    assert (await webhook(address, {})).status_code == 400
    assert (await webhook(address, {"CallSid": "x" * 70_000})).status_code == 413
    for query in ("?a=" + "x" * 499, "?a=%00", "?voxtral_after_stream=1"):  # the last: a stream that never came
        text = (await webhook(address, {"CallSid": "CA9"}, query)).text
        assert "<Say>" in text and "<Connect>" not in text
    assert "499 characters" in caplog.text and "control characters" in caplog.text


async def test_there_are_no_other_routes(address):
    for path in ("", "docs", "healthz", "v1/audio/speech", "twilio", "twilio/voice/", "twilio/stream", "a/voice"):
        assert (await http("POST", f"{address}/{path}")).status_code == 404
    assert (await http("GET", f"{address}/twilio/voice")).status_code == 405
    assert (await http("POST", f"{address}/voice")).status_code == 403  # as a proxy that cuts the prefix sends it


@pytest.mark.parametrize("url", [STREAM_URL, f"{STREAM_URL}/", "wss://bot.example.com:443/twilio/stream"])
async def test_a_signed_stream_is_served_and_unknown_events_pass(address, url):
    opening = start(await parameters_for(address)), message("novelty"), message("dtmf", digit="1", extra=1)
    async with stream(address, *opening, signature=sign(url, {})) as socket:
        assert '"event":"media"' in await socket.recv()


@pytest.mark.parametrize("signature", ["", sign(f"{PUBLIC}/stream", {}), sign(f"{PUBLIC}/voice", {})])
async def test_a_forged_handshake_is_refused(address, signature):
    with pytest.raises(InvalidStatus, match="403"):
        async with stream(address, signature=signature):
            pass


async def test_a_stream_needs_a_fresh_token_for_its_own_call(address):
    good = await parameters_for(address)
    token = good["voxtral_token"]
    forged = [start({"voxtral_token": text}) for text in ("", "é.1", "9" + token)]
    for opening in (start({}), start(good, "CA2"), start(good, "CA1\n"), start(good, rate=16_000), *forged):
        async with stream(address, opening) as socket:
            assert await close_code(socket) == 1008
    async with stream(address, start(good), message("dtmf", digit="1")) as socket:
        await socket.recv()
        async with stream(address, start(good)) as replayed:
            assert await close_code(replayed) == 1008


def test_a_token_works_in_any_process_until_it_expires(monkeypatch):
    token, later = signing.CallTokens(SECRET).issue("CA1"), time.time() + 61
    signing.CallTokens(SECRET).redeem(token, "CA1")
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(AuthenticationError, match="expired"):
        signing.CallTokens(SECRET).redeem(token, "CA1")


MALFORMED = {
    "binary": b"\xff" * 160,
    "not JSON": "{",
    "not an object": "[]",
    "deep": '{"event":"x","y":' + "[" * 30_000,
    "no media": '{"event":"media","streamSid":"MZ1"}',
    "not base64": message("media", payload="!!!"),
    "huge": message("media", payload=base64.b64encode(bytes(60_000)).decode()),
    "another stream": message("media", "MZ2", payload=""),
    "no such key": message("dtmf", digit="12"),
    "a start without a token": start({}),
}


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("kind", MALFORMED)
async def test_a_malformed_stream_is_closed(address, kind, started, caplog):
    opening = [start(await parameters_for(address))] if started else []
    async with stream(address, *opening, MALFORMED[kind]) as socket:
        assert await close_code(socket) == 1008
    assert "Closed a stream" in caplog.text and "Traceback" not in caplog.text


async def test_a_stream_that_stalls_is_closed(tone, monkeypatch, caplog):
    async with bot(tone, idle_seconds=0.05).listen() as address:
        async with stream(address, start(await parameters_for(address))) as socket:
            assert await close_code(socket) == 1008
        monkeypatch.setattr(app, "_WAIT_SECONDS", 0.2)
        async with stream(address) as socket:
            await close_code(socket)
    assert "sent no audio" in caplog.text and "did not start" in caplog.text


async def test_any_of_several_secrets_will_do_and_checking_can_be_turned_off(tone, caplog):
    async with bot(tone, auth_token=["new", SECRET + "\n"]).listen() as address:
        assert (await webhook(address)).status_code == 200
    async with bot(tone, auth_token=(), check_signatures=False).listen() as address:
        assert (await webhook(address, headers={})).status_code == 200
    assert "not checked" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        *({"auth_token": value} for value in ((), "", " ", None, ["a", ""])),
        *({"public_url": url} for url in ("http://a.example", "a.example", "https://a.example?b", "https://a:99999")),
        {"check_signatures": None},
        {"format": "pcm_8000"},
        {"fallback_number": "desk"},
        {"fallback_text": "\0"},
        {"spead": 1},
    ],
    ids=str,
)
async def test_bad_settings_are_refused_at_once(tone, settings):
    with pytest.raises(InvalidOptionError):
        bot(tone, **settings)


async def test_an_unknown_voice_stops_the_start(tone):
    with pytest.raises(UnknownVoiceError):
        async with bot(tone, voice="nobody").listen():
            pass
