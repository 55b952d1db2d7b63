"""Guided `train tts`: the paper's two losses, and four more that show a small backbone what to learn first."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.errors import InvalidOptionError, TrainingError
from voxtral_rt.model.checkpoint import WEIGHTS_FILE
from voxtral_rt.model.params import CODE_OFFSET, Params, padded_rows
from voxtral_rt.training import dpo
from voxtral_rt.training.export import export
from voxtral_rt.training.guided.codec import with_codec
from voxtral_rt.training.guided.examples import Examples, Hints
from voxtral_rt.training.guided.guide import LABELS, PHASES, SEMANTIC_CODES, Guide
from voxtral_rt.training.guided.latents import COMPONENTS, LEVELS
from voxtral_rt.training.job import Job
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import train
from voxtral_rt.training.ops import SequenceOps
from voxtral_rt.training.parameters import AUDIO_TABLE, CODEC, TOKEN_TABLE, Parameters
from voxtral_rt.training.pretraining import check_card, corpus_card
from voxtral_rt.training.tts import CONDITION_DROPOUT, Batch, Speaker, collate, weighted_mean

_LOOKAHEAD = 2  # characters, from one guided head to the next. Attention is causal, and spelling looks ahead
_SPELLED = 6  # a character's value predicts its own phone and those of the five before it
_FLOW_SHARE = 0.35  # of the frames
# The pitch, and the components from the first, which moves the spectrum most, to the last.
_IMPORTANCE = torch.cat([torch.tensor([5.0]), torch.arange(2.0, COMPONENTS + 2) ** -0.6 * 4])


def run(job: Job) -> None:
    settings = job.settings.guided
    assert job.start and settings
    guide, layout = Guide.read(job.start), with_codec(job.settings.sizes)
    if TOKEN_TABLE in job.parameters(0, TOKEN_TABLE).tensors:
        raise TrainingError("[guided] trains from scratch: give a codec as --from, or leave [guided] out to fine-tune.")
    identity = job.identity(layout, **{"--from": guide.digest})  # the encoder may go on learning meanwhile
    if unknown := {speaker for speaker, _ in settings.monotones.values()} - {row.speaker for row in job.utterances}:
        raise InvalidOptionError(f"guided.monotones names the speaker {min(unknown)!r}, who is not in the corpus.")
    guide.write(job.out)
    examples, params = Examples(job, guide, settings), layout.params
    presets = examples.presets()
    check_card(job.settings.card, list(presets))
    card = corpus_card([(row.text,) for row in job.utterances], job.settings.language, next(iter(presets)))
    parameters = Parameters(job.device, job.settings.precision, job.settings.tts.seed)
    parameters.derive(AUDIO_TABLE, lambda: _audio_table(parameters, params))

    def losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn, hints = examples.draw(rng)
        batch, watcher = collate(drawn, layout, job.device), _Watcher(params)
        speaker = Speaker(parameters.weights(), params, watcher)
        hidden = batch.at_frames(speaker.hidden_states(batch))
        return {
            "semantic": 0.4 * weighted_mean(speaker.semantic_errors(hidden, batch.targets), batch.weights),
            **_acoustic_losses(parameters, speaker, batch, hidden, hints, settings.temperature),
            **_alignment_losses(parameters, watcher, batch, hidden, hints),
        }

    train(parameters, losses, job.settings.tts, job.state, identity)
    parameters.load(job.start / WEIGHTS_FILE, CODEC)
    export(job.out, layout.with_card(card).with_card(job.settings.card), parameters, presets)


def run_dpo(job: Job) -> None:
    """What DPO mixes in must see the codes that the model learned, not the encoder's.

    It is the semantic loss alone: the paper's flow loss would undo the temperature at which the head was taught.
    """
    assert job.start and job.settings.guided
    examples, layout = Examples(job, Guide.read(job.start), job.settings.guided), Layout.read(job.start)

    def mix(speaker: Speaker, rng: np.random.Generator) -> dict[str, Tensor]:
        return {"semantic": speaker.losses(collate(examples.draw(rng)[0], layout, job.device))["semantic"]}

    dpo.run(job, mix)


class _Watcher(SequenceOps):
    """Keeps the queries, keys and values of two layers: one that finds its place in the text, and one that reads on."""

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.finding, self.reading = params.n_layers // 3, params.n_layers * 2 // 3
        self.seen: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def attend(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        self.seen[layer] = (queries, keys, values)
        return super().attend(layer, queries, keys, values)


def _audio_table(parameters: Parameters, params: Params) -> Tensor:
    """A semantic code's row is its label's, its phase's and its own. An acoustic one is linear in the level."""

    def rows(name: str, count: int, size: float) -> Tensor:
        return parameters.extra(name, count, params.dim) * (size * params.dim**0.5)

    shared = (rows("labels", LABELS, 0.5)[:, None] + rows("phases", PHASES, 0.3)).flatten(0, 1)
    semantic = rows("codes", CODE_OFFSET + SEMANTIC_CODES, 0.2) + F.pad(shared, (0, 0, CODE_OFFSET, 0))
    levels = F.pad(torch.linspace(-1, 1, LEVELS, device=parameters.device), (CODE_OFFSET, 0))
    slopes = rows("slopes", COMPONENTS + 1, 0.3) * _IMPORTANCE.to(parameters.device)[:, None] ** 0.5
    table = torch.cat([semantic, (levels[:, None] * slopes[:, None]).flatten(0, 1)])
    return F.pad(table, (0, 0, 0, padded_rows(len(table)) - len(table)))


