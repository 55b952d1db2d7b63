"""The examples in docs/frameworks.md run as they are written, on `mini`."""

import ast
import asyncio
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.integrations.support import until
from tests.server.serving import serving
from tests.session.test_manual import examples

PIPELINE, PIPECAT_SETTINGS, CREATE_SESSION, LIVEKIT_OPTIONS = examples("frameworks.md", "python")
REPLY = "Your order is on the way."


@pytest.mark.parametrize("package", ["pipecat-ai", "livekit-agents"])
def test_the_extra_allows_only_the_minor_version_that_the_page_names(package):
    root = Path(__file__).parents[2]
    major, minor = re.search(rf"`{package}` (\d+)\.(\d+)", (root / "docs" / "frameworks.md").read_text()).groups()
    assert re.search(
        rf'"{package}>={major}\.{minor}[.\d]*,<{major}\.{int(minor) + 1}"', (root / "pyproject.toml").read_text()
    )


async def run(code, names):
    if running := eval(compile(code, "frameworks.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        await running


async def pipecat_call():
    pytest.importorskip("pipecat")
    from pipecat.frames import frames
    from pipecat.processors.aggregators.llm_context import LLMContext
    from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
    from pipecat.processors.filters.identity_filter import IdentityFilter

    from tests.integrations.pipecat_bot import Output

    output, context = Output(), LLMContext()
    names = {name: IdentityFilter() for name in ("stt", "user_aggregator", "llm")}
    names["transport"] = SimpleNamespace(input=IdentityFilter, output=lambda: output)
    names["assistant_aggregator"] = LLMAssistantAggregator(context)
    async with asyncio.TaskGroup() as group:
        group.create_task(run(PIPELINE, names))
        await until(context.get_messages, seconds=180)
        await run(PIPECAT_SETTINGS, names)
        reply = [frames.LLMFullResponseStartFrame(), frames.LLMTextFrame(REPLY), frames.LLMFullResponseEndFrame()]
        await names["worker"].queue_frames([*reply, frames.EndFrame()])
    assert [message["content"] for message in context.get_messages()] == ["Thanks for calling.", REPLY]
    assert names["tts"].settings.speed == 1.2
    return output.speaker.audio


async def livekit_call(runtime):
    pytest.importorskip("livekit.agents")
    from tests.integrations.livekit_agent import OFFLINE, ScriptedLLM, running

    names, callbacks = {}, []
    async with serving(runtime) as server:
        await run(CREATE_SESSION.replace("8000", str(server.port)), names)
        job = SimpleNamespace(add_shutdown_callback=callbacks.append)
        names["session"] = await names["create_session"](job, llm=ScriptedLLM(), **OFFLINE)
        async with running(names["session"]) as call:
            await run(LIVEKIT_OPTIONS, names)
            await call.reply(REPLY)
        await callbacks.pop()()
    assert call.history == [REPLY] and names["greeting"].duration > 0.3
    return names["greeting"].data.tobytes() + call.speaker.audio


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("framework", ["pipecat", "livekit"])
async def test_a_call(framework, mini_runtime, no_leaks):
    audio = await (pipecat_call() if framework == "pipecat" else livekit_call(mini_runtime))
    samples = np.frombuffer(audio, np.int16) / 32_768
    assert 1.5 < len(samples) / 24_000 < 12 and 0.02 < samples.std() < 0.3


@pytest.mark.parametrize("extra", ["pipecat", "livekit"])
def test_a_missing_extra_names_its_command(extra):
    code = f"import sys; sys.modules['{extra}'] = None; import voxtral_rt.integrations.{extra}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert f'pip install ".[{extra}]"' in result.stderr.splitlines()[-1]
