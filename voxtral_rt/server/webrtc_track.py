"""The audio track of a WebRTC peer: the session's Opus packets as they are, one on each 20 ms deadline."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from fractions import Fraction

import av
import msgspec
from aiortc import MediaStreamTrack

PACKET_MS = 20
_PACKET_SECONDS = PACKET_MS / 1000
_TIME_BASE = Fraction(1, 48_000)  # RTP's clock for Opus, whatever rate was encoded
_PACKET_TICKS = 960
_SILENCE = b"\xf8\xff\xfe"  # one silent CELT frame. It keeps the receiver's jitter buffer settled between turns
_START_PACKETS = 4  # queued or waited for. One frame of the model, so an engine that just keeps up leaves no gap
_FULL_PACKETS, _REFILL_PACKETS = 10, 6
_MAX_BURST_PACKETS = 10  # after a longer stall the receiver has moved on, and a burst would only add delay


class TurnPlaying(msgspec.Struct, frozen=True, tag="turn.playing"):
    turn_id: str
    played_ms: int


class TurnWaiting(msgspec.Struct, frozen=True, tag="turn.waiting"):
    turn_id: str
    played_ms: int


class SpeechTrack(MediaStreamTrack):
    """Holds a little of one turn at a time. aiortc sends as fast as `recv` returns, so that is what paces."""

    kind = "audio"
    format = "opus_24000"

    def __init__(self, announce: Callable[[TurnPlaying | TurnWaiting], None]) -> None:
        super().__init__()
        self._announce = announce
        self._queue: deque[bytes] = deque()
        self._turn_id = ""
        self._sent = 0  # packets of this turn
        self._waited = 0  # deadlines for which its audio has been held back
        self._playing = False
        self._writer: tuple[int, asyncio.Event] | None = None  # to be woken when the queue is down to so many
        self._origin: float | None = None
        self._number = 0  # of the next packet, counted from `_origin`

    async def write(self, turn_id: str, packet: bytes) -> None:
        """The turn before must have been drained or cleared."""
        if turn_id != self._turn_id:
            self._turn_id, self._sent, self._waited, self._playing = turn_id, 0, 0, False
        self._queue.append(packet)
        if len(self._queue) >= _FULL_PACKETS:
            await self._until(_REFILL_PACKETS)

    async def drain(self) -> None:
        """Returns as the last packet leaves, which gives the next turn 20 ms to follow on."""
        await self._until(0)

    def clear(self, turn_id: str) -> None:
        """The turn has ended: send no more of it, and say no more about it."""
        if turn_id == self._turn_id:
            self._queue.clear()
            self._turn_id, self._playing = "", False
            self._wake_writer()

    def unsent_seconds(self, turn_id: str) -> float:
        return len(self._queue) * _PACKET_SECONDS if turn_id == self._turn_id else 0.0

    async def recv(self) -> av.Packet:  # type: ignore[type-arg]
        now = time.monotonic()
        if self._origin is None:
            self._origin = now - now % _PACKET_SECONDS  # all tracks share their deadlines, and so the loop's wake-ups
        due = int((now - self._origin) / _PACKET_SECONDS)
        if due - self._number > _MAX_BURST_PACKETS:
            self._number = due
            self._stall()
        await asyncio.sleep(self._origin + self._number * _PACKET_SECONDS - now)  # if late, it still lets others run
        packet = av.Packet(self._next_payload())
        packet.pts, packet.time_base = self._number * _PACKET_TICKS, _TIME_BASE
        self._number += 1
        return packet

    def _next_payload(self) -> bytes:
        if not self._queue:
            self._stall()
            return _SILENCE
        if not self._playing:
            if len(self._queue) + self._waited < _START_PACKETS:
                self._waited += 1
                return _SILENCE
            self._playing, self._waited = True, 0
            self._announce(TurnPlaying(self._turn_id, self._sent * PACKET_MS))
        self._sent += 1
        payload = self._queue.popleft()
        self._wake_writer()
        return payload

    def _stall(self) -> None:
        if self._playing:
            self._playing = False
            self._announce(TurnWaiting(self._turn_id, self._sent * PACKET_MS))

    async def _until(self, packets: int) -> None:
        if len(self._queue) > packets:
            self._writer = (packets, woken := asyncio.Event())
            await woken.wait()

    def _wake_writer(self) -> None:
        if self._writer and len(self._queue) <= self._writer[0]:
            self._writer[1].set()
            self._writer = None
