"""Devices, precisions and memory."""

from dataclasses import replace

import pytest
import torch

from tests.engine.harness import FIXTURE, load
from voxtral_rt.engine import capacity, devices
from voxtral_rt.engine.startup import describe, start_engine
from voxtral_rt.errors import DeviceError
from voxtral_rt.messages import EngineConfig

CPU, RELEASED_PARAMETERS = torch.device("cpu"), 4_002_000_000


def start(**options):
    return start_engine(EngineConfig(folder=str(FIXTURE), **{"device": "cpu"} | options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "cuda:99 is not available.*--device cpu"),
        ({"device": "tpu"}, "Unknown device 'tpu'"),
        ({"precision": "fp8"}, "needs a GPU"),
    ],
)
def test_what_the_machine_lacks_is_named(options, message):
    with pytest.raises(DeviceError, match=message):
        start(**options)


def test_auto_precision_on_a_cpu_depends_on_size():
    assert devices.choose_precision("auto", CPU, 5_000_000) == "float32"
    assert devices.choose_precision("auto", CPU, RELEASED_PARAMETERS) == "bfloat16"


def test_too_little_memory_is_refused_before_loading(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 100_000)
    with pytest.raises(DeviceError, match=r"Too little memory: the model needs .* int8 needs less"):
        start()


@pytest.mark.parametrize(
    ("seconds", "streams"),
    [(lambda rows: 0.01 + rows / 1000, 41), (lambda rows: 0.05 * rows, 1), (lambda rows: 0.2, 1)],
)
def test_max_streams_comes_from_timing_and_is_never_zero(monkeypatch, caplog, seconds, streams):
    monkeypatch.setattr(capacity, "step_seconds", lambda runner, plan: seconds(len(plan.slots)))
    assert describe(start()).max_streams == streams
    assert ("0.40 times real time" in caplog.text) == (seconds(1) > 0.08)


def test_the_cache_fits_free_memory(monkeypatch):
    networks, free = load(), 300_000_000
    monkeypatch.setattr(capacity, "free_bytes", lambda device: free)
    wanted = replace(capacity.batch_limits(CPU), live_streams=40)

    shrunk, pooled = (capacity.fit_memory(networks, wanted, may_shrink=choice) for choice in (True, False))
    assert 1 < shrunk.live_streams < 40 and shrunk.stream_pages * 16 == 1536
    assert (pooled.live_streams, pooled.stream_pages) == (40, 0)
    for limits in (shrunk, pooled):
        pages = (limits.slots - 1) * limits.stream_pages + limits.spare_pages
        assert 4096 <= pages * 16 < (free - 249_000_000) / networks.backbone.cell_bytes
    with pytest.raises(DeviceError, match=r"Too little memory for 4000 streams \(max_streams\)"):
        capacity.fit_memory(networks, replace(wanted, live_streams=4000), may_shrink=False)
