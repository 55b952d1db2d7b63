"""`train dpo`: the model learns to prefer the better of its own samples, in its semantic codes and in its flow."""

import gc
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.audio.samples import Samples
from voxtral_rt.corpus import Utterance, report
from voxtral_rt.errors import InvalidTextError, TrainingError
from voxtral_rt.messages import FRAME_SAMPLES, FRAME_SECONDS
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.frames import with_end
from voxtral_rt.model.voice import Voice
from voxtral_rt.options import TurnOptions
from voxtral_rt.runtime.base import text_rules
from voxtral_rt.text import split_text
from voxtral_rt.training.export import export
from voxtral_rt.training.job import Job, from_audio, recording
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import say, train
from voxtral_rt.training.parameters import AUDIO_TABLE, CODEC, TOKEN_TABLE
from voxtral_rt.training.pretraining import CodedCorpus, Encoder, check_card, joined, preset_name, presets_of
from voxtral_rt.training.sampling import Judges, Request, Sampler, choose_pair
from voxtral_rt.training.tts import Batch, Example, Speaker, collate

Mix = Callable[[Speaker, np.random.Generator], Mapping[str, Tensor]]  # the pretraining losses of one batch

_SHARD_PROMPTS = 16
_SPEAKER_RECORDINGS = 5  # that stand for a speaker
_RUNAWAY_FACTOR, _RUNAWAY_FRAMES = 2, 25  # a sample may last this many times its recording, and this much more


