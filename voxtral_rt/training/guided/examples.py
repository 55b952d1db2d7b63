"""Examples for guided `train tts`, made afresh each step: spliced, in a new voice, and at any offset in the frame."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.audio.samples import Samples
from voxtral_rt.corpus import Utterance
from voxtral_rt.messages import FRAME_SECONDS
from voxtral_rt.model.params import CODE_OFFSET
from voxtral_rt.training.guided.analysis import BANDS, VOICING, analyse
from voxtral_rt.training.guided.guide import (
    CLOSE,
    MUTE,
    PHASES,
    SEMANTIC_CODES,
    Guide,
    phone_list,
    phones_at,
    semantic_codes,
)
from voxtral_rt.training.guided.latents import HOPS, LEVELS, rounded
from voxtral_rt.training.guided.speakers import Shift, colour, median_log_pitch
from voxtral_rt.training.job import Job, from_audio
from voxtral_rt.training.pretraining import preset_name, preset_speakers
from voxtral_rt.training.settings import GuidedSettings
from voxtral_rt.training.tts import Example

_SILENCE = -12.0  # a band's log amplitude
_USUAL_REFERENCE = (13, 36)  # frames. Longer ones cost more, and a few are enough to learn that they are no different
_LONG_REFERENCE_SHARE = 0.06
_POOL = 4  # batches drawn at once, of which the examples nearest in length make one


@dataclass(frozen=True)
class Take:
    text: str
    features: Tensor  # [rows, BANDS + 2], which end with the last sound
    phones: Tensor  # as `Guide.timed_phones` gives them
    join: int = -(2**20)  # the row where two recordings meet

    def word_starts(self) -> list[tuple[int, int]]:
        """The phone and the character with which each word after the first begins."""
        at = self.phones[:, 2].tolist()
        spaces = ((index, self.text.rfind(" ", at[index - 1], at[index])) for index in range(2, len(at)))
        return [(index, space + 1) for index, space in spaces if space >= 0]


@dataclass(frozen=True)
class Hints:
    """What the alignment losses aim at. T + 1 counts an example's frames and its END."""

    values: Tensor  # [T + 1, 36] before rounding
    phones: Tensor  # [T + 1, HOPS] the labels of every second row of the frame and of the next
    characters: Tensor  # [T + 1] being spoken as the frame ends
    spelled: Tensor  # [characters] the first phone of each, or MUTE


