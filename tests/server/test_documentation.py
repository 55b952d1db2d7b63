"""The examples of protocol.md, http.md and server.md, run as they are written."""

import asyncio
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import anyio
import pytest
import uvicorn

from bench.paced_engine import PacedRuntime
from tests.server.client import TEXT, http, metrics, opened, post_speech
from tests.server.serving import Server
from voxtral_rt import VoxtralRuntime, VoxtralSession
from voxtral_rt.server import create_app

pytestmark = pytest.mark.anyio
DOCS = Path(__file__).parents[2] / "docs"
BLOCKS = [
    block
    for page in ("protocol.md", "http.md", "server.md")
    for block in re.findall(r"```(python|sh)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
]


@pytest.mark.parametrize(("language", "code"), [block for block in BLOCKS if "127.0.0.1:8000" in block[1]], ids=len)
async def test_client_examples(server, tmp_path, language, code):
    if language == "sh" and not shutil.which("curl"):
        pytest.skip("curl is not installed")
    program = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
    code = code.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
    result = await anyio.run_process([*program, code], cwd=tmp_path, env=os.environ | {"no_proxy": "*"}, check=False)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout or any(file.stat().st_size > 2_000 for file in tmp_path.iterdir())
    assert b'"error"' not in result.stdout


async def run_with_uvicorn(app, check):
    listening = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    serving = asyncio.create_task(server.serve([listening]))
    try:
        while not (server.started or serving.done()):
            await asyncio.sleep(0.02)
        await check(f"http://127.0.0.1:{listening.getsockname()[1]}")
    finally:
        server.should_exit = True
        await serving


async def test_the_app_mounted_in_fastapi(monkeypatch):
    monkeypatch.setenv("VOXTRAL_RT_API_KEY", "sesame")
    monkeypatch.setattr("voxtral_rt.VoxtralRuntime", PacedRuntime)
    exec(next(code for _, code in BLOCKS if "FastAPI" in code), example := {})

    async def check(url):
        mounted, key = Server(f"{url}/tts"), {"Authorization": "Bearer sesame"}
        async with http(mounted) as client:
            assert [(await client.get(path)).status_code for path in ("/readyz", "/metrics")] == [200, 401]
            token = (await client.post("/v1/audio/tokens", headers=key)).json()["token"]
            assert (await client.get("/metrics", headers={"Authorization": f"Bearer {token}"})).status_code == 401
        assert (await post_speech(mounted, key, input=TEXT)).content.startswith(b"RIFF")
        async with opened(mounted, {"additional_headers": key}) as connection:
            assert (await connection.say(TEXT))[-1]["status"] == "completed"
        async with VoxtralRuntime.connect(mounted.url, api_key="sesame") as remote, VoxtralSession(remote) as session:
            assert [chunk async for chunk in session.say(TEXT)]

    await run_with_uvicorn(example["app"], check)
    assert not example["runtime"].ready


async def test_the_app_alone_starts_and_closes_its_runtime():
    async def check(url):
        assert (await metrics(Server(url)))["engine_up"] == 1

    await run_with_uvicorn(create_app(runtime := PacedRuntime()), check)
    assert not runtime.ready
