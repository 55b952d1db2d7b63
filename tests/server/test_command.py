"""`voxtral-rt serve` as a process."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys

import psutil
import pytest
from click.testing import CliRunner

from tests.server.client import TEXT, error_name, eventually, http, metrics, opened, post_speech
from tests.server.serving import serve_process
from voxtral_rt.cli import main

pytestmark = pytest.mark.anyio
STAND_IN = ("-m", "bench.server", "serve")


def test_another_address_needs_a_key():
    result = CliRunner().invoke(main, ["serve", "--model", "mini", "--host", "0.0.0.0"], env={"VOXTRAL_RT_API_KEY": ""})
    assert result.exit_code == 1 and "--api-key" in result.output


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_port_that_is_taken_is_a_plain_error(workers):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = str(taken.getsockname()[1])
        result = CliRunner().invoke(main, ["serve", "--model", "mini", "--port", port, "--workers", workers])
    assert result.exit_code == 1 and "in use" in result.output


@pytest.mark.parametrize("command", ["serve", "demo"])
@pytest.mark.parametrize(("value", "port"), [("9000", 9000), ("tcp://127.0.0.1:80", 8000)])
def test_the_variable_that_kubernetes_sets_for_a_service_is_not_a_port(monkeypatch, command, value, port):
    monkeypatch.setenv("VOXTRAL_RT_PORT", value)
    assert main.get_command(None, command).make_context(command, []).params["port"] == port


def test_a_bad_model_ends_the_server_without_a_traceback(tmp_path):
    with serve_process("--model", tmp_path, until="starting") as server:
        assert server.process.wait(60) == 1
    assert "params.json" in server.lines[-1] and "Traceback" not in "".join(server.lines)


async def test_it_is_ready_after_warm_up_and_logs_no_text_or_key():
    key, words = {"Authorization": "Bearer hush-key"}, "My password is swordfish."
    arguments = ("--model", "mini", "--max-streams", 2, "--log-level", "debug")
    with serve_process(*arguments, until="starting", env={"VOXTRAL_RT_API_KEY": "hush-key"}) as server:
        async with http(server) as client:
            assert [(await client.get(path)).status_code for path in ("/readyz", "/healthz")] == [503, 200]
            server.wait_for("ready")
            assert (await client.get("/readyz?key=hush-key")).status_code == 200
        assert (await post_speech(server, key, input=words)).status_code == 200
        assert (await post_speech(server, key, input=words, voice="swordfish")).status_code == 400
        async with opened(server, {"additional_headers": key}) as connection:
            assert (await connection.say(words, turn_id="swordfish"))[-1]["status"] == "completed"
    assert server.process.returncode == 0
    assert not any("swordfish" in line or "hush-key" in line for line in server.lines)
    records = [json.loads(line) for line in server.lines if "slower than real time" not in line]
    assert [record["chars"] for record in records if record["event"] == "turn"] == [len(words)] * 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere one worker may take every connection")
async def test_workers_share_metrics_are_replaced_and_drain():
    with serve_process("--workers", 2, command=STAND_IN) as server:
        for _ in range(24):
            assert (await post_speech(server, input="Hi.")).status_code == 200
        assert len({server.wait_for("turn")["pid"] for _ in range(24)}) == 2
        assert {(await metrics(server))["turns_total:completed"] for _ in range(8)} == {24}

        started = next(record for record in map(json.loads, server.lines) if record["event"] == "worker_started")
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(16):
                await stack.enter_async_context(opened(server))
            os.kill(started["worker_pid"], signal.SIGKILL)
            server.wait_for("worker_started")
        await eventually(server, connections=0, **{"turns_total:completed": 24})

        children = psutil.Process(server.process.pid).children()
        async with contextlib.AsyncExitStack() as stack:
            callers = [await stack.enter_async_context(opened(server)) for _ in range(16)]
            for caller in callers:
                await caller.send("turn.start", turn_id="a")
                await caller.until("turn.started")
            server.process.terminate()
            server.wait_for("draining")
            for caller in callers:
                assert (await caller.say(TEXT, turn_id="a"))[-1]["status"] == "completed"
                events, code = await caller.rest()
                assert (error_name(events), code) == ("shutting_down", 1012)
        assert server.process.wait(60) == 0
    await assert_gone(children)


@pytest.mark.slow
async def test_workers_end_with_their_parent():
    with serve_process("--workers", 2, command=STAND_IN) as server:
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
    await assert_gone(children)


async def assert_gone(processes):
    assert len(processes) >= 2
    async with asyncio.timeout(60):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                while process.status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(0.05)
