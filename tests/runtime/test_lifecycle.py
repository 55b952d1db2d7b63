"""Starting, sharing, losing and closing the engine process. The stand-in engine starts quickly."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bench.paced_engine import PacedRuntime
from tests.conftest import FIXTURE
from tests.session.virtual import joined, read
from voxtral_rt import CheckpointError, EngineError, UsageError, VoxtralRuntime, VoxtralSession

pytestmark = pytest.mark.anyio
LONG = "Thanks for calling us today. " * 50


async def speak(runtime):
    async with VoxtralSession(runtime, seed=1) as session:
        return joined(await read(session.say("Thanks for calling.")))


def children():
    return {child.pid for child in psutil.Process().children()}


async def test_a_killed_engine_fails_its_turns_and_comes_back_for_every_front_end():
    async with PacedRuntime(step_seconds=0) as runtime, VoxtralRuntime.attach(runtime.address) as worker:
        expected = await speak(runtime)
        assert (worker.model, worker.info, await speak(worker)) == ("mini", runtime.info, expected)
        async with VoxtralSession(runtime) as first, VoxtralSession(worker) as second:
            speeches = [first.say(LONG), second.say(LONG)]
            for speech in speeches:
                await speech.admitted()
            assert (await worker.stats()).live_streams == 2
            os.kill(runtime.engine_pid, signal.SIGKILL)
            for speech in speeches:
                with pytest.raises(EngineError, match="died"):
                    await read(speech)
        for front_end in (runtime, worker):
            await front_end.wait_ready()
            assert (front_end.ready, front_end.restarts, await speak(front_end)) == (True, 1, expected)


async def test_closing_fails_waiting_turns_and_leaves_nothing_behind():
    tasks = asyncio.all_tasks()
    async with PacedRuntime() as runtime:
        address, pid = runtime.address, runtime.engine_pid
        folder = Path(json.loads(address)["socket"]).parent
        assert folder.stat().st_mode & 0o077 == 0
        session = VoxtralSession(runtime)
        await (speech := session.say(LONG)).admitted()
        with pytest.raises(UsageError, match="already"):
            await runtime.start()
    for wait in (speech, session.say(LONG), runtime.stats(), runtime.wait_ready()):
        with pytest.raises(EngineError, match="closed"):
            await wait
    with pytest.raises(EngineError, match="closed"):
        await VoxtralRuntime.attach(address).start()
    assert not (runtime.ready or psutil.pid_exists(pid) or folder.exists())
    assert asyncio.all_tasks() <= tasks


async def test_a_cancelled_start_leaves_no_process():
    before, starting = children(), asyncio.create_task(VoxtralRuntime("mini").start())
    while children() == before:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    starting.cancel()
    await asyncio.wait([starting])
    assert children() == before


async def test_an_engine_that_dies_while_starting_says_how():
    runtime = VoxtralRuntime("mini")
    runtime.engine_command = ("-c", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(EngineError, match="lack of memory"):
        await runtime.start()


async def test_the_engines_own_error_is_raised(tmp_path):
    model = shutil.copytree(FIXTURE / "model", tmp_path / "model")
    os.truncate(model / "consolidated.safetensors", 100_000)
    before = children()
    with pytest.raises(CheckpointError, match=r"consolidated\.safetensors"):
        await VoxtralRuntime(model).start()
    assert children() == before


async def test_an_unstarted_runtime_says_so():
    with pytest.raises(UsageError, match="async with"):
        VoxtralSession(VoxtralRuntime("mini"))


def test_importing_is_light():
    code = """
import sys, voxtral_rt
assert not {"numpy", "asyncio"} & set(sys.modules)
from voxtral_rt import *
assert not {"torch", "av", "mistral_common"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
