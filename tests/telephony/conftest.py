import pytest

from bench.paced_engine import PacedRuntime


@pytest.fixture(scope="session")
async def tone(anyio_backend):
    """The stand-in engine, which makes about 80 ms of tone for each character."""
    async with PacedRuntime(step_seconds=0.001) as runtime:
        yield runtime
