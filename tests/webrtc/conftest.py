import pytest
from aioice import ice
from aiortc import RTCIceGatherer

from tests.server.conftest import narrow, paced, server  # noqa: F401
from tests.webrtc.client import Caller


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Both ends gather 127.0.0.1 alone. Asking for aiortc's public STUN server, or for multicast, fails the test."""
    asked = []

    def refuse(*_):
        asked.append(True)
        raise RuntimeError("That would have left loopback.")

    monkeypatch.setattr(ice, "get_host_addresses", lambda **_: ["127.0.0.1"])
    monkeypatch.setattr(ice, "get_or_create_mdns_protocol", refuse)
    monkeypatch.setattr(RTCIceGatherer, "getDefaultIceServers", refuse)
    yield
    assert not asked


@pytest.fixture
async def offer(loopback_only):
    caller = Caller()
    yield await caller.offer()
    await caller.peer.close()
