"""Overload, clients that misbehave, and an engine that dies: each fault is visible, and stays where it is."""

import asyncio
import gc
import json
import os
import signal

import httpx2
import pytest

from tests.server.client import ENDLESS, LONG, TEXT, audio, error_name, eventually, http, metrics, opened, post_speech
from tests.server.serving import serving
from voxtral_rt.server import service
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.session import SpeechStream

pytestmark = pytest.mark.anyio


async def start_request(server, body, version=b"1.1"):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    data = json.dumps(body).encode()
    head = b"POST /v1/audio/speech HTTP/%s\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (version, len(data))
    writer.write(head + data)
    return reader, writer


async def test_200_dropped_connections_leave_nothing_behind(paced):
    async def drop_socket():
        async with opened(server, paced=True) as socket:
            await socket.send("input_text.append", text=LONG)
            await socket.until("speech.audio.delta")
            socket.connection.transport.abort()

    async def drop_request():
        reader, writer = await start_request(server, {"input": LONG * 20, "stream": True})
        await reader.readuntil(b"speech.audio.delta")
        writer.transport.abort()

    async with serving(paced) as server, opened(server, format="mulaw_8000") as bystander:
        alone = await bystander.say(LONG[:290])
        tasks = len(asyncio.all_tasks())
        beside = asyncio.create_task(bystander.say(LONG[:290]))
        for _ in range(10):
            await asyncio.gather(*(drop() for drop in [drop_socket] * 15 + [drop_request] * 5))
        assert audio(await beside) == audio(alone)
        await eventually(server, connections=1, live_streams=0, slots_used=0, **{"turns_total:interrupted": 200})
        await asyncio.sleep(0.05)
        assert len(asyncio.all_tasks()) <= tasks


async def test_dropping_an_unstreamed_request_stops_its_turn(paced):
    async with serving(paced) as server:
        _, writer = await start_request(server, {"input": ENDLESS[:10_000]})
        await eventually(server, live_streams=1)
        writer.transport.abort()
        await eventually(server, live_streams=0, **{"turns_total:interrupted": 1})


async def test_clients_that_never_read_are_dropped_and_others_go_on(paced):
    async with serving(paced, send_seconds=1) as server, opened(server) as stalled:
        stalled.connection.transport.pause_reading()
        await stalled.send("input_text.flush", text=ENDLESS)
        _, writer = await start_request(server, {"input": ENDLESS, "stream": True})
        async with opened(server) as bystander:
            assert (await bystander.say(TEXT))[-1]["status"] == "completed"
        await eventually(server, connections=0, live_streams=0, **{"turns_total:interrupted": 2})
        assert (await metrics(server))["audio_seconds_total"] < 200  # of some 14,000
        writer.transport.abort()
        stalled.connection.transport.abort()


async def test_overload_is_refused_and_the_admitted_turn_goes_on(narrow):
    async with serving(narrow) as server, opened(server) as admitted, opened(server) as late:
        await admitted.send("turn.start", turn_id="a")
        await admitted.until("turn.started")
        refusal = (await late.say(TEXT))[-1]["error"]
        assert refusal.items() >= {"name": "overloaded", "code": 429, "retryable": True}.items()
        assert 500 <= refusal["retry_after_ms"] <= 1500
        for delivery in ({}, {"stream": True}):
            reply = await post_speech(server, input=TEXT, **delivery)
            assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        assert (await admitted.say(TEXT))[-1]["status"] == "completed"
        assert (await late.say(TEXT))[-1]["status"] == "completed"
        assert (await metrics(server))["refusals_total:overloaded"] == 3


async def test_refused_turns_are_freed_without_the_collector(narrow):
    def alive():
        return sum(type(each) is SpeechStream for each in gc.get_objects())

    async with serving(narrow) as server, opened(server) as admitted, opened(server) as late:
        await admitted.send("turn.start", turn_id="a")
        await admitted.until("turn.started")
        gc.collect()
        gc.disable()
        try:
            before = alive()
            for _ in range(30):
                assert error_name(await late.say(TEXT)) == "overloaded"
                assert (await post_speech(server, input=TEXT)).status_code == 429
            assert alive() - before <= 12  # the turns that the socket remembers
        finally:
            gc.enable()


async def test_connections_are_bounded(paced):
    async with serving(paced, max_connections=1) as server, opened(server), opened(server) as second:
        assert (second.greeting["error"]["name"], await second.rest()) == ("overloaded", ([], 1013))
        assert (await post_speech(server, input=TEXT)).status_code == 429


async def test_idle_turns_and_connections_end(paced):
    async with serving(paced, idle_seconds=0.5) as server, opened(server) as socket:
        await socket.send("turn.start", turn_id="no-text", session={"interruptible": False})
        await socket.send("turn.start", turn_id="not-played", session={"paced": True})
        await socket.send("input_text.flush", text=LONG)
        events, code = await socket.rest()
        await eventually(server, connections=0, live_streams=0)
    errors = [(event["turn_id"], event["error"]["name"]) for event in events if event["type"] == "error"]
    assert (errors, code) == ([(turn, "idle_timeout") for turn in ("no-text", "not-played", None)], 1008)


