"""Bots, sounds, and a Twilio that can misbehave."""

import asyncio
import contextlib
import functools
import json
import shutil
import subprocess
from xml.etree import ElementTree

import av
import numpy as np
import pytest
import requests
from twilio.request_validator import RequestValidator
from websockets.asyncio.client import connect

from voxtral_rt.telephony import TwilioApp, line

PUBLIC, STREAM_URL, SECRET = "https://bot.example.com/twilio", "wss://bot.example.com/twilio/stream", "test-token"
FALLBACK = [("Say", "Sorry, we cannot continue this call."), ("Hangup", "")]
HUNG_UP = [("Hangup", "")]
LONG = "This sentence goes on for quite some time. And another one follows it, which is long too."
sign = RequestValidator(SECRET).compute_signature


async def wait(call):
    await call.wait_ended()


def bot(runtime, handle=wait, **settings):
    return TwilioApp(runtime, handle, **{"public_url": PUBLIC, "auth_token": SECRET} | settings)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def http(method, url, **request):
    with requests.Session() as client:
        client.trust_env = False
        return await asyncio.to_thread(client.request, method, url, allow_redirects=False, **request)


async def webhook(address, form=None, query="", headers=None):
    """Signed by Twilio's own package."""
    form = {"CallSid": "CA1"} if form is None else form
    headers = {"X-Twilio-Signature": sign(f"{PUBLIC}/voice{query}", form)} if headers is None else headers
    return await http("POST", f"{address}/twilio/voice{query}", data=form, headers=headers)


async def parameters_for(address, **request):
    reply = await webhook(address, **request)
    return {each.get("name"): each.get("value") for each in ElementTree.fromstring(reply.content).iter("Parameter")}


def start(parameters, call_sid="CA1", rate=8000):
    media_format = {"encoding": "audio/x-mulaw", "sampleRate": rate, "channels": 1}
    content = {"streamSid": "MZ1", "callSid": call_sid, "mediaFormat": media_format, "customParameters": parameters}
    return message("start", **content)


def message(event, stream_sid="MZ1", **content):
    return json.dumps({"event": event, "streamSid": stream_sid, event: content})


@contextlib.asynccontextmanager
async def stream(address, *messages, signature=None):
    headers = {"x-twilio-signature": sign(STREAM_URL, {}) if signature is None else signature}
    async with connect(f"ws{address[4:]}/twilio/stream", additional_headers=headers, proxy=None) as socket:
        for each in messages:
            await socket.send(each)
        yield socket


async def close_code(socket):
    async with asyncio.timeout(60):
        with contextlib.suppress(Exception):
            async for _ in socket:
                pass
    return socket.close_code


def quiet(seconds, rate=8000):
    return bytes(2 * round(seconds * rate))


@functools.cache
def spoken(text, rate=8000, voice="en-us"):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    command = ["espeak-ng", "-v", voice, "--stdout", text]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as espeak, av.open(espeak.stdout, "r") as container:
        return line.resample(container.decode(audio=0), "s16", rate)


def cough(seed, seconds=0.35, rate=8000):
    """A loud burst of noise that dies away through three formants. With an odd seed it ends in a grunt."""
    length = round(seconds * rate)
    source, progress = np.random.default_rng(seed).normal(size=length), np.linspace(0, 1, length)
    source += seed % 2 * 6 * (np.arange(length) % (rate // 230) == 0) * (progress > 0.7)
    hertz = np.fft.rfftfreq(length, 1 / rate)
    formants = sum(1 / (1 + ((hertz - centre) / 150) ** 2) for centre in (500, 1500, 2500))
    sound = np.fft.irfft(np.fft.rfft(source) * formants, length) * np.exp(-2.5 * progress)
    return (23_000 * sound / np.abs(sound).max()).astype(np.int16).tobytes()
