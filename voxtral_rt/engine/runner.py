"""The device's side of a step: all per-stream tensors, and the four stages that read and write them.

A frame's codes feed back through `codes` on the device, so launching a step never waits for the one before it.
The codec has its own lane, and decodes step N while the backbone runs step N + 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from voxtral_rt.engine.lanes import Lane, Marker, new_lane
from voxtral_rt.engine.plan import SCRATCH, TILE_TOKENS, Floats, Ints, Limits, Outcome, Plan
from voxtral_rt.engine.stage import Stage
from voxtral_rt.messages import FRAME_SAMPLES, MAX_VOICE_ROWS
from voxtral_rt.model.networks import Networks
from voxtral_rt.model.ops import Ops, Tiles
from voxtral_rt.model.params import CODE_OFFSET, END


@dataclass
class Flight:
    """A launched step. It keeps alive what one lane hands to the other, until both are done with it."""

    plan: Plan
    done: Marker = field(init=False)
    device_sampled: Tensor = field(init=False)
    host_outcomes: Tensor = field(init=False)
    host_pcm: Tensor = field(init=False)

    def collect(self) -> tuple[Ints, Floats]:
        """Wait for each row's `Outcome` [B] and samples [B, 1920]."""
        self.done.synchronize()
        return self.host_outcomes.numpy(), self.host_pcm.numpy()


