"""The client behind `VoxtralRuntime.connect`."""

from voxtral_rt.remote.runtime import RemoteRuntime

__all__ = ["RemoteRuntime"]
