"""`Ops` as Triton kernels: one launch for each operator, or two where attention is split."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv
from triton import next_power_of_2 as block

from voxtral_rt.model import kernels
from voxtral_rt.model.ops import Ops, Tiles

_BUSY_PROGRAMS = 256  # about two for each multiprocessor; with fewer, attention splits its keys
_MAX_SPLITS = 8
_DOT_MINIMUM = 16  # the smallest side that `tl.dot` takes


class FusedOps(Ops):
    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: object, **constants: object) -> None:
        kernel[grid](*arguments, **constants)

    def add_norm(
        self, x: Tensor, branch: Tensor | None, weight: Tensor, eps: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        x, (rows, width) = x.contiguous(), x.shape
        total, normed = x if branch is None else torch.empty_like(x), torch.empty_like(x, dtype=dtype)
        arguments = (x, x if branch is None else branch.contiguous(), weight, total, normed, eps)
        constants = {"WIDTH": width, "BLOCK": block(width), "ADD": branch is not None}
        self.launch(kernels.add_norm, (rows,), *arguments, **constants, num_warps=8)
        return total, normed

    def swiglu(self, gate_up: Tensor) -> Tensor:
        rows, width = len(gate_up), gate_up.shape[1] // 2
        out = gate_up.new_empty(rows, width)
        self.launch(kernels.swiglu, (rows, cdiv(width, 1024)), gate_up.contiguous(), out, WIDTH=width, BLOCK=1024)
        return out

    def rope_store(self, qkv: Tensor, turns: Tensor, cells: Tensor, cache: Tensor) -> Tensor:
        _, _, groups, size = cache.shape
        heads = qkv.shape[1] // size - 2 * groups
        queries, share = qkv.new_empty(len(qkv), heads, size), heads // groups
        arguments = (qkv.contiguous(), turns.contiguous(), cells.contiguous(), cache, queries)
        self.launch(kernels.rope_store, (len(qkv), groups), *arguments, **_head_sizes(groups, share, size), num_warps=2)
        return queries

    def paged_attention(self, queries: Tensor, cache: Tensor, tiles: Tiles) -> Tensor:
        (rows, heads, size), (count, length), groups = queries.shape, tiles.positions.shape, cache.shape[2]
        splits = min(_MAX_SPLITS, block(cdiv(_BUSY_PROGRAMS, count * groups)))
        out = queries.new_empty(rows, heads * size)
        parts = out if splits == 1 else queries.new_empty(rows, heads, splits, size, dtype=torch.float32)
        log_totals = queries.new_empty(rows, heads, splits, dtype=torch.float32)
        places = (tiles.locations, tiles.slots.contiguous(), tiles.positions.contiguous())
        sizes = {"SIZE": size, "SPLITS": splits, "SIZE_BLOCK": max(_DOT_MINIMUM, block(size))}
        self.launch(
            kernels.paged_attention,
            (count, groups, splits),
            *(queries.contiguous(), cache, *places, parts, log_totals, size**-0.5),
            **sizes,
            CONTEXT=tiles.locations.shape[1],
            LENGTH=length,
            GROUPS=groups,
            SHARE=heads // groups,
            ROW_BLOCK=max(_DOT_MINIMUM, block(length * heads // groups)),
            KEY_BLOCK=128 // cache.element_size(),  # fits the shared memory of consumer cards too
            num_stages=2,
        )
        if splits > 1:
            self.launch(kernels.merge_splits, (rows * heads,), parts, log_totals, out, **sizes, num_warps=2)
        return out

    def flow_tokens(
        self, state: Tensor, time: Tensor, condition: Tensor, width: int, eps: float, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        streams, qkv_width = len(state), state.shape[1] - width
        x, qkv = state.new_empty(6 * streams, width), state.new_empty(6 * streams, qkv_width, dtype=dtype)
        arguments = (state.contiguous(), time.contiguous(), condition.contiguous(), x, qkv, eps)
        constants = {"WIDTH": width, "QKV_WIDTH": qkv_width, "BLOCK": block(width), "QKV_BLOCK": block(qkv_width)}
        self.launch(kernels.flow_tokens, (streams, 6), *arguments, **constants, num_warps=8)
        return x, qkv

    def three_token_attention(self, queries: Tensor, keys_values: Tensor, size: int) -> Tensor:
        triples, groups = len(keys_values) // 3, keys_values.shape[1] // (2 * size)
        out, sizes = queries.new_empty(queries.shape), _head_sizes(groups, queries.shape[1] // (groups * size), size)
        arguments = (queries, keys_values, out, queries.stride(0), keys_values.stride(0), size**-0.5)
        tokens = len(queries) // triples
        self.launch(kernels.three_token_attention, (triples, groups), *arguments, **sizes, TOKENS=tokens, num_warps=2)
        return out

    def euler(self, x: Tensor, velocities: Tensor, cfg: Tensor, dt: float) -> Tensor:
        (streams, width), out = x.shape, x.new_empty(x.shape)
        arguments = (x.contiguous(), velocities.contiguous(), cfg.contiguous(), out, dt)
        self.launch(kernels.euler, (streams,), *arguments, WIDTH=width, BLOCK=block(width), num_warps=1)
        return out

    def fp8_rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        (rows, width), kind = x.shape, torch.float8_e4m3fn
        levels, scales = x.new_empty(x.shape, dtype=kind), x.new_empty(rows, 1, dtype=torch.float32)
        constants = {"LARGEST": torch.finfo(kind).max, "WIDTH": width, "BLOCK": block(width)}
        self.launch(kernels.fp8_rows, (rows,), x.contiguous(), levels, scales, **constants, num_warps=8)
        return levels, scales


def _head_sizes(groups: int, share: int, size: int) -> dict[str, int]:
    return {"GROUPS": groups, "SHARE": share, "SIZE": size, "SHARE_BLOCK": block(share), "SIZE_BLOCK": block(size)}
