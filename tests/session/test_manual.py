"""The examples in the manual run as they are written."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import MINI
from tests.session.virtual import tokens
from voxtral_rt import VoxtralSession

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


PROGRAMS = [code for code in examples("session.md", "python") if "import" in code]
FRAGMENTS = [code for code in examples("session.md", "python") if code not in PROGRAMS]


@pytest.mark.slow
@pytest.mark.parametrize("code", PROGRAMS + examples("../README.md", "python"), ids=["async", "blocking", "readme"])
def test_programs(code, tmp_path):
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0 and result.stdout and "Traceback" not in result.stderr, result.stderr


@pytest.mark.anyio
@pytest.mark.parametrize("code", FRAGMENTS, ids=["streamed", "barge-in", "prepare"])
async def test_fragments(code, mini_runtime):
    sent = []
    async with VoxtralSession(mini_runtime) as session:
        names = {"session": session, "send": sent.append, "history": [], "llm_tokens": lambda: tokens("Hi ", "there.")}
        await eval(compile(code, "session.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert len(b"".join(sent)) > 24_000


@pytest.mark.slow
def test_commands(tmp_path):
    (tmp_path / "book.txt").write_text("It was a bright, cold day.\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "".join(examples("cli.md", "sh"))
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, text=True)
    assert "four dollars" in printed and f"\n{MINI.default_voice}\n" in printed and "Live streams:" in printed
    assert {file.name for file in tmp_path.iterdir()} == {"book.txt", "book.mp3", "book.srt", "hello.wav", "hold.wav"}
