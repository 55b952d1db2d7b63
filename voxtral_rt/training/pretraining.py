"""`train tts`: the backbone and the flow head learn to speak a text in the voice of a reference."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
import numpy as np
import torch
from torch import Tensor

from voxtral_rt.audio.level import block_levels
from voxtral_rt.audio.samples import BLOCK, Samples
from voxtral_rt.corpus import report
from voxtral_rt.errors import InvalidOptionError, InvalidTextError
from voxtral_rt.evaluation.acoustics import speech_blocks
from voxtral_rt.messages import FRAME_SAMPLES, FRAME_SECONDS
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.networks import read_voice
from voxtral_rt.model.params import CODE_OFFSET, Abilities, Params, padded_rows
from voxtral_rt.text import TextRules, split_text
from voxtral_rt.training.export import export
from voxtral_rt.training.job import Job, from_audio
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import train
from voxtral_rt.training.parameters import AUDIO_TABLE, CODEC, TOKEN_TABLE, Parameters
from voxtral_rt.training.settings import Card
from voxtral_rt.training.tts import PROMPT_CONTROLS, Example, Speaker, collate

_SECOND = 13  # frames, rounded up: the shortest reference, and the longest silence that is learned
_PAUSE_WEIGHT = 0.3


def run(job: Job) -> None:
    settings, start = job.settings.tts, job.start_with_encoder()
    parameters, layout = job.parameters(settings.seed), Layout.read(start)
    parameters.freeze(CODEC)
    if tuning := TOKEN_TABLE in parameters.tensors:
        voices, factor = presets_of(Checkpoint.open(start)), settings.tuning_factor
        settings = msgspec.structs.replace(settings, rate=settings.rate * factor, muon_rate=settings.muon_rate * factor)
        parameters.freeze(AUDIO_TABLE)  # the presets that are kept are sums of its rows
        parameters.freeze(*[TOKEN_TABLE] * settings.freeze_text)
    else:
        voices, layout = {}, Layout.scratch(job.settings.sizes, layout)
        _order_levels(parameters, layout.params)
    identity = job.identity(layout)
    corpus = CodedCorpus(job, layout, parameters)
    voices |= corpus.presets()
    layout = layout.with_card(_widened(layout.params.abilities, corpus.card()) if tuning else corpus.card())
    check_card(job.settings.card, voices)

    def losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        return corpus.losses(Speaker(parameters.weights(), layout.params), rng)

    train(parameters, losses, settings, job.state, identity)
    export(job.out, layout.with_card(job.settings.card), parameters, voices)


class CodedCorpus:
    """The recordings as codes, and batches of examples drawn from them."""

    def __init__(self, job: Job, layout: Layout, parameters: Parameters) -> None:
        self._job, self._layout, self._settings = job, layout, job.settings.tts
        self._longest_reference = max(_SECOND, round(self._settings.reference_seconds / FRAME_SECONDS))
        self._texts = _both_texts(
            job, TextRules(languages=[_without_region(job.settings.language)], language=job.settings.language)
        )
        encoder, rows = Encoder(parameters, layout.params), job.utterances
        make = from_audio(lambda _, samples: (encoder(samples), frame_weights(samples)))
        self._codes, self._weights = zip(*job.prepared("codes", job.start_digest, make), strict=True)
        self._by_speaker: dict[str, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            self._by_speaker[row.speaker].append(index)
        self._frames = {name: sum(len(self._codes[i]) for i in own) for name, own in self._by_speaker.items()}
        lengths = [
            len(codes) + max(len(layout.tokenizer.encode(text, bos=False, eos=False)) for text in texts)
            for codes, texts in zip(self._codes, self._texts, strict=True)
        ]
        self._check(lengths)
        # Rows of like length share a batch, so there is little padding.
        self._batches: list[list[int]] = [[]]
        for index in np.argsort(lengths, kind="stable").tolist():
            if self._batches[-1] and (len(self._batches[-1]) + 1) * lengths[index] > self._settings.batch_positions:
                self._batches.append([])
            self._batches[-1].append(index)

    def losses(self, speaker: Speaker, rng: np.random.Generator) -> dict[str, Tensor]:
        return speaker.losses(collate(self.draw(rng), self._layout, self._job.device))

    def draw(self, rng: np.random.Generator) -> list[Example]:
        """Each reference is made of its speaker's other recordings. Each text is normalised or not, at even odds."""
        frames = round(np.exp(rng.uniform(np.log(_SECOND), np.log(self._longest_reference))))
        examples = []
        for index in self._batches[rng.integers(len(self._batches))]:
            own = self._by_speaker[self._job.utterances[index].speaker]
            places = rng.choice(len(own), min(len(own), frames + 1), replace=False)
            reference = joined((self._codes[own[place]] for place in places if own[place] != index), frames)
            text = self._texts[index][rng.integers(2)]
            examples.append(Example(reference, text, self._codes[index], self._weights[index]))
        return examples

    def presets(self) -> dict[str, Tensor]:
        """For the speakers with the most speech, from their first recordings."""
        frames = min(self._longest_reference, round(self._settings.preset_seconds / FRAME_SECONDS))
        return {
            name: joined((self._codes[index] for index in self._by_speaker[speaker]), frames)
            for name, speaker in preset_speakers(self._frames, self._settings.presets).items()
        }

    def card(self) -> Card:
        return corpus_card(self._texts, self._job.settings.language, next(iter(self.presets())))

    def _check(self, lengths: list[int]) -> None:
        room, faults = self._layout.params.context - PROMPT_CONTROLS - self._longest_reference, []
        for row, codes, length in zip(self._job.utterances, self._codes, lengths, strict=True):
            if self._frames[row.speaker] - len(codes) < _SECOND:
                faults.append(
                    (row.line, f"its speaker {row.speaker!r:.80} needs a second of other speech as a reference")
                )
            elif length > room:
                faults.append(
                    (row.line, f"its text and audio take {length} positions, and the model has room for {room}")
                )
        report(self._job.corpus, faults)


