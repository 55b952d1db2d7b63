"""Every failure that a caller can meet. `code` is the stable name that crosses processes and the network."""

from typing import ClassVar


class VoxtralError(Exception):
    """Base of all errors. The message names the cause and, where there is one, the remedy."""

    code: ClassVar[str] = "internal_error"
    retryable: ClassVar[bool] = False


class InvalidOptionError(VoxtralError, ValueError):
    """An option is unknown, of the wrong type or out of range."""

    code = "invalid_option"


class UnknownVoiceError(VoxtralError, ValueError):
    """No preset and no stored voice has this name."""

    code = "unknown_voice"


class InvalidVoiceError(VoxtralError, ValueError):
    """A stored voice or an embedding is damaged, or was made for another checkpoint."""

    code = "invalid_voice"


class VoiceExistsError(VoxtralError, ValueError):
    """A preset or a stored voice already has this name."""

    code = "voice_exists"


class VoiceStoreError(VoxtralError):
    """The voice folder cannot be read or written."""

    code = "voice_store_failed"


class InvalidTextError(VoxtralError, ValueError):
    """The text is empty, or holds something that the model cannot say."""

    code = "invalid_text"


class TextTooLongError(InvalidTextError):
    """The text is past a stated limit."""

    code = "text_too_long"


class InvalidClipError(VoxtralError, ValueError):
    """A recording is not audio, or holds too little speech to make a voice from."""

    code = "invalid_clip"


class ClipTooLargeError(InvalidClipError):
    """A recording is past the stated size."""

    code = "clip_too_large"


class EnrolmentError(VoxtralError):
    """A voice could not be made from a good recording. Nothing was stored."""

    code = "enrolment_failed"


class CheckpointError(VoxtralError):
    """The model cannot be found, downloaded or loaded."""

    code = "checkpoint_error"


class DeviceError(VoxtralError):
    """The device is absent, has too little memory or failed the engine's self-check."""

    code = "device_error"


class OverloadedError(VoxtralError):
    """The engine already holds `max_streams` live turns."""

    code = "overloaded"
    retryable = True


class GenerationError(VoxtralError):
    """The model produced a frame that is not finite. Other turns go on."""

    code = "generation_failed"
    retryable = True


class EngineError(VoxtralError):
    """The engine process died or cannot be reached."""

    code = "engine_unavailable"
    retryable = True


class PlaybackError(VoxtralError):
    """This machine cannot play sound."""

    code = "playback_error"


class TooManyTurnsError(VoxtralError):
    """The session already holds `MAX_QUEUED_TURNS` turns."""

    code = "too_many_turns"
    retryable = True


class UsageError(VoxtralError, RuntimeError):
    """A call that cannot work in this state, such as speaking in a closed session or awaiting an unread turn."""

    code = "invalid_state"


class TextSourceError(VoxtralError):
    """The iterable that fed a turn raised. Its exception is the `__cause__`."""

    code = "text_source_failed"


class OutputError(VoxtralError):
    """The audio cannot be played or saved."""

    code = "output_failed"


class InvalidMessageError(VoxtralError, ValueError):
    """A message or request is not JSON, or has an unknown field or a wrong type."""

    code = "invalid_message"


class OutOfOrderError(VoxtralError):
    """A message names a turn that cannot take it."""

    code = "out_of_order"


class NotInterruptibleError(VoxtralError):
    """A cancel names a turn that is not interruptible."""

    code = "not_interruptible"


class AuthenticationError(VoxtralError):
    """The server wants an API key or a token, and got none that is valid."""

    code = "unauthorized"


class ForbiddenError(VoxtralError):
    """The server does not serve this origin or address."""

    code = "forbidden"


class IdleTimeoutError(VoxtralError):
    """The server waited too long for the client."""

    code = "idle_timeout"


class ShuttingDownError(EngineError):
    """The server is stopping, and takes no new turns."""

    code = "shutting_down"


def error_from_code(code: str, message: str) -> VoxtralError:
    """Rebuild an error from the other side of a socket. An unknown code gives a plain `VoxtralError`."""
    kinds = [VoxtralError]
    for kind in kinds:
        if kind.code == code:
            return kind(message)
        kinds += kind.__subclasses__()
    return VoxtralError(message)


class CallEndedError(UsageError):
    """The telephone call is over."""

    code = "call_ended"


class SimulatedCallError(VoxtralError):
    """A simulated call failed: the bot did what Twilio would reject, or did not do what the caller waited for."""

    code = "simulated_call_failed"


class CorpusError(VoxtralError, ValueError):
    """A training corpus cannot be read, or has bad rows. The message gives their lines."""

    code = "invalid_corpus"


class TrainingError(VoxtralError):
    """A training run cannot start or go on."""

    code = "training_failed"
