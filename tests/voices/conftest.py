"""One engine and one enrolment process on the fixture, which has an encoder. Each test starts with an empty folder."""

import shutil

import pytest

from tests.server.serving import serving
from tests.voices.support import KEY, MODEL, SAMPLE
from voxtral_rt import VoxtralRuntime


@pytest.fixture(scope="package")
async def shared_runtime(anyio_backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store") / "voices"
    async with VoxtralRuntime(MODEL, "cpu", "float32", flow_steps=1, max_streams=8, voice_dir=folder) as runtime:
        yield runtime


@pytest.fixture
def local(shared_runtime):
    shutil.rmtree(shared_runtime.voice_dir, ignore_errors=True)
    return shared_runtime


@pytest.fixture(scope="package")
async def shared_server(shared_runtime):
    """On a second front end, as another worker is."""
    async with VoxtralRuntime.attach(shared_runtime.address) as worker, serving(worker, api_key=KEY) as server:
        worker.library.enroller = shared_runtime.library.enroller  # spares the tests a second start of torch
        yield server
        del worker.library.enroller


@pytest.fixture
def server(local, shared_server):
    return shared_server


@pytest.fixture
async def connected(server):
    async with VoxtralRuntime.connect(server.url, api_key=KEY) as runtime:
        yield runtime


@pytest.fixture(params=["local", "connected"])
def runtime(request, local, connected):
    return local if request.param == "local" else connected


@pytest.fixture
def folder(tmp_path):
    """Holds the voice `sample`."""
    (folder := tmp_path / "voices").mkdir()
    shutil.copy(SAMPLE, folder)
    return folder
