"""The session's own tests, on a connected runtime."""

import pytest

from tests.server.serving import serving
from tests.session.test_contract import *  # noqa: F403
from voxtral_rt import VoxtralRuntime


@pytest.fixture(scope="module")
async def runtime(local_runtime):
    async with serving(local_runtime, api_key="k") as server, VoxtralRuntime.connect(server.url, api_key="k") as remote:
        yield remote
