"""A turn's segments in the engine: one after another if it is live, side by side if it is a file job."""

import hashlib
import secrets
import weakref
from collections import deque
from dataclasses import dataclass, field

from voxtral_rt.messages import FRAME_SECONDS, Allow, Speak, Trimmed
from voxtral_rt.model.prompt import Prompt
from voxtral_rt.model.voice import Voice
from voxtral_rt.options import LEAD_SECONDS, TurnOptions
from voxtral_rt.runtime.link import EngineLink, Frame, StreamOwner
from voxtral_rt.text import Segment

_LIVE_SEGMENTS = 2  # the engine starts the next segment without waiting for us
_MAX_PARALLEL = 64
_ALLOW_FRAMES = 3  # credit is sent in steps of at least this


@dataclass(slots=True)
class Piece:
    """A segment that the engine has been given."""

    index: int
    segment: Segment
    written_words: list[str]
    prompt_tokens: int
    waited: float  # how long the listener had been in silence when its text came
    frames: deque[Frame] = field(default_factory=deque)
    ended: bool = False


def segment_seed(seed: int, index: int) -> int:
    """Depends on nothing else, so a segment sounds the same whenever and beside whatever it is made."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:{index}".encode(), digest_size=8).digest(), "little")


class Streams:
    def __init__(self, link: EngineLink, owner: StreamOwner, options: TurnOptions) -> None:
        self._link, self._options = link, options
        self.voice: str | Voice = ""  # set once, before the first stream opens
        self._owner = weakref.ref(owner)  # without a cycle, a finished turn needs no garbage collection
        self._seed = secrets.randbits(64) if options.seed is None else options.seed
        self._frame_seconds = FRAME_SECONDS / options.speed
        self._allowed = int(LEAD_SECONDS / self._frame_seconds)
        self._live_stream: int | None = None
        self._parallel = max(1, min(link.info.max_file_streams if link.info else 1, _MAX_PARALLEL))
        self.making: dict[int, deque[Piece]] = {}  # by stream; the first of each is the one that gets frames
        self.pieces: deque[Piece] = deque()  # in order, until the renderer has used them up

    @property
    def has_room(self) -> bool:
        if self._options.live:
            return len(self.pieces) < _LIVE_SEGMENTS
        # Finished segments wait in memory for an earlier, longer one, or for a slow reader.
        return len(self.making) < self._parallel and len(self.pieces) < 2 * self._parallel

    def open_live(self) -> int:
        """A live turn keeps one stream from start to end, so it is never refused between segments."""
        if self._live_stream is None:
            self._live_stream = self._open(self._allowed)
        return self._live_stream

    def speak(self, piece: Piece, prompt: Prompt) -> None:
        stream = self.open_live() if self._options.live else self._open(prompt.max_frames + 1)
        seed = self._seed if self._options.raw else segment_seed(self._seed, piece.index)
        self._link.send(Speak(stream, prompt.tokens, prompt.max_frames, seed))
        self.making[stream].append(piece)
        self.pieces.append(piece)

    def allow(self, frames_used: int, seconds_more: float) -> None:
        """Trimming and pauses part frames from seconds, so credit is counted afresh from the frames used so far."""
        frames = frames_used + int(seconds_more / self._frame_seconds)
        if frames >= self._allowed + _ALLOW_FRAMES and self._live_stream is not None:
            self._allowed = frames
            self._link.send(Allow(self._live_stream, frames))

    def trimmed(self) -> None:
        """A frame gave no audio. The engine schedules live turns by what their listeners have in hand."""
        if self._live_stream is not None:
            self._link.send(Trimmed(self._live_stream))

    def end_segment(self, stream: int) -> None:
        self.making[stream].popleft().ended = True
        if not self._options.live:
            del self.making[stream]
            self._link.close(stream)

    def close(self) -> None:
        for stream in self.making:
            self._link.close(stream)
        self.making.clear()
        self.pieces.clear()
        self._live_stream = None

    def _open(self, allowed_frames: int) -> int:
        options = self._options
        owner = self._owner()
        assert owner
        stream = self._link.open(
            owner,
            self.voice,
            allowed_frames,
            cfg=options.cfg,
            noise_scale=options.noise_scale,
            live=options.live,
            frame_seconds=self._frame_seconds,
        )
        self.making[stream] = deque()
        return stream
