"""Engines are slow to start, so the tests share one for each checkpoint."""

import os
from pathlib import Path

import pytest

from voxtral_rt.model.checkpoint import Checkpoint

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or importing ONNX Runtime, as Pipecat does, reaches for the network

FIXTURE = Path(__file__).parent / "data" / "fixture"
MINI = Checkpoint.open("mini")  # it is trained again from time to time, so tests ask it for its voices
VOICE = MINI.voices[-1]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
async def local_runtime(anyio_backend):
    """Random weights: it makes noise, and has golden data."""
    from voxtral_rt import VoxtralRuntime

    async with VoxtralRuntime(FIXTURE / "model", device="cpu", precision="float32", max_streams=8) as runtime:
        yield runtime


@pytest.fixture(scope="session")
async def mini_runtime(anyio_backend):
    """It speaks English."""
    from voxtral_rt import VoxtralRuntime

    async with VoxtralRuntime("mini", device="cpu", max_streams=8) as runtime:
        yield runtime


@pytest.fixture
def runtime(local_runtime):
    """To run `tests/session/test_contract.py` on another runtime, import its tests and redefine this beside them."""
    return local_runtime
