"""Keys, tokens, origins and the guard of a server that has no key."""

import time

import httpx2
import pytest
from websockets.exceptions import InvalidStatus

from tests.server.client import TEXT, http, opened
from tests.server.serving import serving
from voxtral_rt import InvalidOptionError
from voxtral_rt.server import create_app
from voxtral_rt.server.access import Credentials

pytestmark = pytest.mark.anyio
KEY, PAGE = "sesame", "https://app.example.com"
VOICES = "/v1/audio/voices"


def bearer(credential):
    return {"Authorization": f"Bearer {credential}"}


@pytest.fixture(scope="module")
async def keyed(paced):
    async with serving(paced, api_key=f"{KEY}\n", allow_origins=[f"{PAGE}/"]) as server:
        yield server


async def status(server, path=VOICES, headers=None):
    async with http(server) as client:
        return (await client.get(path, headers=headers)).status_code


async def handshake_status(server, **options):
    with pytest.raises(InvalidStatus) as refusal:
        async with opened(server, options):
            pass
    return refusal.value.response.status_code


async def test_only_the_probes_are_open(keyed):
    for path in (VOICES, "/metrics", "/v1/models", "/anything", f"{VOICES}?api_key={KEY}"):
        assert await status(keyed, path) == 401
    for wrong in (bearer("sesam"), {"Authorization": KEY}, {"Authorization": b"Bearer \xff"}):
        assert await status(keyed, headers=wrong) == 401
    assert await handshake_status(keyed) == 401
    assert await status(keyed, headers=bearer(KEY) | {"X-Forwarded-For": "192.0.2.1"}) == 200
    assert [await status(keyed, path) for path in ("/healthz", "/readyz")] == [200, 200]


async def test_a_token_speaks_but_cannot_make_tokens(keyed):
    async with http(keyed) as client:
        issued = (await client.post("/v1/audio/tokens", headers=bearer(KEY), json={"expires_in": 600})).json()
        token = issued["token"]
        assert (await client.post("/v1/audio/tokens", headers=bearer(token))).status_code == 401
        assert (
            await client.post("/v1/audio/tokens", headers=bearer(KEY), json={"expires_in": 9999})
        ).status_code == 400
    assert issued["expires_at"] == pytest.approx(time.time() + 600, abs=60)
    assert [await status(keyed, path, bearer(token)) for path in (VOICES, "/metrics")] == [200, 401]
    async with opened(keyed, {"subprotocols": ["voxtral-rt", f"voxtral-rt.token.{token}"], "origin": PAGE}) as socket:
        assert socket.connection.subprotocol == "voxtral-rt"
        assert (await socket.say(TEXT))[-1]["status"] == "completed"


async def test_expired_altered_and_foreign_tokens_are_refused(keyed):
    ours, later = Credentials(KEY), int(time.time()) + 600
    expired = ours.token(int(time.time()) - 1)
    assert await status(keyed, headers=bearer(ours.token(later))) == 200  # as from another replica
    for token in (expired, f"{later}.{expired.partition('.')[2]}", Credentials("other").token(later), KEY):
        assert await handshake_status(keyed, subprotocols=["voxtral-rt", f"voxtral-rt.token.{token}"]) == 401


async def test_pages_are_served_from_its_own_origin_and_the_allowed_ones(server, keyed):
    assert await status(server, headers={"Origin": server.url}) == 200
    for origin in (PAGE, "null", "http://127.0.0.1:1"):
        assert await status(server, headers={"Origin": origin}) == 403
        assert await handshake_status(server, origin=origin) == 403
    assert await status(keyed, headers=bearer(KEY) | {"Origin": "https://other.example.com"}) == 403
    asking = {
        "Origin": PAGE,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    async with http(keyed) as client:
        preflight = await client.options("/v1/audio/speech", headers=asking)
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (200, PAGE)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Host", "localhost:8000", 200),
        ("Host", "[::1]:8000", 200),
        ("Host", "tunnel.example.com", 403),
        ("Host", "127.0.0.1.example.com", 403),
        ("X-Forwarded-For", "127.0.0.1", 403),
        ("Forwarded", "for=192.0.2.1", 403),
        ("X-Real-IP", "192.0.2.1", 403),
        ("CF-Connecting-IP", "192.0.2.1", 403),
    ],
)
async def test_without_a_key_only_direct_local_requests_are_served(server, name, value, expected):
    assert await status(server, headers={name: value}) == expected
    if name != "Host":
        assert await handshake_status(server, additional_headers={name: value}) == 403


@pytest.mark.parametrize(
    ("peer", "settings", "expected"),
    [("192.0.2.1", {}, 403), ("::ffff:127.0.0.1", {}, 200), ("192.0.2.1", {"allow_unauthenticated": True}, 200)],
)
async def test_without_a_key_the_peer_must_be_local(paced, peer, settings, expected):
    transport = httpx2.ASGITransport(create_app(paced, **settings), client=(peer, 4000))  # no socket is opened
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
        assert (await client.get(VOICES)).status_code == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": ""},
        {"allow_origins": PAGE},
        {"allow_origins": ["app.example.com"]},
        {"allow_unauthenticated": "false"},
        {"idle_seconds": float("nan")},
    ],
)
async def test_bad_settings_are_refused(paced, settings):
    with pytest.raises(InvalidOptionError):
        create_app(paced, **settings)
