import asyncio
import contextlib
import re
import threading

import pytest
from aioice import ice, stun

from tests.server.client import ENDLESS, error_name, eventually, http
from tests.server.serving import serving
from tests.webrtc.client import PATH, called, post
from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.server.settings import ServerSettings

pytestmark = pytest.mark.anyio
KEY = {"Authorization": "Bearer secret"}


class Witness(asyncio.DatagramProtocol):
    """A STUN server on loopback, which counts what it gets."""

    count = 0

    def connection_made(self, transport):
        self.transport, self.port = transport, transport.get_extra_info("sockname")[1]

    def datagram_received(self, data, address):
        self.count += 1
        reply = stun.Message(stun.Method.BINDING, stun.Class.RESPONSE, stun.parse_message(data).transaction_id)
        reply.attributes["XOR-MAPPED-ADDRESS"] = ("127.0.0.2", address[1])
        self.transport.sendto(bytes(reply), address)


@pytest.fixture
async def witness():
    transport, witness = await asyncio.get_running_loop().create_datagram_endpoint(Witness, ("127.0.0.1", 0))
    with contextlib.closing(transport):
        yield witness


async def test_every_method_is_behind_the_key_and_a_token_will_do(paced, offer):
    async with serving(paced, api_key="secret", allow_origins=["https://app.test"]) as server, http(server) as client:
        assert (await post(server, offer)).status_code == 401
        assert (await client.get(PATH)).status_code == 401
        assert (await post(server, offer, KEY | {"Origin": "https://other.test"})).status_code == 403
        token = (await client.post("/v1/audio/tokens", headers=KEY)).json()["token"]
        headers = {"Authorization": f"Bearer {token}", "Origin": "https://app.test"}
        async with called(server, headers) as caller:
            assert caller.reply.headers["Content-Type"].startswith("application/sdp")
            assert {"Location", "Link"} <= set(caller.reply.headers["Access-Control-Expose-Headers"].split(", "))
            assert (await client.delete(caller.location)).status_code == 401
            assert (await client.delete(caller.location, headers=headers)).status_code == 200
            await caller.until("closed")
            assert (await client.delete(caller.location, headers=headers)).status_code == 404


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"(?s).+", "", "one audio section"),
        (r"(?s).+", "m=audio", "not an SDP offer"),
        (r"(?s)m=application.*", "", "data channel"),
        (r"(?s)(m=audio.*)(m=application.*)", r"\1\1\2", "no other"),
        ("a=recvonly", "a=sendonly", "recvonly"),
        ("opus/48000", "other/48000", "Opus"),
        (r"a=group:BUNDLE.*\n", "", "bundle"),
        (r"a=ice-pwd.*\n", "", "offer"),
        (r"a=fingerprint.*\n", "", "fingerprint"),
        (r"\Z", "a=x\r\n" * 7_000, "32,768 bytes"),
    ],
    ids=lambda value: value[:20],
)
async def test_an_unusable_offer_is_refused_with_its_cause(server, offer, pattern, replacement, cause):
    reply = await post(server, re.sub(pattern, replacement, offer))
    assert reply.status_code in (400, 413)
    assert cause in reply.json()["error"]["message"]
    await eventually(server, connections=0)


async def test_json_is_refused(server):
    reply = await post(server, "{}", {"Content-Type": "application/json"})
    assert (reply.status_code, "application/sdp" in reply.text) == (400, True)


async def test_a_lossy_channel_is_refused(server):
    async with called(server, maxRetransmits=0) as caller:
        assert "reliable" in caller.greeting["error"]["message"]


@pytest.mark.parametrize("limit", ["max_peers", "max_connections"])
async def test_a_full_server_refuses_until_a_peer_leaves(paced, offer, limit):
    async with serving(paced, **{limit: 1}) as server:
        async with called(server):
            reply = await post(server, offer)
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
        await eventually(server, connections=0)
        async with called(server) as caller:
            assert caller.greeting["type"] == "session.created"


