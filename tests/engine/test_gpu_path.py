"""The GPU's code path: on a GPU where there is one, and as far as a CPU can check it everywhere."""

import os
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from bench.random_model import RELEASED_PARAMS, random_networks
from tests.engine.fake_lanes import ReplayLane
from tests.engine.harness import DATA, LIMITS, Driver, check_golden_batch, golden_noise, load
from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.devices import choose_device
from voxtral_rt.engine.lanes import Lane
from voxtral_rt.engine.runner import Runner
from voxtral_rt.engine.selfcheck import self_check
from voxtral_rt.engine.startup import choose_ops
from voxtral_rt.errors import DeviceError
from voxtral_rt.model.networks import Networks
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import read_params

triton = pytest.importorskip("triton", reason="Triton is built for Linux only")

from tests.engine import on_device  # noqa: E402
from voxtral_rt.model.fused import FusedOps  # noqa: E402

ROOT, META = DATA.parent.parent, torch.device("meta")
TRITON_TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int32: "*i32", torch.float8_e4m3fn: "*fp8e4nv"}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("check", on_device.ALL)
def test_on_a_gpu(check):
    choose_device("cuda")
    check("cuda")


@pytest.mark.parametrize(
    "check",
    [
        *on_device.KERNELS,
        pytest.param(on_device.check_the_self_check_passes, marks=pytest.mark.slow),
        pytest.param(on_device.check_golden_start, marks=pytest.mark.slow),
    ],
)
def test_under_the_interpreter(check):
    command = [sys.executable, "-m", on_device.__name__, "cpu", check.__name__]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class LaunchNotingOps(FusedOps):
    def __init__(self):
        self.launches = {}

    def launch(self, kernel, grid, *arguments, **constants):
        kinds = [
            TRITON_TYPES[a.dtype] if isinstance(a, torch.Tensor) else {int: "i32", float: "fp32"}[type(a)]
            for a in arguments
        ]
        self.launches[kernel, tuple(kinds), tuple(constants.items())] = None


def step_on_meta(precision, ops, rows):
    """Every stage at the released size (with two backbone layers, which are all alike), with no values to read."""
    params = msgspec.structs.replace(read_params(RELEASED_PARAMS), n_layers=2)
    limits = replace(LIMITS, live_streams=rows, batch_rows=rows, prefill_tiles=min(rows, 128))
    runner = Runner(random_networks(params, META, precision, ops), ops, limits, cells=1_200_000)
    with torch.inference_mode():
        for stage, width in [(runner.prefill, 20), (runner.backbone, 2), (runner.flow, 39), (runner.codec, 2)]:
            stage.run(np.zeros((limits.prefill_tiles if stage is runner.prefill else rows, width), np.int32), 4096)
    return runner


@pytest.mark.parametrize("precision", ["bfloat16", "fp8"])
def test_the_released_size_step_never_reads_a_value(precision):
    runner = step_on_meta(precision, Ops(), 512)
    assert runner.pcm.shape == (512, 1920)
    assert runner.cache[0].shape[1:] == (2, 8, 128)


@pytest.mark.parametrize(
    ("precision", "batches"),
    [
        ("bfloat16", [1]),
        pytest.param("fp8", [1, 8, 16, 256], marks=pytest.mark.slow),
        pytest.param("float32", [1], marks=pytest.mark.slow),
    ],
)
def test_every_launch_of_the_released_size_compiles_for_sm_90(precision, batches):
    from triton.backends.compiler import GPUTarget

    ops = LaunchNotingOps()
    for rows in batches:
        step_on_meta(precision, ops, rows)
    for kernel, kinds, constants in ops.launches:
        options = {name: value for name, value in constants if name.startswith("num_")}
        sizes = {name: value for name, value in constants if name not in options}
        signature = dict(zip(kernel.arg_names, kinds, strict=False)) | dict.fromkeys(sizes, "constexpr")
        aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(kinds) if kind.startswith("*")}
        source = triton.compiler.ASTSource(kernel, signature, sizes, aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared < 99 * 1024  # what a consumer card allows a block
    assert len({kernel for kernel, _, _ in ops.launches}) == 8 + (precision == "fp8")


def test_replayed_operators_in_padded_buckets_give_the_golden_waveforms(monkeypatch):
    networks = load()
    monkeypatch.setattr(networks, "params", msgspec.structs.replace(networks.params, max_seq_len=160))
    limits = replace(LIMITS, batch_rows=4, prefill_tiles=2)
    driver = Driver(networks, limits, capture=True, noise=golden_noise, lane=lambda device: ReplayLane())
    monkeypatch.setattr(driver.engine.runner, "networks", Networks.__new__(Networks))  # the model code cannot run
    driver.engine.runner.networks.device = networks.device
    check_golden_batch(driver)


@pytest.mark.parametrize(("operator", "part"), [("paged_attention", "prefill"), ("three_token_attention", "flow head")])
def test_the_self_check_names_a_wrong_part_and_the_way_round_it(operator, part):
    broken = Ops()
    setattr(broken, operator, lambda *arguments: getattr(Ops(), operator)(*arguments).flip(1))
    with pytest.raises(DeviceError, match=f"accelerated {part} differs.*'kernels'.*'none'"):
        self_check(Engine(load(), broken, LIMITS), graphed=True)


def test_the_self_check_leaves_the_engine_fit_for_use():
    driver = Driver(noise=golden_noise)
    self_check(driver.engine, graphed=False)
    assert driver.engine.self_checked
    check_golden_batch(driver)


def test_a_failed_capture_names_the_part_and_the_way_round_it():
    class FailingLane(Lane):
        def capture(self, work):
            raise RuntimeError("operation not permitted when stream is capturing")

    with pytest.raises(DeviceError, match=r"prefill could not be captured.*--acceleration kernels"):
        Driver(capture=True, lane=lambda device: FailingLane())


def test_kernels_that_cannot_run_name_the_way_round_them():
    with pytest.raises(DeviceError, match=r"need Triton.*--acceleration none"):
        choose_ops("graphs", torch.device("cpu"))


def test_the_gpu_side_imports_only_what_a_bare_image_has():
    script = """
import sys, msgspec, numpy, safetensors.torch, torch, triton.language, torch.utils._python_dispatch
before = {name.partition(".")[0] for name in sys.modules} | set(sys.stdlib_module_names)
import bench.gpu_check, bench.stages, bench.workloads, tests.engine.on_device
import voxtral_rt.engine.process, voxtral_rt.engine.startup
print(*sorted({name.partition(".")[0] for name in sys.modules} - before))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["bench", "tests", "voxtral_rt"], done.stderr


@pytest.mark.slow
def test_the_gpu_check_runs_through_on_a_cpu(tmp_path):
    command = [sys.executable, "bench/gpu_check.py", "--rehearse", "--out", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "measured -" not in done.stdout
