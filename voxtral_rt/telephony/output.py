"""A session's output whose player is Twilio's queue."""

import asyncio
from collections import deque

import msgspec

from voxtral_rt.session import AudioChunk
from voxtral_rt.telephony.line import RATE

_MARK_SAMPLES = RATE // 5
_UNCONFIRMED_SAMPLES = RATE // 100  # more than the session's rounding, so a turn ends only when its last mark is back


class TwilioOutput:
    """Turns chunks into messages in `outbox`. The session's lead bounds it.

    Twilio has no playback position. It returns a mark when all before it has played, so the position is the last mark
    returned plus the time since, and stays short of the next. All positions are in samples.
    """

    def __init__(self, stream_sid: str) -> None:
        self._stream_sid = stream_sid
        self._time = asyncio.get_running_loop().time
        self.outbox: deque[str] = deque()
        self.has_mail = asyncio.Event()
        self._written = self._marked = self._confirmed = self._played = 0
        self._confirmed_at = 0.0
        self._marks: dict[str, int] = {}  # those not yet back, in order
        self._clears = 0

    def write(self, chunk: AudioChunk) -> None:
        if not self._marks:
            self._confirmed_at = self._time()  # Twilio's queue is empty, so this plays at once
        self._post("media", media={"payload": chunk.data})
        self._written += chunk.samples
        self._mark()

    def clear(self) -> None:
        self._written = self._marked = self._confirmed = self._position()
        self._marks.clear()  # Twilio returns these now, as if they had played
        self._clears += 1
        self.outbox.clear()
        self._post("clear")

    @property
    def played_seconds(self) -> float:
        return self._position() / RATE

    @property
    def waited_seconds(self) -> float:
        """How long the next mark has been awaited."""
        return self._time() - self._confirmed_at if self._marks else 0.0

    def on_mark(self, name: str) -> None:
        if name in self._marks:
            self._confirmed, self._confirmed_at = self._marks[name], self._time()
            self._marks = {later: at for later, at in self._marks.items() if at > self._confirmed}
            self._mark()

    def _position(self) -> int:
        position = self._confirmed
        if self._marks:
            by_clock = position + int((self._time() - self._confirmed_at) * RATE)
            position = max(position, min(by_clock, next(iter(self._marks.values())) - _UNCONFIRMED_SAMPLES))
        self._played = max(self._played, position)
        return self._played

    def _mark(self) -> None:
        """Any chunk may be the last. Its mark can wait, though, while two earlier ones are still out."""
        unmarked = self._written - self._marked
        if unmarked >= _MARK_SAMPLES or (unmarked and len(self._marks) < 2):
            name = f"{self._clears}:{self._written}"
            self._marks[name] = self._marked = self._written
            self._post("mark", mark={"name": name})

    def _post(self, event: str, **fields: object) -> None:
        self.outbox.append(msgspec.json.encode({"event": event, "streamSid": self._stream_sid, **fields}).decode())
        self.has_mail.set()
