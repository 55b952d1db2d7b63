"""Rendering: from a turn's text to encoded audio and timings. Playing them is the session's work."""

from voxtral_rt.runtime.base import Runtime
from voxtral_rt.runtime.local import VoxtralRuntime
from voxtral_rt.runtime.rendering import Listener, Rendering, SegmentTiming, WordTiming
from voxtral_rt.voices.info import VoiceInfo

__all__ = ["Listener", "Rendering", "Runtime", "SegmentTiming", "VoiceInfo", "VoxtralRuntime", "WordTiming"]