async def test_a_websocket_ping_counts_as_activity(paced):
    async with serving(paced, idle_seconds=1) as server, opened(server) as socket:
        for _ in range(30):
            await (await socket.connection.ping())
            await asyncio.sleep(0.05)
        assert await socket.settle() == []


async def test_requests_that_never_finish_are_closed(paced):
    async with serving(paced, send_seconds=0.5) as server:
        starts = [
            b"",
            b"GET /healthz HT",
            b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
        ]
        streams = [await asyncio.open_connection("127.0.0.1", server.port) for _ in starts]
        for (_, writer), start in zip(streams, starts, strict=True):
            writer.write(start)
        assert [(await reader.read())[:12] for reader, _ in streams] == [b"", b"", b"HTTP/1.1 408"]
        for _, writer in streams:
            writer.close()


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
async def test_a_dead_engine_fails_its_turns_visibly_and_comes_back(narrow, stream_format):
    body = {"input": ENDLESS, "stream_format": stream_format, "live": False}
    async with serving(narrow) as server, opened(server) as socket, http(server) as client:
        await socket.send("turn.start", turn_id="a")
        await socket.until("turn.started")
        async with client.stream("POST", "/v1/audio/speech", json=body) as reply:
            os.kill(narrow.engine_pid, signal.SIGKILL)
            assert error_name(await socket.turn()) == "engine_unavailable"
            received = bytearray()
            with pytest.raises(httpx2.RemoteProtocolError):
                async for part in reply.aiter_bytes():
                    received += part
        assert (b"event: speech.audio.error" in received) == (stream_format == "sse")
        await eventually(server, engine_up=1)
        assert (await socket.say(TEXT, turn_id="b"))[-1]["status"] == "completed"


async def test_over_http_1_0_a_failed_stream_does_not_end_like_a_whole_one(narrow):
    async with serving(narrow) as server:
        reader, writer = await start_request(server, {"input": LONG, "stream": True}, b"1.0")
        assert b"speech.audio.done" in await reader.read()
        writer.close()
        reader, writer = await start_request(server, {"input": ENDLESS, "stream_format": "audio"}, b"1.0")
        await reader.readuntil(b"RIFF")
        os.kill(narrow.engine_pid, signal.SIGKILL)
        with pytest.raises(ConnectionResetError):
            await reader.read()
        writer.close()
        await eventually(server, engine_up=1)


async def test_draining_refuses_new_work_and_lets_turns_finish(paced):
    async with serving(paced) as server, opened(server) as idle, opened(server) as busy, http(server) as client:
        await busy.send("input_text.append", turn_id="a", text="Thanks for")
        await busy.settle()
        draining = asyncio.create_task(server.app.drain())
        events, code = await idle.rest()
        assert (error_name(events), code) == ("shutting_down", 1012)
        assert [(await client.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert (await post_speech(server, input=TEXT)).status_code == 503
        assert error_name(await busy.say(TEXT, turn_id="b")) == "shutting_down"
        assert not draining.done()
        assert (await busy.say(" calling.", turn_id="a"))[-1]["status"] == "completed"
        await draining


async def test_a_stopping_server_closes_the_connection_that_it_refuses(paced):
    async with serving(paced) as server:
        await server.app.drain()
        reply = await post_speech(server, input=TEXT)
    assert (reply.status_code, reply.headers["connection"]) == (503, "close")


async def test_a_turn_that_outlasts_the_drain_fails_visibly(paced):
    async with serving(paced, drain_seconds=0) as server, opened(server, paced=True) as socket:
        await socket.send("input_text.flush", turn_id="a", text=LONG)
        await socket.until("speech.audio.delta")
        await server.app.drain()
        failure = (await socket.turn())[-1]
    assert (failure["turn_id"], failure["final"], failure["error"]["name"]) == ("a", True, "shutting_down")


async def test_requests_that_outlast_the_drain_fail_visibly(paced):
    async with serving(paced, drain_seconds=0) as server:
        whole = asyncio.create_task(post_speech(server, input=ENDLESS[:10_000], interruptible=False))
        reader, writer = await start_request(server, {"input": ENDLESS, "stream": True})
        events = asyncio.create_task(reader.read())
        await eventually(server, live_streams=2)
        await server.app.drain()
        reply, received = await whole, await events
        writer.close()
        await eventually(server, live_streams=0, **{"turns_total:failed": 2})
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "shutting_down")
    assert b'"code":"shutting_down"' in received and b"speech.audio.done" not in received


def test_gaps_are_counted_unless_the_client_caused_them(monkeypatch):
    clock = type("Clock", (), {"now": 100.0, "monotonic": lambda self: self.now})()
    monkeypatch.setattr(service, "time", clock)
    front = service.Service(None, ServerSettings())
    meter = service.TurnMeter(front, "id", "websocket", live=True)
    for wait, text_came in [(0.03, True), (0.08, False), (0.5, False), (5, True)]:
        if text_came:
            clock.now += wait - 0.03
            meter.waited_for_client()
        clock.now += 0.03 if text_came else wait
        meter.audio(0.08)
    totals = [front.metrics.total(name) for name in ("first_audio_seconds_sum", "gaps_total", "gap_seconds_total")]
    assert totals == pytest.approx([0.03, 1, 0.58 - 0.1 - 0.16])
