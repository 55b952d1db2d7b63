"""The pretraining objective: cross-entropy on the semantic code, and flow matching on the acoustic ones.

Letters: B examples, L positions, F predicted frames (each example's own and then its END), D model width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.backbone import Backbone
from voxtral_rt.model.flow import FlowHead
from voxtral_rt.model.frames import with_end
from voxtral_rt.model.params import CODE_OFFSET, END, Params
from voxtral_rt.model.weights import Weights
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.ops import SequenceOps

CONDITION_DROPOUT = 0.1
PROMPT_CONTROLS = 6  # positions that are neither reference, text nor target: five control ids and the voice's END


@dataclass(frozen=True)
class Example:
    """Codes are integers [frames, 37] on the CPU, stored plus 2, without an END frame."""

    reference: Tensor  # or a preset's finished rows, in floats [rows, D]
    text: str
    codes: Tensor
    weights: Tensor | None = None  # [frames]; 1 if absent
    inputs: Tensor | None = None  # what is fed back in place of `codes`
    ended: bool = True  # false for speech that was cut off, so that END weighs nothing


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [B, L], padded on the right; AUDIO where a frame stands, and `~row` for a row of `rows`
    rows: Tensor  # [·, D] of presets
    fed: Tensor  # [·, 37] the frames at the AUDIO positions, in order
    positions: Tensor  # [F] into B * L: where each frame is predicted
    owners: Tensor  # [F] its example
    targets: Tensor  # [F, 37]
    weights: Tensor  # [F]
    text_starts: list[int]  # the position of each example's first text token
    frame_starts: list[int]  # and the position that predicts its frame 0, two after its last text token

    @property
    def spoken(self) -> Tensor:
        """[F] false at END, which has no acoustic codes."""
        return self.targets[:, 0] != END

    def at_frames(self, states: Tensor) -> Tensor:
        """[B, L, ·] to [F, ·]."""
        return states.flatten(0, 1).index_select(0, self.positions)


def collate(examples: Sequence[Example], layout: Layout, device: torch.device) -> Batch:
    """Each row is the prompt that the engine would be given, and then the frames."""
    control = layout.tokenizer.get_special_token
    audio, begin = control("[AUDIO]"), control("[BEGIN_AUDIO]")
    sequences, fed, rows, text_starts, frame_starts = [], [], [torch.zeros(1, layout.params.dim)], [], []
    for example in examples:
        if example.reference.is_floating_point():
            first = sum(map(len, rows))
            voice = [~row for row in range(first, first + len(example.reference))]
            rows.append(example.reference.float())
        else:
            fed.append(with_end(example.reference))
            voice = [audio] * len(fed[-1])
        fed.append((example.codes if example.inputs is None else example.inputs).int())
        prompt = [layout.params.multimodal.bos_token_id, begin, *voice, control("[NEXT_AUDIO_TEXT]")]
        text_starts.append(len(prompt))
        prompt += [*layout.tokenizer.encode(example.text, bos=False, eos=False), control("[REPEAT_AUDIO_TEXT]"), begin]
        frame_starts.append(len(prompt) - 1)
        sequences.append(prompt + [audio] * len(example.codes))
    length = max(map(len, sequences))
    tokens = torch.from_numpy(np.array([sequence + [0] * (length - len(sequence)) for sequence in sequences]))
    positions = torch.cat(
        [torch.arange(start, len(sequences[row])) + row * length for row, start in enumerate(frame_starts)]
    )
    targets = torch.cat([with_end(example.codes) for example in examples]).long()
    frame_weights = torch.cat([_weights(example) for example in examples])
    return Batch(
        tokens=tokens.to(device),
        rows=torch.cat(rows).to(device),
        fed=torch.cat(fed).to(device),
        positions=positions.to(device),
        owners=(positions // length).to(device),
        targets=targets.to(device),
        weights=frame_weights.to(device),
        text_starts=text_starts,
        frame_starts=frame_starts,
    )


def _weights(example: Example) -> Tensor:
    weights = torch.ones(len(example.codes)) if example.weights is None else example.weights.float()
    return F.pad(weights, (0, 1), value=float(example.ended))


class Speaker:
    """The backbone and the flow head, built for one step."""

    def __init__(self, weights: Weights, params: Params, ops: SequenceOps | None = None) -> None:
        self._audio, self.ops = params.multimodal.audio, ops or SequenceOps(params)
        self.backbone = Backbone(weights, params)
        self.flow = FlowHead(weights.under("acoustic_transformer"), self._audio, steps=1)

    def embed(self, batch: Batch) -> Tensor:
        """[B, L, D]."""
        tokens = batch.tokens.flatten()
        frames = (tokens == self._audio.audio_token_id).nonzero()[:, 0]
        x = self.backbone.embed_prompt(tokens, batch.rows).index_copy(0, frames, self.backbone.embed_frames(batch.fed))
        return x.unflatten(0, batch.tokens.shape)

    def hidden_states(self, batch: Batch) -> Tensor:
        """[B, L, D]."""
        return self.ops.hidden_states(self.backbone, self.embed(batch))

    def semantic_errors(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """[N] cross-entropies, from `hidden` [N, D] and the frames [N, 37] that it should predict."""
        return F.cross_entropy(self.flow.semantic_logits(hidden), targets[:, 0] - END, reduction="none")

    def acoustic_values(self, frames: Tensor) -> Tensor:
        """[N, 37] to [N, 36] within -1 and 1."""
        return (frames[:, 1:] - CODE_OFFSET) * (2 / (self._audio.acoustic_codebook_size - 1)) - 1

    def flow_errors(self, hidden: Tensor, values: Tensor, times: Tensor, noise: Tensor) -> Tensor:
        """[N] squared velocity errors, each a mean over the 36 `values`, on the straight path from `noise` to them."""
        velocity = self.flow.velocity(self.ops, torch.lerp(noise, values, times[:, None]), times, hidden)
        return (velocity - (values - noise)).square().mean(1)

    def losses(self, batch: Batch, hidden: Tensor | None = None) -> dict[str, Tensor]:
        """The two weighted means. `hidden` is [F, D], where the caller has it already."""
        hidden = batch.at_frames(self.hidden_states(batch)) if hidden is None else hidden
        semantic = weighted_mean(self.semantic_errors(hidden, batch.targets), batch.weights)
        chosen = batch.spoken & (batch.weights > 0)
        hidden, values = hidden[chosen], self.acoustic_values(batch.targets[chosen])
        times, dice = torch.rand(2, len(hidden), device=hidden.device)
        errors = self.flow_errors(
            hidden * (dice >= CONDITION_DROPOUT)[:, None], values, times, torch.randn_like(values)
        )
        return {"semantic": semantic, "flow": weighted_mean(errors, batch.weights[chosen])}


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp_min(1e-6)
