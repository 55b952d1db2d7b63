"""Text to the token ids of one segment, and how many frames that segment may take."""

from dataclasses import dataclass

from mistral_common.protocol.speech.request import SpeechRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from voxtral_rt.errors import CheckpointError, InvalidTextError, TextTooLongError
from voxtral_rt.model.checkpoint import TOKENIZER_FILE, Checkpoint, check_voice
from voxtral_rt.model.voice import Voice, prefix_tokens

# Speech takes about 23.5 + 3.48 frames per text token; three times that is a runaway.
_BASE_FRAMES, _FRAMES_PER_TOKEN, _RUNAWAY_FACTOR = 23.5, 3.48, 3
_ONE_WORD_FACTOR = 1.5  # a word alone is where the model rambles most
_MARKS_AROUND_TEXT = 3
_MAX_CHARS_PER_POSITION = 16  # refuses huge text before it is tokenised


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    max_frames: int


class PromptEncoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        path = checkpoint.folder / TOKENIZER_FILE
        try:
            self._tokenizer = MistralTokenizer.from_file(str(path))
            self._empty_lengths = {voice: len(self._tokens("", voice)) for voice in checkpoint.voices}
        except Exception as error:  # mistral-common reports a bad file with assertions and key errors too
            raise CheckpointError(f"{path} is not a tokenizer for this checkpoint and its voices: {error!r}") from error

    def encode(self, text: str, voice: str | Voice) -> Prompt:
        """Raises `UnknownVoiceError`, `InvalidTextError` or `TextTooLongError`. Text never yields control ids."""
        preset = voice if isinstance(voice, str) else self._checkpoint.voices[0]
        check_voice(preset, self._checkpoint.voices)
        context = self._checkpoint.params.context
        too_long = f"The text is too long to be spoken in one piece: the model's context is {context} positions."
        if len(text) > context * _MAX_CHARS_PER_POSITION:
            raise TextTooLongError(too_long)
        if not text.strip():
            raise InvalidTextError("The text is empty.")
        try:
            text.encode()
        except UnicodeEncodeError:  # the tokenizer would replace it without a word
            raise InvalidTextError("The text is not valid Unicode: it holds a lone surrogate.") from None
        tokens = self._tokens(text, preset)
        text_tokens = len(tokens) - self._empty_lengths[preset]
        if isinstance(voice, Voice):  # the tokenizer knows only the presets' lengths
            tokens = prefix_tokens(self._checkpoint.params, voice.rows) + tokens[-text_tokens - _MARKS_AROUND_TEXT :]
        room = context - len(tokens)
        if _BASE_FRAMES + _FRAMES_PER_TOKEN * text_tokens > room:
            raise TextTooLongError(too_long)
        # A digit or a symbol is one token but a whole word of speech, so it counts twice.
        wordy = sum(character.isdigit() or character in "#$%&*+/<=>@\\^_|~€£¥₹°" for character in text)
        factor = _ONE_WORD_FACTOR if text.rstrip(".!?।؟").isalpha() and not text.isupper() else _RUNAWAY_FACTOR
        return Prompt(tokens, min(room, round(factor * (_BASE_FRAMES + _FRAMES_PER_TOKEN * (text_tokens + wordy)))))

    def _tokens(self, text: str, voice: str) -> list[int]:
        return self._tokenizer.encode_speech_request(SpeechRequest(input=text, voice=voice)).tokens
