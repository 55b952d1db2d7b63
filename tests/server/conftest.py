"""Most tests run on the stand-in engine, which is quick and makes a tone of about one frame for each character."""

import pytest

from bench.paced_engine import PacedRuntime
from tests.server.serving import serving


@pytest.fixture(scope="session")
async def paced(anyio_backend):
    async with PacedRuntime(step_seconds=0.001) as runtime:
        yield runtime


@pytest.fixture(scope="session")
async def narrow(anyio_backend):
    """An engine with room for one live turn. Tests may kill it, if they wait until it is back."""
    async with PacedRuntime(step_seconds=0.001, max_streams=1) as runtime:
        yield runtime


@pytest.fixture(scope="module")
async def server(paced):
    async with serving(paced) as server:
        yield server
