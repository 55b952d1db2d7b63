"""Intelligibility: what Whisper hears, against what was to be said."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jiwer
import regex
import torch
from torch import Tensor
from transformers import AttentionInterface, WhisperForConditionalGeneration, WhisperProcessor

from voxtral_rt.audio.samples import Samples
from voxtral_rt.engine.devices import choose_device
from voxtral_rt.errors import CheckpointError, InvalidOptionError
from voxtral_rt.evaluation import WHISPER
from voxtral_rt.evaluation.acoustics import JUDGE_RATE, resample
from voxtral_rt.messages import SAMPLE_RATE

_BATCH = 16
_WINDOW = 30 * JUDGE_RATE  # all that Whisper hears at once
_PAUSE = JUDGE_RATE // 5
# A space between digits, or a point that may be a clock's. That of 1.5 or $4.50 changes the meaning.
_WITHIN_NUMBER = regex.compile(r"(?<=\d) (?=\d)|(?<=(?<!\S)\d\d?)\.(?=[0-5]\d(?!\S))")
_BEFORE_CENTS = regex.compile(r"(?<=\p{Sc}\d+) (?=\d\d(?!\S))")  # as in "four pounds fifty"


class WordErrors(NamedTuple):
    errors: int  # substitutions, deletions and insertions
    words: int  # in the reference


class Whisper:
    """Greedy transcripts, each clip heard on its own. It runs in bfloat16 where that is fast."""

    def __init__(self, model: str = WHISPER, language: str = "en", device: str = "cpu") -> None:
        self.language = language = regex.split("[-_]", language)[0].lower()  # en-GB is en
        device = str(choose_device(device))
        fast = device != "cpu" or torch.cpu._is_avx512_bf16_supported()
        try:
            self._processor = WhisperProcessor.from_pretrained(model, clean_up_tokenization_spaces=False)
            network = WhisperForConditionalGeneration.from_pretrained(model, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise CheckpointError(f"Cannot load {model} as a Whisper model: {error}") from None
        if fast and device == "cpu":
            AttentionInterface.register("by_products", _attend)
            network.set_attn_implementation("by_products")
        self._head = network.proj_out.weight.detach().to(device)  # stays float32: rounded logits tie
        self._network = network.model.to(device, torch.bfloat16 if fast else torch.float32).eval()
        settings: Any = network.generation_config  # its class does not declare Whisper's fields
        self._settings = settings
        languages = getattr(settings, "lang_to_id", None) or {}  # none in a model for English alone
        if f"<|{language}|>" not in (languages or ["<|en|>"]):
            raise InvalidOptionError(f"{model} does not know the language {language!r}. Give a code such as en.")
        task = [languages[f"<|{language}|>"], settings.task_to_id["transcribe"]] if languages else []
        self._start = [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]

    def transcribe(self, clips: Sequence[Samples], rate: int = SAMPLE_RATE) -> list[str]:
        """A clip over 30 seconds is heard in pieces, cut at pauses. One that is all zeros gives no words."""
        pieces = [
            (number, piece)
            for number, clip in enumerate(clips)
            for piece in _windows(resample(clip, rate, JUDGE_RATE))
            if piece.any()
        ]
        heard: list[list[str]] = [[] for _ in clips]
        for at in range(0, len(pieces), _BATCH):
            numbers, batch = zip(*pieces[at : at + _BATCH], strict=True)
            for number, tokens in zip(numbers, self._decode(batch), strict=True):
                heard[number].append(self._processor.tokenizer.decode(tokens, skip_special_tokens=True).strip())
        return [" ".join(parts) for parts in heard]

    def normalise(self, text: str) -> str:
        """Whisper's own normal form, but words in brackets count, and 9:30, 9.30 and "nine thirty" agree."""
        text = regex.sub(r"[()\[\]<>]", " ", text.replace("’", "'"))
        if self.language != "en":  # Whisper's plain normaliser would cut a Hindi word at every vowel sign
            return " ".join(regex.findall(r"[\p{L}\p{M}\p{N}]+", unicodedata.normalize("NFKC", text).casefold()))
        return _WITHIN_NUMBER.sub("", _BEFORE_CENTS.sub(".", self._processor.tokenizer.normalize(text))).strip()

    def errors(self, text: str, transcript: str) -> WordErrors:
        found = jiwer.process_words(self.normalise(text), self.normalise(transcript))
        wrong = found.substitutions + found.deletions
        return WordErrors(wrong + found.insertions, wrong + found.hits)

    def word_error(self, texts: Sequence[str], transcripts: Sequence[str]) -> float:
        """The share over all the words together."""
        counts = [self.errors(*pair) for pair in zip(texts, transcripts, strict=True)]
        return sum(count.errors for count in counts) / max(1, sum(count.words for count in counts))

    @torch.inference_mode()
    def _decode(self, clips: Sequence[Samples]) -> list[list[int]]:
        """Unlike `generate`, this drops finished rows, so a clip on which Whisper loops holds up no others."""
        network, settings, device = self._network, self._settings, self._head.device
        encoded = torch.cat([self._encode(clip) for clip in clips])  # singly, which fits a CPU's cache
        per_second = 8 if self.language == "en" else 40  # tokens: twice what quick speech needs
        room = network.config.max_target_positions - len(self._start)
        limits = [min(room, 12 + per_second * len(clip) // JUDGE_RATE) for clip in clips]
        tokens: list[list[int]] = [[] for _ in clips]
        rows, cache = list(range(len(clips))), None
        last = torch.tensor([self._start] * len(clips), device=device)
        never, not_first = settings.suppress_tokens or [], settings.begin_suppress_tokens or []  # tuning may drop them
        while rows:
            step = network.decoder(last, None, encoded[: len(rows)], cache)
            logits = step[0][:, -1].float() @ self._head.T
            logits[:, never + (not_first if cache is None else [])] = -torch.inf
            last, cache = logits.argmax(-1, keepdim=True), step[1]  # it holds all it needs of `encoded`
            going = []
            for place, (row, token) in enumerate(zip(rows, last[:, 0].tolist(), strict=True)):
                tokens[row].append(token)
                if token != settings.eos_token_id and len(tokens[row]) < limits[row]:
                    going.append(place)
            if going and len(going) < len(rows):
                cache.batch_select_indices(torch.tensor(going, device=device))
            rows, last = [rows[place] for place in going], last[going]
        return tokens

    def _encode(self, clip: Samples) -> Tensor:
        features = self._processor.feature_extractor(clip, sampling_rate=JUDGE_RATE, return_tensors="pt")
        return self._network.encoder(features.input_features.to(self._head.device, self._network.dtype))[0]


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
    """[B, heads, T, D], the query already scaled. In bfloat16 on a CPU, plain products are two to ten times as quick
    as PyTorch's fused attention."""
    if module.is_causal:
        mixed = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=query.shape[2] > 1, scale=1
        )
    else:
        heads = query.shape[1] if module.is_decoder else 1  # the encoder's scores fit the cache one head at a time
        parts = zip(query.split(heads, 1), key.split(heads, 1), value.split(heads, 1), strict=True)
        mixed = torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in parts], 1)
    return mixed.transpose(1, 2), None


def _windows(samples: Samples) -> Iterator[Samples]:
    while len(samples) > _WINDOW:
        energy = (samples[_WINDOW // 2 : _WINDOW] ** 2).reshape(-1, _PAUSE).sum(axis=1)
        cut = _WINDOW // 2 + int(energy.argmin()) * _PAUSE + _PAUSE // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
