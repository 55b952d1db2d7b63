"""Checks of the accelerated path. Each takes a device: a GPU, or the CPU under `TRITON_INTERPRET=1`.

They use no pytest, so that `bench/gpu_check.py` can run them on a bare PyTorch image.
"""

import sys
import traceback
from dataclasses import replace

import torch

from tests.engine.harness import (
    FIXTURE,
    GOLDEN,
    LIMITS,
    Driver,
    check_golden_batch,
    golden_commands,
    golden_noise,
    load,
    relative_error,
)
from tests.engine.schedules import TWO_PLACES, check_random_schedule, check_voices_come_and_go
from voxtral_rt.engine.devices import choose_device
from voxtral_rt.engine.selfcheck import self_check
from voxtral_rt.messages import FRAME_SAMPLES, Allow
from voxtral_rt.model.fused import FusedOps
from voxtral_rt.model.linear import Fp8Linear
from voxtral_rt.model.ops import Ops, Tiles

# (query heads, key heads, head size, width): the released sizes, then sizes that are no power of two
SHAPES = [(32, 8, 128, 3072), (6, 2, 24, 200), (3, 3, 32, 48)]


def _dtypes(device):
    """The interpreter's `tl.dot` is wrong in bfloat16."""
    return [torch.float32] if device == "cpu" else [torch.float32, torch.bfloat16]


def _agree(operator, dtype, *arguments):
    """Both versions get their own copies, which are compared too, since `rope_store` writes to one."""
    results = []
    for ops in (FusedOps(), Ops()):
        copies = [a.clone() if isinstance(a, torch.Tensor) and a.is_contiguous() else a for a in arguments]
        result = getattr(ops, operator)(*copies)
        results.append([result, [a for a in copies if isinstance(a, torch.Tensor)]])
    tolerance = 1e-4 if dtype == torch.float32 else 3e-2
    torch.testing.assert_close(
        *results, atol=tolerance, rtol=tolerance, equal_nan=True, msg=lambda text: f"{operator} in {dtype}: {text}"
    )