def run(job: Job, mix: Mix | None = None) -> None:
    settings, checkpoint = job.settings.dpo, Checkpoint.open(job.start_with_encoder())
    layout = Layout.read(checkpoint.folder)
    check_card(job.settings.card, checkpoint.voices)
    parameters, frozen = job.parameters(settings.seed), job.parameters(settings.seed)
    parameters.freeze(CODEC, TOKEN_TABLE, AUDIO_TABLE)  # the presets are sums of the audio table's rows
    frozen.freeze("")
    candidates = Candidates(job, checkpoint, Encoder(frozen, layout.params))
    ranking = (settings.prompts, settings.speaker_weight, settings.loudness_weight, settings.margin)
    identity = job.identity(layout, sampling=repr((candidates.key, ranking)))
    if mix is None and settings.pretraining_weight:
        mix = CodedCorpus(job, layout, frozen).losses
    pairs = candidates.pairs()
    reference, epoch_steps = Speaker(frozen.weights(), layout.params), -(-len(pairs) // settings.batch)

    def losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        epoch, place = divmod(step, epoch_steps)
        order = np.array_split(np.random.default_rng([settings.seed, epoch, 1]).permutation(len(pairs)), epoch_steps)
        batch = collate([example for index in order[place] for example in pairs[index]], layout, job.device)
        policy = Speaker(parameters.weights(), layout.params)
        named = preference_losses(policy, reference, batch, settings.semantic_beta, settings.flow_beta)
        if mix and settings.pretraining_weight:
            named |= {name: settings.pretraining_weight * loss for name, loss in mix(policy, rng).items()}
        return named

    train(
        parameters, losses, msgspec.structs.replace(settings, steps=settings.steps or epoch_steps), job.state, identity
    )
    export(job.out, layout.with_card(job.settings.card), parameters, presets_of(checkpoint))


def preference_losses(
    policy: Speaker, reference: Speaker, batch: Batch, semantic_beta: float, flow_beta: float
) -> dict[str, Tensor]:
    """`batch` holds each winner and then its loser. Errors are summed over a sample, whatever its length."""
    spoken = batch.spoken
    values = policy.acoustic_values(batch.targets[spoken])
    times, noise = torch.rand(len(values), device=values.device), torch.randn_like(values)

    def errors(speaker: Speaker) -> tuple[Tensor, Tensor]:
        hidden = batch.at_frames(speaker.hidden_states(batch))
        flow = speaker.flow_errors(hidden[spoken], values, times, noise) * values.shape[1]
        return speaker.semantic_errors(hidden, batch.targets) * batch.weights, flow

    semantic, flow = errors(policy)
    with torch.no_grad():
        semantic_before, flow_before = errors(reference)
    return {
        "semantic preference": preference_loss(semantic - semantic_before, batch.owners, semantic_beta),
        "flow preference": preference_loss(flow - flow_before, batch.owners[spoken], flow_beta),
    }


def preference_loss(excess: Tensor, owners: Tensor, beta: float) -> Tensor:
    """`excess` [N] is the policy's error over the reference's at each frame. Even `owners` are winners."""
    winners, losers = excess.new_zeros(int(owners[-1]) + 1).index_add(0, owners, excess).view(-1, 2).T
    return -F.logsigmoid(beta * (losers - winners)).mean()


class Candidates:
    """Samples of some of the corpus's texts, each in its speaker's voice, and the pairs that are chosen from them."""

    def __init__(self, job: Job, checkpoint: Checkpoint, encoder: Encoder) -> None:
        self._job, self._checkpoint, self._encoder, self._settings = job, checkpoint, encoder, job.settings.dpo
        settings, abilities = self._settings, checkpoint.params.abilities
        sampling = (settings.samples, settings.cfg, settings.noise_scale, settings.whisper, settings.seed)
        self.key = (sampling, abilities, job.settings.language, job.settings.tts.preset_seconds)
        order = np.random.default_rng(settings.seed).permutation(len(job.utterances))[: settings.prompts]
        self._rows = [job.utterances[index] for index in order]
        rules = text_rules(abilities, TurnOptions(language=job.settings.language))
        self._texts, faults = {}, []
        for row in self._rows:
            try:
                self._texts[row.line] = max((segment.text for segment in split_text(row.text, rules)), key=len)
            except InvalidTextError as error:
                faults.append((row.line, str(error)))
            except ValueError:
                faults.append((row.line, "the text has nothing to say"))
        report(job.corpus, faults)
        self._recordings: dict[str, list[Utterance]] = defaultdict(list)
        for row in job.utterances:
            self._recordings[row.speaker] += [row] * (len(self._recordings[row.speaker]) < _SPEAKER_RECORDINGS)
        self._presets = presets_of(checkpoint)
        self._references: dict[str, Tensor] = {}
        self._embeddings: dict[str, Samples] = {}

    def pairs(self) -> list[tuple[Example, Example]]:
        job, rows, pairs = self._job, self._rows, []
        heard = list({row.line: row for own in rows for row in (own, *self._recordings[own.speaker])}.values())
        frames = job.prepared("lengths", None, from_audio(lambda _, samples: len(samples) // FRAME_SAMPLES), heard)
        lengths = {row.line: count for row, count in zip(heard, frames, strict=True)}
        key = (job.start_digest, self.key)
        judged = job.prepared("samples", key, lambda shard: self._sample(shard, lengths), rows, _SHARD_PROMPTS)
        for unused in ("_sampler", "_judges"):  # training needs their memory
            vars(self).pop(unused, None)
        gc.collect()  # the engine's parts refer to each other
        for row, (codes, ended, measures) in zip(rows, judged, strict=True):
            if chosen := choose_pair(measures, ended, self._settings):
                voice, text = self._reference(row.speaker), self._texts[row.line]
                winner, loser = (Example(voice, text, codes[index], ended=ended[index]) for index in chosen)
                pairs.append((winner, loser))
        word_error, distance, loudness = torch.cat([measures for _, _, measures in judged]).mean(0).tolist()
        runaways = sum(ended.count(False) for _, ended, _ in judged)
        say(
            f"Pairs: {len(pairs)} from {len(rows)} prompts. Runaways: {runaways}. "
            + f"Mean word error: {word_error:.1%}. " * bool(self._settings.whisper)
            + f"Speaker similarity: {1 - distance:.2f}. Range of loudness: {loudness:.1f} dB."
        )
        if not pairs:
            raise TrainingError("No prompt has a sample that ends and beats another. Raise prompts or lower margin.")
        return pairs

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self._checkpoint, self._job.device)

    @cached_property
    def _judges(self) -> Judges:
        return Judges(self._settings, self._job.settings.language, self._job.device)

    def _reference(self, speaker: str) -> Tensor:
        """The rows of the speaker's preset, or else the codes of their first recordings."""
        if speaker not in self._references:
            codes = (self._encoder(recording(row)) for row in self._recordings[speaker])
            preset, frames = (
                self._presets.get(preset_name(speaker)),
                self._job.settings.tts.preset_seconds / FRAME_SECONDS,
            )
            self._references[speaker] = joined(codes, round(frames)) if preset is None else preset.float()
        return self._references[speaker]

    def _sample(self, rows: Sequence[Utterance], lengths: dict[int, int]) -> list[Any]:
        """For each row, its samples' codes, whether each ended, and the judges' measures."""
        count, requests, speakers = self._settings.samples, [], []
        for row in rows:
            frames = self._reference(row.speaker)
            voice = Voice.of(
                (frames if frames.is_floating_point() else with_end(frames)).numpy(), self._checkpoint.params
            )
            if row.speaker not in self._embeddings:
                self._embeddings[row.speaker] = self._judges.speaker(
                    list(map(recording, self._recordings[row.speaker]))
                )
            limit = _RUNAWAY_FACTOR * lengths[row.line] + _RUNAWAY_FRAMES
            seeds = [zlib.crc32(f"{self._settings.seed} {row.line} {number}".encode()) for number in range(count)]
            requests += [Request(self._texts[row.line], voice, limit, seed) for seed in seeds]
            speakers += [self._embeddings[row.speaker]] * count
        samples = self._sampler.speak(requests, self._settings)
        texts, clips = [request.text for request in requests], [sample.samples for sample in samples]
        measures = self._judges.measure(texts, speakers, clips).split(count)
        groups = [samples[at : at + count] for at in range(0, len(samples), count)]
        return [
            ([sample.codes for sample in group], [sample.ended for sample in group], measured.clone())
            for group, measured in zip(groups, measures, strict=True)
        ]
