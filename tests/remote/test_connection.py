"""What only a connected runtime can meet: refusals, lost sockets and a server that restarts."""

import asyncio
import socket
import sys

import anyio
import pytest
from websockets.asyncio.server import serve

from tests.server.client import ENDLESS, LONG, TEXT, eventually, metrics
from tests.server.serving import serving
from tests.session.virtual import read
from voxtral_rt import (
    EngineError,
    InvalidOptionError,
    InvalidTextError,
    OverloadedError,
    TextTooLongError,
    VoxtralRuntime,
    VoxtralSession,
)
from voxtral_rt.errors import AuthenticationError

pytestmark = pytest.mark.anyio


async def test_it_speaks_without_the_model_stack(server):
    code = f"""
import asyncio, sys
from voxtral_rt import VoxtralRuntime, VoxtralSession
async def main():
    async with VoxtralRuntime.connect("{server.url}") as runtime, VoxtralSession(runtime) as session:
        assert [chunk async for chunk in session.say("Hello.")]
asyncio.run(main())
print(sorted(sys.modules.keys() & {{"torch", "av", "mistral_common", "starlette"}}))
"""
    result = await anyio.run_process([sys.executable, "-X", "dev", "-c", code])
    assert result.stdout == b"[]\n" and b"Warning" not in result.stderr


async def test_it_reconnects_between_turns(paced):
    async with serving(paced) as first:
        runtime = VoxtralRuntime.connect(first.url)
        await runtime.start()
        session = VoxtralSession(runtime, live=False)
        before = await read(session.say(TEXT))
    with pytest.raises(EngineError):
        await read(session.say(TEXT))
    async with serving(paced, port=first.port):
        assert len(await read(session.say(TEXT))) == len(before)
        await runtime.aclose()
    with pytest.raises(EngineError, match="closed"):
        await read(session.say(TEXT))


async def test_a_socket_that_died_unnoticed_is_replaced_but_a_begun_turn_is_not_repeated(server):
    writers = []

    async def relay(reader, writer):
        async def pump(source, sink):
            while data := await source.read(2**16):
                sink.write(data)
            sink.close()

        back, forth = await asyncio.open_connection("127.0.0.1", server.port)
        writers.extend([writer, forth])
        await asyncio.gather(pump(reader, forth), pump(back, writer), return_exceptions=True)

    def cut():
        for writer in writers:
            writer.transport.abort()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        url = f"ws://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with VoxtralRuntime.connect(url) as runtime, VoxtralSession(runtime, live=False) as session:
            cut()
            assert await read(session.say(TEXT))
            speech = session.say(ENDLESS)
            with pytest.raises(EngineError, match="lost"):
                async for _ in speech:
                    cut()
            assert await read(session.say(TEXT))
        cut()


async def test_turns_share_a_socket_and_a_slow_reader_holds_back_its_turn(paced):
    async with (
        serving(paced) as server,
        VoxtralRuntime.connect(server.ws_url) as runtime,
        VoxtralSession(runtime) as session,
    ):
        for _ in range(3):
            async for _chunk in session.say(LONG):
                await asyncio.sleep(0.1)
                session.interrupt()
        await eventually(server, connections=1, live_streams=0)
        assert (await metrics(server))["audio_seconds_total"] < 3 * 2.5


async def test_the_servers_errors_keep_their_kind(narrow):
    async with serving(narrow, max_text_chars=100) as server, VoxtralRuntime.connect(server.url) as runtime:
        async with VoxtralSession(runtime) as first, VoxtralSession(runtime) as second:
            await first.say_stream().admitted()
            with pytest.raises(OverloadedError):
                await read(second.say(TEXT))
        async with VoxtralSession(runtime, live=False) as session:
            with pytest.raises(TextTooLongError, match="100"):
                await read(session.say(LONG))
            with pytest.raises(InvalidTextError, match="surrogate"):
                await read(session.say("Half \ud83c a pair."))
            assert await read(session.say(TEXT))


async def test_failures_to_connect_name_the_cause(paced):
    async with serving(paced, api_key="sesame") as server:
        with pytest.raises(AuthenticationError):
            await VoxtralRuntime.connect(server.url, api_key="wrong").start()
        with pytest.raises(EngineError, match="HTTP 40"):
            await VoxtralRuntime.connect(f"{server.url}/elsewhere", api_key="sesame").start()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(EngineError, match=f"127.0.0.1:{unused.getsockname()[1]}"):
            await VoxtralRuntime.connect(f"ws://127.0.0.1:{unused.getsockname()[1]}").start()


async def test_a_redirect_is_reported_and_not_followed(server):
    def redirect(connection, request):
        response = connection.respond(302, "")
        response.headers["Location"] = server.ws_url
        return response

    async with serve(None, "127.0.0.1", 0, process_request=redirect) as proxy:
        with pytest.raises(EngineError, match="HTTP 302"):
            await VoxtralRuntime.connect(f"ws://127.0.0.1:{proxy.sockets[0].getsockname()[1]}").start()


@pytest.mark.parametrize("url", ["localhost:8000", "ws://", "ws://localhost:port", "ws://localhost/?key=hush", None])
def test_bad_addresses_are_refused_without_being_quoted(url):
    with pytest.raises(InvalidOptionError, match="url") as refusal:
        VoxtralRuntime.connect(url)
    assert "hush" not in str(refusal.value)