def check_row_kernels_match_their_twins(device):
    torch.manual_seed(0)
    for dtype in _dtypes(device):
        for heads, groups, size, width in SHAPES:
            qkv_width = (heads + 2 * groups) * size
            x, weight = torch.randn(5, width, device=device), torch.randn(width, device=device)
            _agree("add_norm", dtype, x, None, weight, 0.01, dtype)
            _agree("add_norm", dtype, x, torch.randn_like(x, dtype=dtype), weight, 1e-5, torch.float32)
            _agree("swiglu", dtype, torch.randn(3, 2 * width, device=device, dtype=dtype))

            qkv = torch.randn(6, qkv_width, device=device, dtype=dtype)
            cache = torch.randn(20, 2, groups, size, device=device, dtype=dtype)
            cells = torch.tensor([3, 19, 0, 7, 8, 1], dtype=torch.int32, device=device)
            _agree("rope_store", dtype, qkv, torch.rand(6, size // 2, 2, device=device), cells, cache)
            for queries in (qkv[:, : heads * size], qkv[:2, : heads * size]):
                _agree("three_token_attention", dtype, queries, qkv[:, heads * size :], size)

            state, condition = torch.randn(2, 3, width + qkv_width, device=device)
            _agree("flow_tokens", dtype, 3 * state, torch.randn_like(state[0]), condition, width, 1e-5, dtype)
        x, cfg = torch.randn(9, 36, device=device), torch.tensor([1.2, 0.0, 2.5], device=device)
        _agree("euler", torch.float32, x[:3], x[3:], cfg, 1 / 7)


def check_paged_attention_matches_its_twin(device):
    """Few tiles split their keys and many do not. Cells beyond each stream's end hold NaN."""
    torch.manual_seed(0)
    cases = [(SHAPES[0], [300], 1), (SHAPES[0], [1, 40] * 16, 1), (SHAPES[1], [1, 33, 300], 1)]
    cases += [(SHAPES[0], [70], 16), (SHAPES[1], [5, 16, 37], 16), (SHAPES[2], [130, 2], 16)]
    for dtype in _dtypes(device):
        for (heads, groups, size, _), lengths, tile in cases:
            count, context = len(lengths), max(lengths) + 20
            locations = torch.randperm(count * context, device=device).int().view(count, context)
            slots = torch.randperm(count, device=device).int()
            cache = torch.randn(count * context, 2, groups, size, device=device, dtype=dtype)
            for slot, length in zip(slots, lengths, strict=True):
                cache[locations[slot, length:]] = torch.nan
            positions = [[min(max(0, length - tile) + i, length - 1) for i in range(tile)] for length in lengths]
            tiles = Tiles(slots, torch.tensor(positions, device=device).int(), slots, locations, context)
            queries = torch.randn(count * tile, heads, size, device=device, dtype=dtype)
            assert Ops().paged_attention(queries, cache, tiles).isfinite().all()
            _agree("paged_attention", dtype, queries, cache, tiles)


def check_fp8_rows_restore_their_values(device):
    x = torch.randn(4, 200, device=device) * torch.tensor([[1e-3], [1.0], [300.0], [0.0]], device=device)
    (levels, scales), (_, wanted_scales) = FusedOps().fp8_rows(x), Ops().fp8_rows(x)
    torch.testing.assert_close(scales, wanted_scales)
    assert ((levels.float() * scales - x).norm(dim=1) <= 0.15 * x.norm(dim=1)).all()


def check_fp8_products_are_close(device):
    if torch.cuda.get_device_capability() >= (8, 9):
        matrix = torch.randn(96, 256, device=device, dtype=torch.bfloat16)
        for rows in (1, 6, 300):
            x = torch.randn(rows, 256, device=device, dtype=torch.bfloat16)
            assert (Fp8Linear(matrix, FusedOps())(x) - x @ matrix.T).norm() < 0.06 * (x @ matrix.T).norm()


def check_the_self_check_passes(device):
    for precision in ["float32"] if device == "cpu" else ["float32", "bfloat16"]:
        limits = replace(LIMITS, batch_rows=2 if device == "cpu" else 8)  # the interpreter is slow
        driver = Driver(load(FIXTURE, precision, device), limits, FusedOps(), capture=device != "cpu")
        self_check(driver.engine, graphed=True)


def check_golden_start(device):
    """As much of a golden case as the interpreter can afford."""
    driver = Driver(load(FIXTURE, "float32", device), ops=FusedOps(), noise=golden_noise)
    driver.send(*golden_commands(0), Allow(0, 6))
    assert relative_error(driver.run().waveform(0), GOLDEN["case0.waveform"][: 6 * FRAME_SAMPLES]) < 1e-4


def check_golden_parity(device):
    for ops, capture in [(Ops(), False), (FusedOps(), False), (FusedOps(), True)]:
        check_golden_batch(Driver(load(FIXTURE, "float32", device), ops=ops, capture=capture, noise=golden_noise))


def check_graphed_overlapped_streams_equal_serial_ones(device):
    for seed in (1, 2):  # no code of theirs is a close call, which two devices could round differently
        check_random_schedule(Driver(load(FIXTURE, "float32", device), ops=FusedOps(), capture=True), seed)


def check_voices_loaded_under_graphs(device):
    check_voices_come_and_go(Driver(load(FIXTURE, "float32", device), TWO_PLACES, FusedOps(), capture=True))


KERNELS = [
    check_row_kernels_match_their_twins,
    check_paged_attention_matches_its_twin,
    check_fp8_rows_restore_their_values,
]
ALL = [
    check_golden_parity,
    *KERNELS,
    check_the_self_check_passes,
    check_fp8_products_are_close,
    check_graphed_overlapped_streams_equal_serial_ones,
    check_voices_loaded_under_graphs,
]

if __name__ == "__main__":  # DEVICE [CHECK ...]
    device, failures = sys.argv[1], 0
    choose_device(device)
    for check in [globals()[name] for name in sys.argv[2:]] or ALL:
        try:
            check(device)
            print("passed", check.__name__)
        except Exception:
            traceback.print_exc()
            print("FAILED", check.__name__)
            failures += 1
    sys.exit(failures)
