"""One frame from one hidden state: the semantic code by argmax, the acoustic codes by guided flow matching.

The head sees three tokens: the flow's state, the time and the hidden state. Three savings leave its result unchanged:
- The time tokens and their first QKV are a table, and the hidden state's are computed once a frame.
- The state's first QKV is a 36-column matrix times the state, and serves both guidance branches.
- The last block computes a query, an output and a feed-forward layer for the first token alone.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.model.block import Block, read_qkv
from voxtral_rt.model.ops import Ops, finish_state_row
from voxtral_rt.model.params import CODE_OFFSET, END, AudioParams, padded_rows
from voxtral_rt.model.weights import Weights


class FlowHead:
    def __init__(self, weights: Weights, audio: AudioParams, steps: int) -> None:
        params = self._params = audio.flow
        self.steps, self._dtype, self._levels = steps, weights.dtype, audio.acoustic_codebook_size
        width, ids = params.dim, audio.semantic_codebook_size + CODE_OFFSET
        # EMPTY and the padding rows are live in the checkpoint, and must never win.
        semantic = weights.stored("semantic_codebook_output.weight", padded_rows(ids), params.input_dim)
        self._semantic = weights.exact_linear(semantic[END:ids], torch.float32)
        self._condition = weights.linear(weights.stored("llm_projection.weight", width, params.input_dim))
        self._norm = weights.float32("norm.weight", width)
        self._velocity = weights.float32("acoustic_codebook_output.weight", audio.n_acoustic_codebook, width)

        layers = [weights.under(f"layers.{index}") for index in range(params.n_layers)]
        self._blocks = [Block(layer, params) for layer in layers]
        first, *later = (read_qkv(layer, params) for layer in layers)
        self._query_width = params.n_heads * params.head_dim
        self._first_qkv = weights.linear(first)
        self._middle_qkv = [weights.linear(matrix) for matrix in later[:-1]]
        if later:
            self._last_query = weights.linear(later[-1][: self._query_width])
            self._last_keys_values = weights.linear(later[-1][self._query_width :])

        first = first.float() * self._blocks[0].attention_norm
        state = weights.float32("input_projection.weight", width, audio.n_acoustic_codebook)
        self._state = weights.exact_linear(torch.cat([state, first @ state]), torch.float32)
        time = weights.float32("time_projection.weight", width, width)
        tokens = _sinusoids((torch.arange(steps) / steps).to(weights.device), width) @ time.T
        self._times = torch.cat([tokens, F.rms_norm(tokens, [width], eps=params.norm_eps) @ first.T], 1)
        self._time = weights.linear(time) if weights.differentiable else None  # serving needs only the table

    def semantic_logits(self, hidden: Tensor) -> Tensor:
        """[B, D] to float32 [B, ·]. Column `i` is the code `END + i`."""
        return self._semantic(hidden)

    def solve(self, ops: Ops, hidden: Tensor, noise: Tensor, cfg: Tensor) -> Tensor:
        """Carry `noise` [B, 36] to the acoustic values, which are not yet clamped."""
        params, x = self._params, noise
        condition = self._with_qkv(ops, self._condition(hidden.to(self._dtype)))
        for time in self._times:
            rows, qkv = ops.flow_tokens(self._state(x), time, condition, params.dim, params.norm_eps, self._dtype)
            x = ops.euler(x, self._velocities(ops, rows, qkv), cfg, 1 / self.steps)
        return x

    def velocity(self, ops: Ops, state: Tensor, times: Tensor, hidden: Tensor) -> Tensor:
        """Unguided [N, 36], at `state` [N, 36] and any `times` [N]. A zero row of `hidden` is unconditional."""
        assert self._time, "the head was not built from differentiable weights"
        params, width = self._params, self._params.dim
        time = self._with_qkv(ops, self._time(_sinusoids(times, width).to(self._dtype)))
        condition = self._with_qkv(ops, self._condition(hidden.to(self._dtype)))
        rows = torch.cat([finish_state_row(self._state(state), width, params.norm_eps), time, condition])
        tokens, qkv = rows.split([width, rows.shape[1] - width], 1)
        return self._velocities(ops, tokens, qkv.to(self._dtype))

    def acoustic_codes(self, values: Tensor) -> Tensor:
        """Valid codes even for NaN, because they index tables before the host learns that the frame failed."""
        return ((values.nan_to_num().clamp(-1, 1) + 1) * ((self._levels - 1) / 2)).round().int() + CODE_OFFSET

    def _with_qkv(self, ops: Ops, token: Tensor) -> Tensor:
        """Each token followed by its first QKV, in float32."""
        token, normed = self._blocks[0].before_attention(ops, token.float(), None)
        return torch.cat([token, self._first_qkv(normed).float()], 1)

    def _velocities(self, ops: Ops, x: Tensor, qkv: Tensor) -> Tensor:
        """[R, 36] from the tokens `x` of R triples and their first QKV, both [3 * R, ·], token by token."""
        params, first_token, last = self._params, len(x) // 3, len(self._blocks) - 1
        branch = None
        for index, block in enumerate(self._blocks):
            if index:
                x, normed = block.before_attention(ops, x, branch)
            if 0 < index == last:
                queries, keys_values = self._last_query(normed[:first_token]), self._last_keys_values(normed)
            else:
                qkv = self._middle_qkv[index - 1](normed) if index else qkv
                queries, keys_values = qkv[:, : self._query_width], qkv[:, self._query_width :]
            if index == last:
                x, queries = x[:first_token], queries[:first_token]
            x, branch = block.after_attention(ops, x, ops.three_token_attention(queries, keys_values, params.head_dim))
        return F.linear(ops.add_norm(x, branch, self._norm, params.norm_eps, torch.float32)[1], self._velocity)


def _sinusoids(times: Tensor, width: int) -> Tensor:
    rates = torch.exp(-math.log(10_000) * torch.arange(width // 2, device=times.device) / (width // 2))
    angles = times[:, None] * rates
    return torch.cat([angles.cos(), angles.sin()], 1)
