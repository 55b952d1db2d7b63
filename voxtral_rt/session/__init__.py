"""Playing: the order of turns, pacing, interruption and what was heard. Every transport is an adapter over this."""

from voxtral_rt.session.blocking import Audio, Synthesizer
from voxtral_rt.session.output import AudioChunk, Output
from voxtral_rt.session.session import VoxtralSession
from voxtral_rt.session.speech import Speech, SpeechStream
from voxtral_rt.session.turn import SpeechResult

__all__ = ["Audio", "AudioChunk", "Output", "Speech", "SpeechResult", "SpeechStream", "Synthesizer", "VoxtralSession"]