def _joined(hints: list[Hints], part: str, device: torch.device) -> Tensor:
    return torch.cat([getattr(own, part) for own in hints]).to(device)


def _head(parameters: Parameters, name: str, x: Tensor, outputs: int) -> Tensor:
    dtype = parameters.weights().dtype
    return F.linear(x.to(dtype), parameters.extra(name, outputs, x.shape[1], fill=0.0).to(dtype)).float()


def _acoustic_losses(
    parameters: Parameters, speaker: Speaker, batch: Batch, hidden: Tensor, hints: list[Hints], temperature: float
) -> dict[str, Tensor]:
    """The flow head aims between the true values and their regression, since a small model's doubt is only noise."""
    values, weights = _joined(hints, "values", hidden.device), batch.weights * batch.spoken
    importance = _IMPORTANCE.to(hidden.device)
    expected = _head(parameters, "values", hidden, values.shape[1]) / 4
    errors = (expected - values).square()
    chosen = ((torch.rand_like(weights) < _FLOW_SHARE) & batch.spoken).nonzero()[:, 0]
    aims = torch.lerp(expected.detach(), values, temperature)[chosen]
    (times, dice), noise = torch.rand(2, len(chosen), device=hidden.device), torch.randn_like(aims)
    condition = hidden[chosen] * (dice >= CONDITION_DROPOUT)[:, None]
    times = times * 15 / 16  # no solver of up to 16 steps asks about a later time
    velocity = speaker.flow.velocity(speaker.ops, torch.lerp(noise, aims, times[:, None]), times, condition)
    return {
        "flow": weighted_mean(((velocity - (aims - noise)).square() * importance).mean(1), weights[chosen]),
        "regression": 30 * weighted_mean((errors * importance).mean(1), weights),
        "pitch error": weighted_mean(errors[:, 0].detach(), weights).sqrt(),
    }


def _alignment_losses(
    parameters: Parameters, watcher: _Watcher, batch: Batch, hidden: Tensor, hints: list[Hints]
) -> dict[str, Tensor]:
    device, length = hidden.device, batch.tokens.shape[1]
    phones, characters = _joined(hints, "phones", device), _joined(hints, "characters", device)
    guesses = _head(parameters, "phones", hidden, phones.shape[1] * LABELS).view(-1, LABELS)

    misses = [
        _attention_misses(*watcher.seen[layer][:2], heads, batch, characters)
        for layer, heads in ((watcher.finding, 1), (watcher.reading, 3))
    ]

    spelled = torch.cat([F.pad(own.spelled, (_SPELLED - 1, 2), value=-100).unfold(0, _SPELLED, 1) for own in hints])
    starts = [row * length + start for row, start in enumerate(batch.text_starts)]
    text = torch.cat(
        [torch.arange(start, start + len(own.spelled) + 2) for start, own in zip(starts, hints, strict=True)]
    )
    read = watcher.seen[watcher.reading][2].transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, text.to(device))
    spelling = _head(parameters, "spelling", read, _SPELLED * LABELS).view(-1, LABELS)
    return {
        "phones": 0.4 * F.cross_entropy(guesses, phones.flatten()),
        "attention": 0.25 * torch.cat(misses, 1).mean(),
        "spelling": 0.3 * F.cross_entropy(spelling, spelled.flatten().to(device)),
    }


def _attention_misses(queries: Tensor, keys: Tensor, heads: int, batch: Batch, characters: Tensor) -> Tensor:
    """[F, heads]: minus the log of the attention that each guided head gives to the three positions around its aim.

    The guided heads are the first query heads of the first `heads` key heads, or of all if there are fewer.
    """
    (_, groups, length, size), device = keys.shape, keys.device
    queries, keys = queries[:, :: queries.shape[1] // groups][:, :heads], keys[:, :heads]
    scores = batch.at_frames((queries @ keys.mT).transpose(1, 2)).float() * size**-0.5  # [F, heads, L]
    future = torch.arange(length, device=device) > batch.positions[:, None, None] % length
    text_starts = torch.tensor(batch.text_starts, device=device)[batch.owners]
    frame_starts = torch.tensor(batch.frame_starts, device=device)[batch.owners]
    aims = (text_starts + characters)[:, None] + _LOOKAHEAD * torch.arange(keys.shape[1], device=device)
    near = aims.minimum(frame_starts[:, None] - 1)[..., None] + torch.arange(-1, 2, device=device)
    return -scores.masked_fill(future, -torch.inf).log_softmax(2).gather(2, near).logsumexp(2)