class Runner:
    def __init__(
        self, networks: Networks, ops: Ops, limits: Limits, cells: int, lane: Callable[[torch.device], Lane] = new_lane
    ) -> None:
        self.networks, self._ops = networks, ops
        params, device, slots, rows = networks.params, networks.device, limits.slots, limits.batch_rows
        acoustic = params.multimodal.audio.n_acoustic_codebook
        self.model_lane, self.codec_lane = lane(device), lane(device)

        # All of these are written in place: a captured graph would miss a rebound name.
        presets = len(networks.voice_rows)
        self.voice_rows = torch.empty(presets + limits.voice_places * MAX_VOICE_ROWS, params.dim, device=device)
        self.voice_rows[:presets] = networks.voice_rows
        # By slot.
        self.cache = networks.backbone.new_cache(cells)
        self.locations = torch.full((slots, params.context), SCRATCH, dtype=torch.int32, device=device)
        self.hidden = torch.zeros(slots, params.dim, device=device)
        self.codes = torch.full((slots, 1 + acoustic), CODE_OFFSET, dtype=torch.int32, device=device)
        self.history = networks.codec.new_history(slots)
        # By row of the batch. `sampled` and `to_decode` hold a frame's codes, then 1 if it is finite.
        self.acoustic_values = torch.zeros(rows, acoustic, device=device)
        self.sampled = torch.full((rows, 2 + acoustic), CODE_OFFSET, dtype=torch.int32, device=device)
        self.to_decode = self.sampled.clone()
        self.pcm = torch.zeros(rows, FRAME_SAMPLES, device=device)
        self.outcomes = torch.zeros(rows, dtype=torch.int32, device=device)

        tile = [SCRATCH, 0, 1, SCRATCH] + [0] * TILE_TOKENS
        self.prefill = Stage("prefill", self._prefill, tile, limits.prefill_tiles, self.model_lane, device)
        self.backbone = Stage("backbone", self._advance, [SCRATCH, 0], rows, self.model_lane, device)
        self.flow = Stage("flow head", self._sample, [SCRATCH] + [0] * (2 + acoustic), rows, self.model_lane, device)
        self.codec = Stage("codec", self._decode, [SCRATCH, 0], rows, self.codec_lane, device)
        self.stages = (self.prefill, self.backbone, self.flow, self.codec)
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # the lanes do not wait for the stream that filled these tensors

    @torch.inference_mode()
    def warm(self) -> None:
        for stage in self.stages:
            stage.warm()

    @torch.inference_mode()
    def capture(self) -> None:
        for stage in self.stages:
            stage.capture(self.networks.params.context)

    def launch(self, plan: Plan) -> Flight:
        flight, count = Flight(plan), len(plan.slots)

        def generate() -> None:
            self._load_voices(plan)
            self.map_cells(plan)
            self.prefill.run(plan.prefill, plan.span)
            self.backbone.run(plan.advance, plan.span)
            self.flow.run(flow_rows(plan))
            flight.device_sampled = self.sampled[:count].clone()  # the next step may overwrite it before the codec runs

        def decode() -> None:
            self.to_decode[:count] = flight.device_sampled
            self.codec.run(codec_rows(plan))
            flight.host_outcomes = self.codec_lane.fetch(self.outcomes[:count])
            flight.host_pcm = self.codec_lane.fetch(self.pcm[:count])

        flight.done = self.codec_lane.submit(decode, after=self.model_lane.submit(generate))
        return flight

    def map_cells(self, plan: Plan) -> None:
        if len(plan.mapped_slots):
            staged = (self.model_lane.staged(array) for array in (plan.mapped_slots, plan.mapped_cells))
            slots, cells = (tensor.to(self.networks.device, non_blocking=True) for tensor in staged)
            self.locations[slots] = cells

    def _load_voices(self, plan: Plan) -> None:
        for row, source in plan.voices:
            frames = self.model_lane.staged(source).to(self.networks.device, non_blocking=True)
            rows = frames if frames.is_floating_point() else self.networks.backbone.embed_frames(frames)
            self.voice_rows[row : row + len(rows)] = rows

    def _prefill(self, rows: Tensor, span: int) -> None:
        slots, first, used, targets = rows[:, :4].unbind(1)
        offsets = torch.arange(TILE_TOKENS, dtype=torch.int32, device=rows.device)
        positions = first[:, None] + torch.minimum(offsets, used[:, None] - 1)
        cells = self.locations[slots[:, None], positions].masked_fill(offsets >= used[:, None], SCRATCH)
        x = self.networks.backbone.embed_prompt(rows[:, 4:].flatten(), self.voice_rows)
        tiles = Tiles(slots, positions, cells.flatten(), self.locations, span)
        hidden = self.networks.backbone(self._ops, x, tiles, self.cache)
        self.hidden[targets] = hidden[torch.arange(len(rows), device=rows.device) * TILE_TOKENS + used - 1]

    def _advance(self, rows: Tensor, span: int) -> None:
        slots, positions = rows.T.contiguous()
        x = self.networks.backbone.embed_frames(self.codes[slots])
        tiles = Tiles(slots, positions[:, None], self.locations[slots, positions], self.locations, span)
        self.hidden[slots] = self.networks.backbone(self._ops, x, tiles, self.cache)

    def _sample(self, rows: Tensor, span: int) -> None:
        slots, may_end, floats = rows[:, 0], rows[:, 1], rows[:, 2:].view(torch.float32)
        flow, hidden = self.networks.flow, self.hidden[slots]
        logits = flow.semantic_logits(hidden)
        logits[:, 0].masked_fill_(may_end == 0, -torch.inf)
        best, choice = logits.max(1, keepdim=True)
        values = flow.solve(self._ops, hidden, floats[:, 1:].contiguous(), floats[:, 0].contiguous())
        finite = (best + values.sum(1, keepdim=True)).isfinite()
        sampled = torch.cat([choice.int() + END, flow.acoustic_codes(values), finite.int()], 1)
        self.codes[slots] = sampled[:, :-1]
        self.sampled[: len(rows)] = sampled
        self.acoustic_values[: len(rows)] = values

    def _decode(self, rows: Tensor, span: int) -> None:
        (slots, frames), sampled = rows.unbind(1), self.to_decode[: len(rows)]
        history = self.history.index_select(0, slots)
        pcm, history = self.networks.codec(self._ops, sampled[:, None, :-1], history, frames)
        self.history.index_copy_(0, slots.long(), history)
        self.pcm[: len(rows)] = pcm
        outcomes = (sampled[:, 0] == END).int() * Outcome.END.value
        failed = (sampled[:, -1] == 0) | ~pcm.sum(1).isfinite()
        self.outcomes[: len(rows)] = outcomes.masked_fill(failed, Outcome.NOT_FINITE.value)


def flow_rows(plan: Plan) -> Ints:
    """Floats travel as their bits, so that a stage needs one copy to the device."""
    return np.column_stack([plan.slots, plan.may_end, plan.cfg.view(np.int32), plan.noise.view(np.int32)])


def codec_rows(plan: Plan) -> Ints:
    return np.column_stack([plan.slots, plan.frames])
