import os
import re
import subprocess

import pytest

from tests.clients.conftest import API_KEY, ROOT
from tests.conftest import MINI

SCENARIOS = ROOT / "tests/clients/node_scenarios.mjs"
PACKAGE = ROOT / "clients/javascript"


def run(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def tsc(node):
    if not (compiler := PACKAGE / "node_modules/typescript/bin/tsc").exists():
        pytest.skip("needs TypeScript (npm ci --prefix clients/javascript)")
    return [*node, compiler]


@pytest.fixture
def project(tmp_path):
    """A user's project, with the package installed."""
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/voxtral-rt").symlink_to(PACKAGE)
    return tmp_path


@pytest.mark.parametrize("scenario", re.findall(r"^export async function (\w+)", SCENARIOS.read_text(), re.M))
def test_client(node, server, scenario):
    voices = {"VOICES": ",".join(MINI.voices), "DEFAULT_VOICE": MINI.default_voice}
    result = run([*node, SCENARIOS, scenario], env=os.environ | voices | {"SERVER": server.url, "API_KEY": API_KEY})
    assert (result.stdout, result.stderr) == ("passed\n", "")


def test_the_first_documented_example_writes_speech(node, server, project):
    example = re.search(r"```js\n(.*?)```", (ROOT / "docs/javascript.md").read_text(), re.S)[1]
    (project / "main.mjs").write_text(example.replace("http://127.0.0.1:8000", server.url))
    run([*node, "main.mjs"], cwd=project, env=os.environ | {"VOXTRAL_RT_API_KEY": API_KEY})
    assert (project / "thanks.mp3").stat().st_size > 4_000


def test_the_source_checks_and_its_declarations_are_current(tsc, tmp_path):
    run([*tsc, "--project", PACKAGE, "--outDir", tmp_path])
    fresh, shipped = ({path.name: path.read_text() for path in at.iterdir()} for at in (tmp_path, PACKAGE / "types"))
    assert shipped == fresh, "run: npm run types --prefix clients/javascript"


def test_typescript_users_get_the_types(tsc, project):
    (project / "main.mts").write_text("""
import { Player, VoxtralClient, type Result } from "voxtral-rt";
const client = new VoxtralClient("/", { token: async () => "token", output: new Player(), speed: 1.2 });
const speech = client.say("Hello.", { onTiming: (segment) => segment.words[0].startMs.toFixed() });
for await (const chunk of speech) chunk.data.byteLength;
const results: Result[] = [await speech.result, ...(await client.interrupt({ playedMs: 0 }))];
client.say("Hello.", { refAudio: await new Blob([]).arrayBuffer() });
// @ts-expect-error
client.say("Hello.", { format: "pcm_11025" });
// @ts-expect-error
results[0].status === "finished";
""")
    options = ["--noEmit", "--strict", "--target", "es2022", "--module", "nodenext"]
    assert run([*tsc, *options, "main.mts"], cwd=project).stdout == ""