class Examples:
    def __init__(self, job: Job, guide: Guide, settings: GuidedSettings) -> None:
        phone_list(job)
        self._guide, self._settings, self._tts = guide, settings, job.settings.tts
        self._takes: dict[str, list[Take]] = {}
        for row, features in zip(job.utterances, job.prepared("analysis", "", from_audio(_analysed)), strict=True):
            self._takes.setdefault(row.speaker, []).append(Take(row.text, features, guide.timed_phones(row)))
        self._pitches = {
            speaker: median_log_pitch(torch.cat([take.features for take in takes[:100]]).float())
            for speaker, takes in self._takes.items()
        }
        shares = np.array([len(takes) for takes in self._takes.values()]) ** 0.5
        self._shares = shares / shares.sum()
        self._longest_text = max(len(row.text) for row in job.utterances)

    def draw(self, rng: np.random.Generator) -> tuple[list[Example], list[Hints]]:
        longest = max(_USUAL_REFERENCE[0], round(self._tts.reference_seconds / FRAME_SECONDS))
        long = rng.random() < _LONG_REFERENCE_SHARE
        frames = min(longest, int(rng.integers(_USUAL_REFERENCE[0], 1 + (longest if long else _USUAL_REFERENCE[1]))))
        pool, held, speakers = [], 0.0, list(self._takes)
        while held < _POOL * self._tts.batch_positions:
            speaker = speakers[rng.choice(len(speakers), p=self._shares)]
            take = self._take(speaker, rng)
            pool.append((frames + len(take.text) + len(take.features) * self._settings.slowing / HOPS, speaker, take))
            held += pool[-1][0]
        pool.sort(key=lambda entry: entry[0])
        parts = np.cumsum([entry[0] for entry in pool]) * _POOL // (held + 1)
        chosen = [pool[index] for index in np.flatnonzero(parts == rng.choice(np.unique(parts)))]
        examples, hints = zip(*(self._example(speaker, take, frames, rng) for _, speaker, take in chosen), strict=True)
        return list(examples), list(hints)

    def presets(self) -> dict[str, Tensor]:
        """Each is one sentence, of a usual reference's length and near its speaker's usual pitch."""
        amounts = {speaker: sum(len(take.features) for take in takes) for speaker, takes in self._takes.items()}
        voices = {name: (own, Shift(0, 0)) for name, own in preset_speakers(amounts, self._tts.presets).items()}
        for name, (speaker, hertz) in self._settings.monotones.items():
            voices[preset_name(name)] = (speaker, Shift(0, math.log(hertz), spread=0))
        presets = {}
        for name, (speaker, shift) in voices.items():
            take = min(self._takes[speaker][:200], key=lambda take: self._oddness(speaker, take))
            presets[name] = _codes(*self._frames(take, shift, self._times(take, self._settings.slowing, 2)))
        return presets

    def _oddness(self, speaker: str, take: Take) -> float:
        frames = len(take.features) * self._settings.slowing / HOPS
        pitch = abs(median_log_pitch(take.features.float()) - self._pitches[speaker])
        return abs(frames - _USUAL_REFERENCE[1] + 4) / 100 + pitch + (not take.text.endswith("."))

    def _any(self, speaker: str, rng: np.random.Generator) -> Take:
        return self._takes[speaker][rng.integers(len(self._takes[speaker]))]

    def _take(self, speaker: str, rng: np.random.Generator) -> Take:
        """Often the start of one recording and the end of another, so that no sentence can be learned by heart."""
        first, second = self._any(speaker, rng), self._any(speaker, rng)
        if rng.random() >= self._settings.spliced_share or not (ends := first.word_starts()):
            return first
        phone, character = ends[rng.integers(len(ends))]
        starts = [at for at in second.word_starts() if character + len(second.text) - at[1] <= self._longest_text]
        if not starts:
            return first
        from_phone, from_character = starts[rng.integers(len(starts))]
        row, from_row = int(first.phones[phone, 1]), int(second.phones[from_phone, 1])
        moved = second.phones[from_phone:] + torch.tensor([0, row - from_row, character - from_character])
        return Take(
            first.text[:character] + second.text[from_character:],
            torch.cat([first.features[:row], second.features[from_row:]]),
            torch.cat([first.phones[:phone], moved]),
            row,
        )

    def _example(self, speaker: str, take: Take, frames: int, rng: np.random.Generator) -> tuple[Example, Hints]:
        shift = Shift.draw(self._pitches[speaker], rng) if rng.random() < self._settings.shifted_share else Shift(0, 0)
        # No code comes before the first frame to tell its timing, so it is all but silent.
        times = self._times(take, self._settings.slowing, rng.uniform(HOPS - 3, 2 * HOPS - 3))
        semantic, values = self._frames(take, shift, times)
        weights = 1 - 0.8 * ((times[HOPS // 2 :: HOPS] - take.join).abs() < HOPS).float()
        reference, text = self._reference(speaker, shift, frames, values[:, 0], rng), _recased(take.text, rng)
        example = Example(reference, text, _codes(semantic, values), weights, _flawed(semantic, values, rng))
        index = phones_at(take.phones, F.pad(times, (0, HOPS), value=float(times[-1])))
        labels = take.phones[torch.cat([index, index[-1:].expand(HOPS)]).unfold(0, 2 * HOPS, HOPS)[:, 1::2], 0]
        spelled = np.full(len(take.text), MUTE)
        spelled[take.phones[1:, 2].flip(0).numpy()] = take.phones[1:, 0].flip(0).numpy()
        characters = take.phones[index[HOPS - 1 :: HOPS], 2]
        return example, Hints(F.pad(values, (0, 0, 0, 1)), labels, characters, torch.from_numpy(spelled))

    def _reference(self, speaker: str, shift: Shift, frames: int, pitches: Tensor, rng: np.random.Generator) -> Tensor:
        """With the faults of a cloned voice: a noisy room, an encoder's errors, and meaningless semantic codes."""
        room = self._guide.latents.log_floor + colour(rng) + rng.uniform(-2, 1) if rng.random() < 0.3 else None
        parts: list[Tensor] = []
        while sum(map(len, parts)) < frames:
            take = self._any(speaker, rng)
            times = self._times(
                take, rng.uniform(0.9, 1.25), rng.uniform(0, 30 * rng.random()), rng.choice([3, 20, 45])
            )
            parts.append(torch.column_stack(self._frames(take, shift, times, room)))
        semantic, values = torch.cat(parts)[-frames:].split([1, parts[0].shape[1] - 1], 1)
        wrong = torch.rand(frames) < rng.choice([0, 0.4, 1], p=[0.4, 0.35, 0.25])
        guesses = torch.randint(SEMANTIC_CODES, [frames if rng.random() < 0.7 else 1])
        values = values + torch.randn_like(values) * rng.uniform(0, 0.1)
        # At the target's own `pitches`, so that the model trusts the voice over its earlier frames, and does not drift.
        values[:, 0] += (pitches.median() - values[:, 0].median()) * len(pitches) / (len(pitches) + 6)
        values[:, 0] += torch.randn(frames) * (torch.rand(frames) < rng.uniform(-0.1, 0.15)) * 0.5
        return _codes(torch.where(wrong, guesses, semantic[:, 0].long()), values)

    @staticmethod
    def _times(take: Take, slowing: float, lead: float, tail: int = 3) -> Tensor:
        """For each row of whole frames, the row of `take` that it shows. `lead` and `tail` are rows of silence."""
        frames = math.ceil((lead + len(take.features) * slowing + tail) / HOPS)
        return (torch.arange(frames * HOPS) - lead) / slowing

    def _frames(self, take: Take, shift: Shift, times: Tensor, room: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The semantic codes [T], and the values [T, 36]."""
        features = F.pad(take.features.T[None].float(), (1, 2), "replicate")[0].T.contiguous()
        features[[0, -2, -1], :BANDS], features[[0, -2, -1], VOICING] = _SILENCE, 0
        at = (times + 1).clamp(0, len(features) - 2)
        features = shift(torch.lerp(features[at.long()], features[at.long() + 1], at.frac()[:, None]))
        if room is not None:
            features[:, :BANDS] = torch.logaddexp(2 * features[:, :BANDS], 2 * room) / 2
        ends = F.pad(times[2 * HOPS - 1 :: HOPS], (0, 1), value=len(take.features))
        return semantic_codes(take.phones, ends, len(take.features)), self._guide.latents.values(features)


def _analysed(_: Utterance, samples: Samples) -> Tensor:
    features = analyse(torch.from_numpy(samples))
    loudness = features[:, :BANDS].amax(1)
    features = features[: int((loudness > loudness.max() - 4.5).nonzero()[-1]) + 3]
    return features.half()


def _codes(semantic: Tensor, values: Tensor) -> Tensor:
    levels = ((rounded(values) + 1) * (LEVELS // 2)).round().long()
    return torch.cat([semantic[:, None], levels], 1) + CODE_OFFSET


def _flawed(semantic: Tensor, values: Tensor, rng: np.random.Generator) -> Tensor:
    """What is fed back is a little wrong, as the model's own frames will be: late, early, stuck, noisy and adrift."""
    dice, phase = torch.rand(len(semantic)), semantic % PHASES
    nearby = semantic - phase + (phase + torch.randint_like(phase, -1, 2)).clamp(0, PHASES - 1)
    heard = torch.where(dice < 0.1, nearby, semantic)
    heard = torch.where(dice < 0.025, semantic.roll(1), heard)
    heard = torch.where(dice < 0.01, torch.randint_like(semantic, (CLOSE + 1) * PHASES, SEMANTIC_CODES), heard)
    heard = torch.where((heard == CLOSE * PHASES) | (semantic == CLOSE * PHASES), semantic, heard)
    noise = torch.randn_like(values) * rng.uniform(0.03, 0.25)
    drift = torch.randn(values.shape[1]) * rng.uniform(0, 0.12)
    noise[:, 0], drift[0] = noise[:, 0] / 4, drift[0] * 2
    return _codes(heard, values + noise + drift)


def _recased(text: str, rng: np.random.Generator) -> str:
    """Capitals are too rare in the corpus to be learned from it alone, and a segment may start without one."""
    words = [word[:1].upper() + word[1:] if rng.random() < 0.06 else word for word in text.split(" ")]
    if rng.random() < 0.15 and words[0][1:2].islower():
        words[0] = words[0].lower()
    return " ".join(words)
