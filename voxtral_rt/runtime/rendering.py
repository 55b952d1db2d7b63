"""The seam between rendering a turn, here or on a server, and playing it."""

from typing import Protocol

import msgspec

from voxtral_rt.errors import VoxtralError


class WordTiming(msgspec.Struct, frozen=True, gc=False):
    """A word as the caller wrote it: `text` is `original[start:end]`. Seconds count from the turn's first sample."""

    text: str
    start: int
    end: int
    start_seconds: float
    end_seconds: float
    estimated: bool = True


class SegmentTiming(msgspec.Struct, frozen=True):
    """What the model says in one piece. `start_seconds` is exact; `end_seconds` is exact once `final`."""

    index: int
    spoken: str
    start: int
    end: int
    start_seconds: float
    end_seconds: float
    final: bool
    words: tuple[WordTiming, ...]
    prompt_tokens: int = 0


class Rendering(Protocol):
    """One turn being made. No method raises, and all are harmless once the turn is over."""

    def write(self, text: str) -> None: ...

    def flush(self) -> None:
        """Speak all the text so far, and stay open."""

    def end(self) -> None:
        """No more text follows."""

    def advance(self, seconds: float) -> None:
        """The listener has consumed this much of the turn. Audio is made up to `LEAD_SECONDS` beyond it."""

    def cancel(self) -> None:
        """Stop and free everything. The listener hears nothing more."""


class Listener(Protocol):
    """Called on the event loop, never from inside `Runtime.render` or a method of `Rendering`.

    Unless the turn is cancelled, the last call is one `on_end` or one `on_error`.
    """

    def on_admitted(self) -> None: ...

    def on_segment(self, timing: SegmentTiming) -> None:
        """Comes before the segment's audio, and again, under the same index, whenever its end is better known."""

    def on_audio(self, data: bytes, samples: int) -> None: ...

    def on_end(self, truncated: bool) -> None: ...

    def on_error(self, error: VoxtralError) -> None: ...