class Encoder:
    """A checkpoint's frozen codec encoder, in float32 as in cloning."""

    def __init__(self, parameters: Parameters, params: Params) -> None:
        self._device = parameters.device
        self._network = CodecEncoder(parameters.weights("float32").under(CODEC.rstrip(".")), params.multimodal.codec)

    @torch.no_grad()
    def __call__(self, samples: Samples) -> Tensor:
        return self._network.codes(torch.from_numpy(samples)[None].to(self._device))[0].to("cpu", torch.int32)


def frame_weights(samples: Samples) -> Tensor:
    """1 for speech, less for a pause, and 0 for a silence beyond its first second."""
    speech = speech_blocks(block_levels(samples)).reshape(-1, FRAME_SAMPLES // BLOCK).any(1)
    numbers = np.arange(speech.size)
    silent_for = numbers - np.maximum.accumulate(np.where(speech, numbers, -1))
    return torch.from_numpy(np.where(speech, 1, _PAUSE_WEIGHT * (silent_for <= _SECOND))).float()


def joined(recordings: Iterable[Tensor], frames: int) -> Tensor:
    """The codes of as many `recordings` as fit in `frames`. One is cut only where that is needed to reach a second."""
    parts: list[Tensor] = []
    for codes in recordings:
        held = sum(map(len, parts))
        if held >= _SECOND and held + len(codes) > frames:
            break
        parts.append(codes)
    return torch.cat(parts)[:frames]


def preset_name(speaker: str) -> str:
    return re.sub(r"[^\w-]+", "_", speaker)[:48] or "speaker"


def preset_speakers(amounts: Mapping[str, int], count: int) -> dict[str, str]:
    """The speakers with the greatest `amounts` of speech, each under a name that no other has in any case."""
    found: dict[str, str] = {}
    for speaker in sorted(amounts, key=lambda name: -amounts[name])[:count]:
        names = (preset_name(speaker) + f"_{number}" * (number > 1) for number in itertools.count(1))
        found[next(name for name in names if name.casefold() not in map(str.casefold, found))] = speaker
    return found


def corpus_card(texts: Sequence[Sequence[str]], language: str, default_voice: str) -> Card:
    """A model can say only the characters that it has seen, and fails on texts longer than it has.

    `texts` holds the forms of each row's text, with the normalised one last.
    """
    usual = int(np.percentile([len(forms[-1]) for forms in texts], 90))
    return Card(
        max_segment_chars=min(max(usual, 20), Abilities().max_segment_chars),
        languages=(_without_region(language),),
        alphabet="".join(sorted({" ", *"".join(itertools.chain(*texts))})),
        default_voice=default_voice,
    )


def _without_region(language: str) -> str:
    """A checkpoint names no regions."""
    return re.split("[-_]", language)[0].lower()


def presets_of(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {name: read_voice(checkpoint.voice_path(name), checkpoint.params) for name in checkpoint.voices}


def check_card(card: Card, voices: Collection[str]) -> None:
    if card.default_voice not in (None, *voices):
        raise InvalidOptionError(
            f"card.default_voice is {card.default_voice!r:.80}, but the presets will be: {', '.join(voices)}."
        )


def _widened(known: Abilities, taught: Card) -> Card:
    """A model that is tuned in a new language would otherwise refuse it, and fold its letters into those it had."""
    assert taught.languages and taught.alphabet
    if taught.languages[0] in known.languages:
        return Card()
    alphabet = known.alphabet and "".join(sorted({*known.alphabet, *taught.alphabet}))
    return Card(languages=known.languages + taught.languages, alphabet=alphabet)


def _both_texts(job: Job, rules: TextRules) -> list[tuple[str, str]]:
    """Each row's text as it is written, and normalised."""
    texts, faults = [], []
    for row in job.utterances:
        try:
            normalised = row.normalised or " ".join(segment.text for segment in split_text(row.text, rules))
            texts.append((row.text, normalised or row.text))
        except InvalidTextError as error:
            faults.append((row.line, str(error)))
    report(job.corpus, faults)
    return texts


def _order_levels(parameters: Parameters, params: Params) -> None:
    """Start each acoustic code's embeddings on a line, so that the backbone need not learn which levels are close."""
    audio = params.multimodal.audio
    first, levels = audio.semantic_codebook_size + CODE_OFFSET, audio.acoustic_codebook_size
    end = first + audio.n_acoustic_codebook * (levels + CODE_OFFSET)
    table = parameters(AUDIO_TABLE, (padded_rows(end), params.dim)).detach()
    rows = table[first:end].unflatten(0, (audio.n_acoustic_codebook, -1))[:, CODE_OFFSET:]
    rows.copy_(2 * rows[:, :1] * torch.linspace(-1, 1, levels, device=table.device)[:, None])