async def test_every_refusal_is_counted_and_only_a_passing_one_asks_for_a_retry(paced, offer):
    async with serving(paced, max_peers=0) as server:
        reply = await post(server, offer)
        assert (reply.status_code, reply.json()["error"]["retryable"]) == (403, False)
    async with serving(paced) as server:
        await server.app.drain()
        assert (await post(server, offer)).status_code == 503
        await eventually(server, **{"refusals_total:shutting_down": 1})


async def test_a_peer_that_never_connects_is_dropped(paced, offer):
    async with serving(paced, send_seconds=1) as server:
        assert (await post(server, offer)).status_code == 201
        await eventually(server, connections=0)
        assert (await post(server, offer)).status_code == 201
        await server.app.drain()


async def test_a_peer_that_vanishes_frees_its_slot(narrow, monkeypatch):
    monkeypatch.setattr(ice, "CONSENT_INTERVAL", 0.05)
    monkeypatch.setattr(ice, "CONSENT_FAILURES", 3)
    async with serving(narrow) as server, called(server) as gone, called(server) as other:
        await gone.send("input_text.flush", text=ENDLESS[:30_000])
        await gone.until("turn.playing")
        assert error_name(await other.say("Hi.")) == "overloaded"
        for protocol in gone.audio.receiver.transport.transport._connection._protocols:
            protocol.transport.abort()  # no goodbye of any kind
        await eventually(server, connections=1, live_streams=0)
        assert (await other.say("Hi."))[-1]["status"] == "completed"


async def test_peers_leave_nothing_behind(paced):
    async with serving(paced) as server:
        await eventually(server, connections=0)
        tasks, threads = asyncio.all_tasks(), threading.active_count()
        for _ in range(4):
            async with called(server) as caller:
                await caller.send("input_text.flush", text=ENDLESS[:3_000])
                await caller.until("turn.playing")
        async with asyncio.timeout(30):
            while asyncio.all_tasks() - tasks or threading.active_count() > threads:
                await asyncio.sleep(0.05)
        await eventually(server, connections=0, live_streams=0)


async def test_by_default_an_offer_cannot_aim_packets_anywhere(server, witness):
    hosts = ["127.0.0.1", "0f1e2d3c.local"]
    planted = "".join(f"a=candidate:9 1 udp 2147483647 {host} {witness.port} typ host\r\n" for host in hosts)
    async with called(server, edit=lambda offer: offer.replace("a=candidate", planted + "a=candidate", 1)) as caller:
        assert "Link" not in caller.reply.headers
        assert witness.count == 0


async def test_a_configured_stun_server_is_asked_and_named(paced, witness):
    url = f"stun:127.0.0.1:{witness.port}"
    async with serving(paced, ice_servers=[url]) as server, called(server) as caller:
        assert caller.reply.headers["Link"] == f'<{url}>; rel="ice-server"'
        assert re.search(r"127\.0\.0\.2 \d+ typ srflx", caller.reply.text)


async def test_turn_credentials_reach_clients_but_no_log(paced):
    url = "turn:17%3Aann:p@ss%2F@127.0.0.1:9?transport=tcp"
    async with serving(paced, ice_servers=[url]) as server, http(server) as client:
        link = (await client.options(PATH)).headers["Link"]
    assert link == '<turn:127.0.0.1:9?transport=tcp>; rel="ice-server"; username="17:ann"; credential="p@ss/"'
    assert "p@ss" not in repr(ServerSettings(ice_servers=[url]))


@pytest.mark.parametrize(
    "url", ["hush", "turn:hush", "turn:a:hush%0A@b", "turns:a:hush@b?transport=udp", "stun:a:99999"]
)
def test_a_bad_ice_server_is_refused_without_quoting_it(url):
    with pytest.raises(InvalidOptionError) as refusal:
        ServerSettings(ice_servers=[url])
    assert "hush" not in str(refusal.value)
