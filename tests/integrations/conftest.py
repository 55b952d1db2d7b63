"""The stand-in engine makes a tone of one frame for each character, and the same audio each time."""

import asyncio
import socket

import pytest

from tests.server.conftest import narrow, paced, server  # noqa: F401
from voxtral_rt import VoxtralRuntime


@pytest.fixture(scope="module")
async def remote(server):  # noqa: F811
    async with VoxtralRuntime.connect(server.url) as runtime:
        yield runtime


@pytest.fixture(params=["local", pytest.param("remote", marks=pytest.mark.slow)])
def runtime(request, paced, remote):  # noqa: F811
    return paced if request.param == "local" else remote


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A framework that looks up or dials anything else is stopped, and fails the test."""
    refused, connect, getaddrinfo = [], socket.socket.connect, socket.getaddrinfo

    def check(host):
        if host not in ("127.0.0.1", "::1", "localhost", None):
            refused.append(host)
            raise OSError(f"{host} is not loopback")

    def checked_connect(self, address):
        if self.family != socket.AF_UNIX:
            check(address[0])
        return connect(self, address)

    def checked_getaddrinfo(host, *arguments, **keywords):
        check(host)
        return getaddrinfo(host, *arguments, **keywords)

    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    monkeypatch.setattr(socket, "getaddrinfo", checked_getaddrinfo)
    yield
    assert not refused


@pytest.fixture
async def no_leaks(paced):  # noqa: F811
    """The test leaves no task of a framework or of an adapter, and no stream in the engine."""
    yield
    async with asyncio.timeout(10):
        while (await paced.stats()).live_streams or adapter_tasks():
            await asyncio.sleep(0.01)


def adapter_tasks():
    files = {
        task: task.get_coro().cr_code.co_filename for task in asyncio.all_tasks() if hasattr(task.get_coro(), "cr_code")
    }
    places = ("/pipecat/", "/livekit/", "/voxtral_rt/integrations/", "/voxtral_rt/session/")
    return [task for task, file in files.items() if any(place in file for place in places)]
