"""Plain clients, written from the documentation and sharing no code with the server."""

import asyncio
import base64
import contextlib
import functools
import io
import json
import ssl

import av
import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

TEXT = "Thanks for calling."
LONG = "Thanks for calling us today. " * 20
ENDLESS = "Thanks for calling us today. " * 3000
_tls = functools.cache(ssl.create_default_context)  # slow to make, and httpx would make one for each client


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, type, **fields):
        await self.connection.send(json.dumps({"type": type, **fields}))

    async def receive(self):
        message = await asyncio.wait_for(self.connection.recv(), 60)
        if isinstance(message, str):
            event = json.loads(message)
            return event | ({"data": base64.b64decode(event["audio_data"])} if "audio_data" in event else {})
        offset, samples = (int.from_bytes(message[at : at + 4], "little") for at in (0, 4))
        turn_id, data = message[9 : 9 + message[8]].decode(), message[9 + message[8] :]
        return {"type": "binary", "turn_id": turn_id, "offset": offset, "samples": samples, "data": data}

    async def until(self, *types):
        events = [await self.receive()]
        while events[-1]["type"] not in types:
            events.append(await self.receive())
        return events

    async def turn(self):
        return await self.until("speech.audio.done", "turn.cancelled", "error")

    async def say(self, text, **fields):
        await self.send("input_text.flush", text=text, **fields)
        return await self.turn()

    async def update(self, **settings):
        await self.send("session.update", session=settings)
        return (await self.until("session.updated"))[-1]["session"]

    async def settle(self):
        """What the server sends before it has handled all our messages."""
        await self.send("ping")
        return (await self.until("pong"))[:-1]

    async def rest(self):
        """The remaining events, and the close code."""
        events = []
        with pytest.raises(ConnectionClosed) as closed:
            while True:
                events.append(await self.receive())
        return events, closed.value.rcvd and closed.value.rcvd.code


@contextlib.asynccontextmanager
async def opened(server, options=None, **settings):
    async with connect(server.ws_url, **{"proxy": None, "close_timeout": 0.1} | (options or {})) as connection:
        socket = Socket(connection)
        socket.greeting = await socket.receive()
        if settings:
            await socket.update(**settings)
        yield socket


def http(server, **options):
    return httpx2.AsyncClient(base_url=server.url, trust_env=False, timeout=60, verify=_tls(), **options)


async def post_speech(server, headers=None, **body):
    async with http(server) as client:
        return await client.post("/v1/audio/speech", json=body, headers=headers)


def audio(events):
    return b"".join(event.get("data", b"") for event in events)


def error_name(events):
    return events[-1]["error"]["name"]


def decoded_seconds(data):
    with av.open(io.BytesIO(data)) as container:
        return sum(frame.samples / frame.sample_rate for frame in container.decode(audio=0))


async def metrics(server):
    async with http(server) as client:
        families = text_string_to_metric_families((await client.get("/metrics")).text)
    samples = (sample for family in families for sample in family.samples)
    return {":".join([each.name.removeprefix("voxtral_rt_"), *each.labels.values()]): each.value for each in samples}


async def eventually(server, **expected):
    async with asyncio.timeout(60):
        while not expected.items() <= (await metrics(server)).items():
            await asyncio.sleep(0.02)
