# mypy: allow-untyped-decorators
"""Triton kernels. `fused.py` launches them, and `ops.py` says in PyTorch what each computes.

Arithmetic is float32 throughout. Sizes are compile-time constants, and a `BLOCK` is one rounded up to a power of two.
"""

import triton
import triton.language as tl


@triton.jit
def add_norm(
    x: tl.tensor, branch: tl.tensor, weight: tl.tensor, total: tl.tensor, normed: tl.tensor, eps: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, ADD: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.arange(0, BLOCK)
    inside, places = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(x + places, inside, 0.0).to(tl.float32)
    if ADD:
        row += tl.load(branch + places, inside, 0.0).to(tl.float32)
        tl.store(total + places, row, inside)
    row *= tl.rsqrt(tl.sum(row * row) / WIDTH + eps)
    tl.store(normed + places, row * tl.load(weight + columns, inside, 0.0), inside)


@triton.jit
def swiglu(
    gate_up: tl.tensor, out: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gate = tl.load(gate_up + row * 2 * WIDTH + columns, inside, 0.0).to(tl.float32)
    up = tl.load(gate_up + (row * 2 + 1) * WIDTH + columns, inside, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def rope_store(
    qkv: tl.tensor, turns: tl.tensor, cells: tl.tensor, cache: tl.tensor, queries: tl.tensor,
    GROUPS: tl.constexpr, SHARE: tl.constexpr, SIZE: tl.constexpr, SHARE_BLOCK: tl.constexpr, SIZE_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each row and key head, with the SHARE query heads that use it."""
    row, group = tl.program_id(0), tl.program_id(1)
    columns, heads = tl.arange(0, SIZE_BLOCK), tl.arange(0, SHARE_BLOCK)[:, None]
    inside, partners = columns < SIZE, columns ^ 1
    cos = tl.load(turns + row * SIZE + (columns & -2), inside, 0.0)
    sin = tl.load(turns + row * SIZE + (columns | 1), inside, 0.0) * (2 * (columns & 1) - 1)
    qkv += row * GROUPS * (SHARE + 2) * SIZE

    starts, wanted = (group * SHARE + heads) * SIZE, (heads < SHARE) & inside[None, :]
    query = tl.load(qkv + starts + columns[None, :], wanted, 0.0).to(tl.float32) * cos[None, :]
    query += tl.load(qkv + starts + partners[None, :], wanted, 0.0).to(tl.float32) * sin[None, :]
    tl.store(queries + row * GROUPS * SHARE * SIZE + starts + columns[None, :], query, wanted)

    qkv += (GROUPS * SHARE + group) * SIZE
    cache += (tl.load(cells + row).to(tl.int64) * 2 * GROUPS + group) * SIZE
    key = tl.load(qkv + columns, inside, 0.0).to(tl.float32) * cos
    key += tl.load(qkv + partners, inside, 0.0).to(tl.float32) * sin
    tl.store(cache + columns, key, inside)
    tl.store(cache + GROUPS * SIZE + columns, tl.load(qkv + GROUPS * SIZE + columns, inside, 0.0), inside)


@triton.jit
def paged_attention(
    queries: tl.tensor, cache: tl.tensor, locations: tl.tensor, slots: tl.tensor, positions: tl.tensor, out: tl.tensor,
    log_totals: tl.tensor, scale: tl.tensor,
    CONTEXT: tl.constexpr, LENGTH: tl.constexpr, GROUPS: tl.constexpr, SHARE: tl.constexpr, SIZE: tl.constexpr,
    SPLITS: tl.constexpr, ROW_BLOCK: tl.constexpr, KEY_BLOCK: tl.constexpr, SIZE_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each tile, key head and split of the keys. `out` is [N, H, SPLITS, d], `log_totals` one less."""
    tile, group, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows, columns = tl.arange(0, ROW_BLOCK), tl.arange(0, SIZE_BLOCK)[None, :]
    real, tokens = rows < LENGTH * SHARE, tile * LENGTH + rows // SHARE
    heads = (tokens * GROUPS + group) * SHARE + rows % SHARE
    wanted = real[:, None] & (columns < SIZE)
    query = tl.load(queries + heads[:, None] * SIZE + columns, wanted, 0.0)
    last_visible = tl.load(positions + tokens, real, 0)
    end = tl.load(positions + tile * LENGTH + LENGTH - 1) + 1
    locations += tl.load(slots + tile) * CONTEXT

    peak = tl.full([ROW_BLOCK], -1e30, tl.float32)  # finite, so that a split with no visible key gives no NaN
    total = tl.zeros([ROW_BLOCK], tl.float32)
    attended = tl.zeros([ROW_BLOCK, SIZE_BLOCK], tl.float32)
    for start in range(split * KEY_BLOCK, end, SPLITS * KEY_BLOCK):
        reach = start + tl.arange(0, KEY_BLOCK)
        cells = tl.load(locations + reach, reach < end, 0).to(tl.int64)
        places = cache + (cells[:, None] * 2 * GROUPS + group) * SIZE + columns
        written = (reach < end)[:, None] & (columns < SIZE)
        scores = tl.dot(query, tl.trans(tl.load(places, written, 0.0)), input_precision="ieee") * scale
        scores = tl.where(reach[None, :] <= last_visible[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shares, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        values = tl.load(places + GROUPS * SIZE, written, 0.0)
        attended = attended * decay[:, None] + tl.dot(shares.to(values.dtype), values, input_precision="ieee")
        total, peak = total * decay + tl.sum(shares, 1), new_peak

    total = tl.maximum(total, 1e-30)
    tl.store(out + (heads[:, None] * SPLITS + split) * SIZE + columns, attended / total[:, None], wanted)
    if SPLITS > 1:
        tl.store(log_totals + heads * SPLITS + split, peak + tl.log(total), real)


@triton.jit
def merge_splits(
    parts: tl.tensor, log_totals: tl.tensor, out: tl.tensor,
    SIZE: tl.constexpr, SPLITS: tl.constexpr, SIZE_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    head, columns = tl.program_id(0), tl.arange(0, SIZE_BLOCK)
    splits = head * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + splits)
    shares = tl.exp(logs - tl.max(logs))
    values = tl.load(parts + splits[:, None] * SIZE + columns[None, :], columns[None, :] < SIZE, 0.0)
    tl.store(out + head * SIZE + columns, tl.sum(values * shares[:, None], 0) / tl.sum(shares), columns < SIZE)


@triton.jit
def flow_tokens(
    state: tl.tensor, time: tl.tensor, condition: tl.tensor, x: tl.tensor, qkv: tl.tensor, eps: tl.tensor,
    WIDTH: tl.constexpr, QKV_WIDTH: tl.constexpr, BLOCK: tl.constexpr, QKV_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each stream and each of the six (token, branch) pairs."""
    stream, kind = tl.program_id(0), tl.program_id(1)
    row, source = kind * tl.num_programs(0) + stream, time
    if kind < 2:
        source = state + stream * (WIDTH + QKV_WIDTH)
    if kind >= 4:
        source = condition + stream * (WIDTH + QKV_WIDTH)
    columns, qkv_columns = tl.arange(0, BLOCK), tl.arange(0, QKV_BLOCK)
    token = tl.where(kind < 5, tl.load(source + columns, columns < WIDTH, 0.0), 0.0)
    projected = tl.where(kind < 5, tl.load(source + WIDTH + qkv_columns, qkv_columns < QKV_WIDTH, 0.0), 0.0)
    projected *= tl.where(kind < 2, tl.rsqrt(tl.sum(token * token) / WIDTH + eps), 1.0)
    tl.store(x + row * WIDTH + columns, token, columns < WIDTH)
    tl.store(qkv + row * QKV_WIDTH + qkv_columns, projected, qkv_columns < QKV_WIDTH)


@triton.jit
def three_token_attention(
    queries: tl.tensor, keys_values: tl.tensor, out: tl.tensor, query_stride: tl.tensor, key_stride: tl.tensor,
    scale: tl.tensor,
    TOKENS: tl.constexpr, GROUPS: tl.constexpr, SHARE: tl.constexpr, SIZE: tl.constexpr, SHARE_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """One program for each triple and key head. The first TOKENS tokens have queries."""
    triple, group, triples = tl.program_id(0), tl.program_id(1), tl.num_programs(0)
    heads, columns = tl.arange(0, SHARE_BLOCK)[:, None], tl.arange(0, SIZE_BLOCK)[None, :]
    inside = columns < SIZE
    first = keys_values + triple * key_stride + group * SIZE + columns
    second, third = first + triples * key_stride, first + 2 * triples * key_stride
    key0 = tl.load(first, inside, 0.0).to(tl.float32)
    key1 = tl.load(second, inside, 0.0).to(tl.float32)
    key2 = tl.load(third, inside, 0.0).to(tl.float32)
    value0 = tl.load(first + GROUPS * SIZE, inside, 0.0).to(tl.float32)
    value1 = tl.load(second + GROUPS * SIZE, inside, 0.0).to(tl.float32)
    value2 = tl.load(third + GROUPS * SIZE, inside, 0.0).to(tl.float32)
    places, wanted = (group * SHARE + heads) * SIZE + columns, (heads < SHARE) & inside
    for token in tl.static_range(TOKENS):
        row = token * triples + triple
        query = tl.load(queries + row * query_stride + places, wanted, 0.0).to(tl.float32) * scale
        score0, score1, score2 = tl.sum(query * key0, 1), tl.sum(query * key1, 1), tl.sum(query * key2, 1)
        peak = tl.maximum(score0, tl.maximum(score1, score2))
        share0, share1, share2 = tl.exp(score0 - peak), tl.exp(score1 - peak), tl.exp(score2 - peak)
        attended = share0[:, None] * value0 + share1[:, None] * value1 + share2[:, None] * value2
        tl.store(out + row * GROUPS * SHARE * SIZE + places, attended / (share0 + share1 + share2)[:, None], wanted)


@triton.jit
def euler(
    x: tl.tensor, velocities: tl.tensor, cfg: tl.tensor, out: tl.tensor, dt: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    stream, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, places, strength = columns < WIDTH, stream * WIDTH + columns, tl.load(cfg + stream)
    conditional = tl.load(velocities + places, inside, 0.0)
    unconditional = tl.load(velocities + tl.num_programs(0) * WIDTH + places, inside, 0.0)
    step = (strength * conditional + (1 - strength) * unconditional) * dt
    tl.store(out + places, tl.load(x + places, inside, 0.0) + step, inside)


@triton.jit
def fp8_rows(
    x: tl.tensor, levels: tl.tensor, scales: tl.tensor,
    LARGEST: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.arange(0, BLOCK)
    inside, places = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(x + places, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(row)), 1e-12) / LARGEST
    tl.store(scales + tl.program_id(0), scale)
    tl.store(levels + places, row / scale, inside)
