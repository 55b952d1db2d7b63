"""Other vendors' names for our options, for both the WebSocket and HTTP."""

from collections.abc import Mapping
from typing import Any

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.options import ReferenceClip, TurnOptions, real_number, require
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.server.settings import MAX_LEXICON_CHARS
from voxtral_rt.server.uploads import clip_from_base64

MISTRAL_FORMATS = {"pcm": "float32_24000", "wav": "wav", "mp3": "mp3", "flac": "flac", "opus": "ogg"}
OPENAI_FORMATS = MISTRAL_FORMATS | {"pcm": "pcm_24000", "aac": "aac"}
_VOICE_ALIASES = {
    alias: voice
    for voice, aliases in {
        "neutral_female": ("alloy", "sage", "marin"),
        "neutral_male": ("echo", "onyx", "cedar"),
        "casual_female": ("shimmer",),
        "casual_male": ("ash", "ballad", "fable", "verse"),
        "cheerful_female": ("coral", "nova"),
    }.items()
    for alias in aliases
}
_LANGUAGE_NAMES = {
    "auto": None,
    "english": "en",
    "french": "fr",
    "spanish": "es",
    "german": "de",
    "italian": "it",
    "portuguese": "pt",
    "dutch": "nl",
    "arabic": "ar",
    "hindi": "hi",
}
_UNSUPPORTED = {
    "instructions": "the model takes no style instructions",
    "ref_text": "the model takes a voice from ref_audio alone",
    "voice_locale": "choose a voice with that accent, and set language",
    "phoneme_hints": "give respellings in lexicon",
    "watermarking": "this server has no watermark",
    "conversation_history": "the model does not use one",
    "max_new_tokens": "speech is never cut at a length, and each segment has a cap of its own",
    "initial_codec_chunk_frames": "the first frame is always sent alone",
    "word_timestamps": "the WebSocket sends timings",
}


def turn_options(
    runtime: VoxtralRuntime, fields: Mapping[str, Any], formats: Mapping[str, str], format: str
) -> TurnOptions:
    """Check `fields`, in which null means the default. `formats` gives the meanings of `response_format`."""
    given = {name: value for name, value in fields.items() if value is not None}
    for name in given.keys() & _UNSUPPORTED.keys():
        if given.pop(name):  # an empty or false value asks for nothing
            raise InvalidOptionError(f"{name} is not supported: {_UNSUPPORTED[name]}.")
    if (theirs := given.get("response_format")) is not None:
        require("response_format", theirs, theirs in list(formats), f"one of {', '.join(formats)}")
        given["response_format"] = formats[theirs]
        rename(given, "response_format", "format")
    if "expressiveness" in given:
        real_number("expressiveness", given["expressiveness"], 1, 4)
        rename(given, "expressiveness", "cfg")
    if clip := given.pop("ref_audio", None):
        given["ref_audio"] = clip if isinstance(clip, ReferenceClip) else clip_from_base64("ref_audio", clip)
        given["voice"] = given.get("voice") or None  # OpenAI's client must send one, so it sends ""
    elif isinstance(voice := given.get("voice"), str) and voice in _VOICE_ALIASES and not runtime.library.has(voice):
        given["voice"] = _VOICE_ALIASES[voice] if runtime.library.has(_VOICE_ALIASES[voice]) else None
    if isinstance(language := given.get("language"), str):
        given["language"] = _LANGUAGE_NAMES.get(language.lower(), language)
    if unknown := given.keys() - TurnOptions.__struct_fields__:
        raise InvalidOptionError(f"{min(unknown)!r:.80} is not an option of this server.")
    options = TurnOptions(format=format).replace(**given)
    if sum(len(written) + len(said) for written, said in (options.lexicon or {}).items()) > MAX_LEXICON_CHARS:
        raise InvalidOptionError(f"lexicon can have {MAX_LEXICON_CHARS:,} characters in all, and this one has more.")
    return runtime.check(options)


def rename(fields: dict[str, Any], theirs: str, ours: str) -> None:
    if (value := fields.pop(theirs, None)) is None:
        return
    if fields.get(ours) not in (None, value):
        raise InvalidOptionError(f"{theirs} and {ours} set the same thing, and disagree. Give one of them.")
    fields[ours] = value
