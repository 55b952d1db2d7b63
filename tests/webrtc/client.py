"""A WebRTC client on aiortc, written from the documentation. It notes each RTP packet as it arrives."""

import asyncio
import contextlib
import json
import time
from urllib.parse import urljoin

import numpy as np
import opuslib
from aiortc import RTCBundlePolicy, RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from tests.server.client import Socket, http

PATH = "/v1/audio/speech/webrtc"
SDP = {"Content-Type": "application/sdp"}
SILENCE = b"\xf8\xff\xfe"


class Caller(Socket):
    def __init__(self, microphone=None, **channel_options):
        self.peer = RTCPeerConnection(RTCConfiguration([], bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
        self.audio = self.peer.addTransceiver(microphone or "audio", "sendrecv" if microphone else "recvonly")
        self.audio.receiver._handle_rtp_packet = self._on_packet  # in place of aiortc's jitter buffer and decoder
        self.channel = self.peer.createDataChannel("events", **channel_options)
        self.packets, self.arrivals, self._events = [], [], asyncio.Queue()
        self.channel.on("message", lambda message: self._events.put_nowait(json.loads(message)))
        self.channel.on("close", lambda: self._events.put_nowait({"type": "closed"}))

    async def offer(self):
        await self.peer.setLocalDescription()
        return self.peer.localDescription.sdp

    async def connect(self, server, headers=None, edit=lambda offer: offer):
        self.reply = await post(server, edit(await self.offer()), headers)
        assert self.reply.status_code == 201, self.reply.text
        self.location = urljoin(server.url + PATH, self.reply.headers["Location"])
        await self.peer.setRemoteDescription(RTCSessionDescription(self.reply.text, "answer"))
        self.greeting = await self.receive()

    async def send(self, type, **fields):
        self.channel.send(json.dumps({"type": type, **fields}, ensure_ascii=False))

    async def receive(self):
        async with asyncio.timeout(60):
            return await self._events.get()

    async def more_packets(self, count):
        wanted = len(self.packets) + count
        async with asyncio.timeout(60):
            while len(self.packets) < wanted:
                await asyncio.sleep(0.01)

    @property
    def speech(self):
        return [packet.payload for packet in self.packets if packet.payload != SILENCE]

    async def _on_packet(self, packet, arrival_time_ms):
        self.packets.append(packet)
        self.arrivals.append(time.monotonic())


@contextlib.asynccontextmanager
async def called(server, headers=None, edit=lambda offer: offer, **options):
    caller = Caller(**options)
    try:
        await caller.connect(server, headers, edit)
        yield caller
    finally:
        await caller.peer.close()


async def post(server, offer, headers=None):
    async with http(server) as client:
        return await client.post(PATH, content=offer, headers=SDP | (headers or {}))


def decode(packets):
    decoder = opuslib.Decoder(24_000, 1)
    return np.frombuffer(b"".join(decoder.decode_float(packet, 480) for packet in packets), np.float32)
