"""Real-time speech for voice agents, on Mistral's Voxtral TTS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from voxtral_rt.errors import (
    CheckpointError,
    ClipTooLargeError,
    DeviceError,
    EngineError,
    EnrolmentError,
    GenerationError,
    InvalidClipError,
    InvalidOptionError,
    InvalidTextError,
    InvalidVoiceError,
    OutputError,
    OverloadedError,
    PlaybackError,
    TextSourceError,
    TextTooLongError,
    TooManyTurnsError,
    UnknownVoiceError,
    UsageError,
    VoiceExistsError,
    VoiceStoreError,
    VoxtralError,
)

if TYPE_CHECKING:
    from voxtral_rt.audio.speaker import Speaker
    from voxtral_rt.runtime import Runtime, SegmentTiming, VoiceInfo, VoxtralRuntime, WordTiming
    from voxtral_rt.session import (
        Audio,
        AudioChunk,
        Output,
        Speech,
        SpeechResult,
        SpeechStream,
        Synthesizer,
        VoxtralSession,
    )
    from voxtral_rt.text import spell

__all__ = [
    "Audio",
    "AudioChunk",
    "CheckpointError",
    "ClipTooLargeError",
    "DeviceError",
    "EngineError",
    "EnrolmentError",
    "GenerationError",
    "InvalidClipError",
    "InvalidOptionError",
    "InvalidTextError",
    "InvalidVoiceError",
    "Output",
    "OutputError",
    "OverloadedError",
    "PlaybackError",
    "Runtime",
    "SegmentTiming",
    "Speaker",
    "Speech",
    "SpeechResult",
    "SpeechStream",
    "Synthesizer",
    "TextSourceError",
    "TextTooLongError",
    "TooManyTurnsError",
    "UnknownVoiceError",
    "UsageError",
    "VoiceExistsError",
    "VoiceInfo",
    "VoiceStoreError",
    "VoxtralError",
    "VoxtralRuntime",
    "VoxtralSession",
    "WordTiming",
    "spell",
]


def __getattr__(name: str) -> Any:
    """Import on first use: the engine process and `--help` need none of these packages."""
    if name in __all__:
        for package in ("runtime", "session", "text", "audio.speaker"):
            if hasattr(module := import_module(f"{__name__}.{package}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
