"""Every example, and the manual's bot, run as a user runs them."""

import asyncio
import json
import os
import re
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
import soundfile
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from tests.server.serving import serving
from tests.telephony.support import FALLBACK, HUNG_UP, PUBLIC, SECRET, spoken
from voxtral_rt.server.listener import bind, listen, url_of
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.telephony import SimulatedCall

pytestmark = pytest.mark.anyio
ROOT = Path(__file__).parents[2]
HELLO, BOT, CALLER = (ROOT / "examples" / name for name in ("hello.py", "call_centre.py", "scripted_caller.py"))


async def launch(*arguments, cwd, **variables):
    return await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=cwd, env=os.environ | variables, stdout=PIPE, stderr=PIPE
    )


async def run(*arguments, cwd, **variables):
    process = await launch(*arguments, cwd=cwd, **variables)
    printed, logged = (text.decode() for text in await process.communicate())
    assert process.returncode == 0 and "Traceback" not in logged, printed + logged
    return printed


def test_no_example_is_left_out():
    assert set((ROOT / "examples").glob("*.py")) == {HELLO, BOT, CALLER}


async def test_hello(tmp_path):
    printed = await run(HELLO, cwd=tmp_path)
    assert "Thanks" in printed and sum(map(int, re.findall(r"(\d+) bytes", printed))) > 48_000


@pytest.mark.slow
async def test_the_manuals_bot(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "telephony.md").read_text(), re.DOTALL)
    assert await run("-c", code, cwd=tmp_path, TWILIO_AUTH_TOKEN=SECRET) == ""


@pytest.mark.slow
async def test_the_call_centre_with_one_command(tmp_path):
    printed = await run(BOT, cwd=tmp_path)
    expected = (
        r"bot \(completed\): Thank you for calling.*caller pressed 1\nbot \(completed\): We are open.*"
        r"bot \(interrupted\): Your order.*bot \(completed\): Your new card.*"
        r"caller pressed 0\nbot \(completed\): Have a wonderful day.*Hangup"
    )
    assert re.search(expected, printed, re.DOTALL) and "anything else" not in printed, printed
    assert soundfile.info(tmp_path / "call.wav").duration > 20


@pytest.mark.slow
async def test_the_call_centre_names_a_missing_key(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    process = await launch(BOT, "--llm", "any", cwd=tmp_path, OPENAI_BASE_URL="http://127.0.0.1")
    _, logged = await process.communicate()
    assert process.returncode == 1 and b"OPENAI_API_KEY" in logged and b"Traceback" not in logged


@pytest.mark.slow
async def test_the_call_centre_takes_calls_with_an_llm_and_a_server(tmp_path, mini_runtime):
    histories, question = [], spoken("Where is my order?")
    reply = "It left our shop this morning. " + "We are very sorry about the long wait. " * 5 + "Unheard."

    async def complete(request):
        histories.append((await request.json())["messages"])
        words = (reply if len(histories) == 1 else "Yes, it is.").split()
        events = (json.dumps({"choices": [{"index": 0, "delta": {"content": f"{word} "}}]}) for word in words)
        return StreamingResponse((f"data: {event}\n\n" for event in events), media_type="text/event-stream")

    llm = Starlette(routes=[Route("/chat/completions", complete, methods=["POST"])])
    listening = bind("127.0.0.1", 0, ServerSettings())
    variables = {"OPENAI_BASE_URL": url_of(listening), "OPENAI_API_KEY": "k", "TWILIO_AUTH_TOKEN": SECRET}
    async with listen(llm, listening, ServerSettings()), serving(mini_runtime) as server:
        arguments = "--llm", "any", "--server", server.url, "--public-url", PUBLIC, "--port", "0"
        process = await launch(BOT, *arguments, cwd=tmp_path, **variables)
        try:
            while not (address := re.search(r"Listening at (\S+)", (await process.stderr.readline()).decode())):
                assert not process.stderr.at_eof()
            async with SimulatedCall(f"{PUBLIC}/voice", SECRET, via=address[1]) as phone:
                for _ in range(2):
                    await phone.wait_for_speech()
                    await asyncio.sleep(2.5)
                    await phone.play(question)
                await phone.wait_for_speech()
                process.send_signal(signal.SIGTERM)
                await asyncio.sleep(1)
                async with SimulatedCall(f"{PUBLIC}/voice", SECRET, via=address[1]) as late:
                    await phone.press("0")
                    await phone.wait_for_hang_up()
            printed, logged = await process.communicate()
            assert process.returncode == 0 and b"order" not in printed + logged
        finally:
            if process.returncode is None:
                process.kill()
    assert (phone.verbs, late.verbs) == (HUNG_UP, FALLBACK)
    assert [message["role"] for message in histories[1]] == ["system", *["assistant", "user"] * 2]
    heard = histories[1][3]["content"]
    assert reply.startswith(heard) and "Unheard" not in heard
