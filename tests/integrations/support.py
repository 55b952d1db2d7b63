"""What both frameworks' tests share."""

import asyncio
import re
import time

from voxtral_rt import VoxtralSession

LONG = "We can see it now, and it is on the way to you. It will be at your door by the end of the day. " * 4
WRITTEN = [
    "**Sure!** It's $4.75 🎉",
    "## Steps\n- Open `notes.txt`\n- Ask Dr. Lane (at 5 p.m.)",
    '"Tea & cake" - see https://example.com/a_b... OK?',
    "See [the docs](https://example.com/a) now ! 🎉 Then call ?",
]


def tokens(text):
    """As an LLM cuts it: spaces lead, and long words are split."""
    return re.findall(r"\s*\w{1,3}|\s*\S|\s+", text)


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


async def rendered(runtime, text, **options):
    """The audio and the finished turn, straight from a session."""
    async with VoxtralSession(runtime, **options) as session:
        speech = session.say(text)
        return b"".join([chunk.data async for chunk in speech]), speech


async def assert_heard(runtime, history, text, seconds):
    """Frameworks keep their own time, so a few words either way are allowed."""
    _, speech = await rendered(runtime, text)
    assert history and text.startswith(history)
    assert len(speech.text_heard_at(max(0, seconds - 0.7))) <= len(history) <= len(speech.text_heard_at(seconds + 1))


class Loudspeaker:
    """Plays what it is given in real time, on absolute deadlines."""

    def __init__(self, sample_rate=24_000):
        self._bytes_per_second = 2 * sample_rate
        self.audio = b""
        self._silent_at = 0.0

    @property
    def queued_seconds(self):
        return max(0.0, self._silent_at - time.monotonic())

    @property
    def seconds(self):
        return len(self.audio) / self._bytes_per_second - self.queued_seconds

    def write(self, audio):
        self.audio += audio
        self._silent_at = max(self._silent_at, time.monotonic()) + len(audio) / self._bytes_per_second

    def clear(self):
        self.audio, self._silent_at = self.audio[: int(self.seconds * self._bytes_per_second) // 2 * 2], 0.0
