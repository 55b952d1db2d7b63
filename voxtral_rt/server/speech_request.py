"""Reading `POST /v1/audio/speech` in the dialects of OpenAI, Mistral and vLLM-Omni."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, cast, get_args

from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.errors import InvalidOptionError, InvalidTextError, TextTooLongError
from voxtral_rt.options import TurnOptions, require
from voxtral_rt.server.service import Service
from voxtral_rt.server.settings import MAX_UNSTREAMED_CHARS
from voxtral_rt.server.vocabulary import MISTRAL_FORMATS, OPENAI_FORMATS, rename, turn_options

Dialect = Literal["openai", "mistral", "vllm-omni"]
Delivery = Literal["bytes", "events", "file", "json"]  # the last two are sent when all the audio exists
DIALECT_HEADER = "X-Voxtral-Dialect"
_LABELS = ("model", "metadata", "prompt_cache_key")  # these say nothing about the audio
_VLLM_FIELDS = {"speaker", "extra_params", "max_new_tokens", "ref_text", "initial_codec_chunk_frames"}


class SpeechRequest(NamedTuple):
    text: str
    options: TurnOptions
    dialect: Dialect
    delivery: Delivery


def find_dialect(body: Mapping[str, Any], headers: Mapping[str, str]) -> Dialect:
    if (named := headers.get(DIALECT_HEADER)) is not None:
        require(DIALECT_HEADER, named, named in get_args(Dialect), f"one of {', '.join(get_args(Dialect))}")
        return cast(Dialect, named)
    agent, model = headers.get("user-agent", ""), str(body.get("model"))
    openai_shaped = body.keys() & {"voice", "speaker", "stream_format"}
    if "voice_id" in body or (not openai_shaped and agent.startswith("mistral-client")):
        return "mistral"
    if body.keys() & _VLLM_FIELDS or "/" in model:  # vLLM names a model by its repository or folder
        return "vllm-omni"
    return "openai" if "OpenAI/" in agent or model.startswith(("tts-", "gpt-")) else "vllm-omni"


def read_request(service: Service, body: Mapping[str, Any], dialect: Dialect) -> SpeechRequest:
    fields = {name: value for name, value in body.items() if value is not None and name not in _LABELS}
    text = fields.pop("input", None)
    if not isinstance(text, str) or not text.strip():
        raise InvalidTextError("input must be the text to speak, as a string that is not empty.")
    service.check_length(len(text))
    stream, stream_format = fields.pop("stream", False), fields.pop("stream_format", None)
    if isinstance(voice := fields.get("voice"), dict) and voice.keys() == {"id"}:
        fields["voice"] = voice["id"]
    rename(fields, "voice_id", "voice")
    rename(fields, "speaker", "voice")
    extra = fields.pop("extra_params", {})
    require("extra_params", extra, isinstance(extra, dict) and extra.keys() <= {"cfg_alpha"}, "only cfg_alpha")
    fields |= extra
    rename(fields, "cfg_alpha", "cfg")
    rate = fields.pop("sample_rate", None)
    formats = MISTRAL_FORMATS if dialect == "mistral" else OPENAI_FORMATS
    options = turn_options(service.runtime, fields, formats, "wav" if dialect == "vllm-omni" else "mp3")
    delivery = _delivery(stream, stream_format, dialect, options.format)
    if delivery in ("file", "json") and len(text) > MAX_UNSTREAMED_CHARS:
        raise TextTooLongError(f"input can have {MAX_UNSTREAMED_CHARS:,} characters unless the reply is streamed.")
    if options.format == "opus_24000" and delivery != "events":
        raise InvalidOptionError("format opus_24000 is bare packets, which need events. For a file, use ogg.")
    actual = FORMATS[options.format].sample_rate
    require("sample_rate", rate, rate in (None, actual), f"{actual} (for another rate, set format, as in pcm_16000)")
    return SpeechRequest(text, options, dialect, delivery)


def _delivery(stream: object, stream_format: object, dialect: Dialect, format: str) -> Delivery:
    require("stream", stream, isinstance(stream, bool), "true or false")
    require("stream_format", stream_format, stream_format in (None, "audio", "sse"), "audio or sse")
    if stream_format:
        return "events" if stream_format == "sse" else "bytes"
    if stream:
        return "events"
    if dialect == "mistral":
        return "json"
    # vLLM-Omni's clients expect a whole file. Only these formats differ when streamed: their header has no length.
    return "file" if dialect == "vllm-omni" and format in ("wav", "flac") else "bytes"
