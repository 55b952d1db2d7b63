"""The operators between the matrix products, in plain PyTorch. `fused.FusedOps` replaces each with a Triton kernel.

Letters: N rows, D model width, H query heads, G key/value heads, d head size.
The residual stream and every statistic are float32; `dtype` is what the matrix products take.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

# Attention gathers this much of the cache at a time: what stays in a CPU's cache, and what a GPU can spare.
_CPU_GATHER_BYTES, _GPU_GATHER_BYTES = 2**21, 2**29


@dataclass(frozen=True)
class Tiles:
    """Where a backbone pass's N = T * Q rows stand: T tiles, each of Q consecutive positions of one stream."""

    slots: Tensor  # [T]
    positions: Tensor  # [T, Q]; padding repeats the tile's last real position
    cells: Tensor  # [N] the KV cell that each row writes; padding writes the scratch cell
    locations: Tensor  # [all slots, context] the KV cell of each position of each slot
    span: int  # more than any position

    @cached_property
    def visible(self) -> tuple[Tensor, Tensor]:
        """The cells that each tile reads [T, span], and which of them each row may see [T, 1, Q, span]."""
        reach = torch.arange(self.span, device=self.positions.device)
        mask = reach <= self.positions[:, :, None]
        # Cells past a stream's end may hold NaN, which a mask does not cancel: read position 0 in their place.
        return self.locations[self.slots[:, None], reach * mask[:, -1]], mask[:, None]


def rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """RoPE: `heads` [N, ·, d] with adjacent pairs rotated by `turns` [N, d/2, (cos, sin)]."""
    pairs = torch.view_as_complex(heads.float().unflatten(2, (-1, 2)))
    return torch.view_as_real(pairs * torch.view_as_complex(turns)[:, None]).flatten(2).to(heads.dtype)


def finish_state_row(state: Tensor, width: int, eps: float) -> Tensor:
    """`state` holds the flow's state token and then its QKV, which this divides by the token's RMS."""
    token, qkv = state[:, :width], state[:, width:]
    return torch.cat([token, qkv * torch.rsqrt(token.square().mean(-1, keepdim=True) + eps)], 1)


class Ops:
    def add_norm(
        self, x: Tensor, branch: Tensor | None, weight: Tensor, eps: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """The residual `x + branch` [N, D], and its RMS norm in `dtype`."""
        if branch is not None:
            x = x + branch
        return x, torch.rms_norm(x, x.shape[1:], weight, eps).to(dtype)

    def swiglu(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, -1)
        return F.silu(gate) * up

    def rope_store(self, qkv: Tensor, turns: Tensor, cells: Tensor, cache: Tensor) -> Tensor:
        """Rotate Q and K by `turns`, and write K and V to `cache` [cells, 2, G, d].

        Returns the queries [N, H, d].
        """
        _, _, groups, size = cache.shape
        heads = qkv.unflatten(1, (-1, size))
        rotated = rotate(heads[:, :-groups], turns)
        cache[cells] = torch.stack([rotated[:, -groups:], heads[:, -groups:]], 1)
        return rotated[:, :-groups]

    def paged_attention(self, queries: Tensor, cache: Tensor, tiles: Tiles) -> Tensor:
        """Causal attention of `queries` [N, H, d] over their streams' cached positions. Returns [N, H * d]."""
        (count, length), (_, _, groups, size) = tiles.positions.shape, cache.shape
        cells, mask = tiles.visible
        grouped = queries.reshape(count, length, groups, -1, size).permute(0, 2, 3, 1, 4).flatten(2, 3)
        if grouped.shape[2] > length > 1:  # [T, G, H/G * Q, d]; with Q = 1 the mask broadcasts
            mask = mask.repeat(1, 1, grouped.shape[2] // length, 1)
        budget = _CPU_GATHER_BYTES if cache.is_cpu else _GPU_GATHER_BYTES
        step, parts = max(1, budget // (tiles.span * 2 * groups * size * cache.element_size())), []
        for part_queries, part_cells, part_mask in zip(
            grouped.split(step), cells.split(step), mask.split(step), strict=True
        ):
            keys, values = (
                cache.index_select(0, part_cells.flatten()).unflatten(0, (-1, tiles.span)).permute(2, 0, 3, 1, 4)
            )
            parts.append(F.scaled_dot_product_attention(part_queries, keys, values, part_mask))
        return torch.cat(parts).unflatten(2, (-1, length)).permute(0, 3, 1, 2, 4).reshape(count * length, -1)

    def flow_tokens(
        self, state: Tensor, time: Tensor, condition: Tensor, width: int, eps: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """The flow head's residual and first QKV, as rows [3 tokens, 2 branches, B] flattened.

        Each input row is a token (`width` wide) followed by its QKV. That of `state` [B, ·] still lacks the division
        by its token's RMS. `time` [·] serves all rows; `condition` [B, ·] is zero in the second branch.
        """
        state = finish_state_row(state, width, eps)
        time = time.expand_as(state)
        rows = torch.cat([state, state, time, time, condition, torch.zeros_like(condition)])
        return rows[:, :width].contiguous(), rows[:, width:].to(dtype)

    def three_token_attention(self, queries: Tensor, keys_values: Tensor, size: int) -> Tensor:
        """Unmasked attention within each of R triples. `keys_values` is [3 * R, 2 * G * d], token by token.

        `queries` is [3 * R, H * d], or [R, H * d] for the first token alone; the result has its shape.
        """
        triples, groups = len(keys_values) // 3, keys_values.shape[1] // (2 * size)
        keys, values = keys_values.float().view(3, 1, triples, 2, groups, 1, size).unbind(3)
        grouped = queries.float().view(len(queries) // triples, triples, groups, -1, size)
        shares = ((keys * grouped).sum(-1, keepdim=True) * size**-0.5).softmax(0)
        return (shares * values).sum(0).view(queries.shape).to(queries.dtype)

    def euler(self, x: Tensor, velocities: Tensor, cfg: Tensor, dt: float) -> Tensor:
        """One guided step of `x` [B, ·]. `velocities` [2 * B, ·] has the conditional branch first; `cfg` is [B]."""
        conditional, unconditional = velocities.chunk(2)
        return x + (cfg[:, None] * conditional + (1 - cfg[:, None]) * unconditional) * dt

    def fp8_rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` [N, ·] in 8-bit floats, and the scale [N, 1] that restores each row."""
        scales = x.abs().amax(1, keepdim=True).float().clamp_min(1e-12) / torch.finfo(torch.float8_e4m3fn).max
        return (x / scales).to(torch.float8_e4m3fn), scales
