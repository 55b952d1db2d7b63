"""`refAudio` in the JavaScript client."""

import asyncio
import json
import subprocess

import pytest

from tests.clients.conftest import ROOT, node  # noqa: F401 (a fixture)
from tests.voices.support import KEY, SPEECH, TEXT, speak

SCRIPT = """
import { readFileSync } from "node:fs";
import { VoxtralClient } from "./clients/javascript/src/index.js";

const [server, apiKey, path, text] = process.argv.slice(1);
const refAudio = readFileSync(path);
const cloned = new VoxtralClient(server, { apiKey, seed: 1, timeoutMs: 60_000, refAudio });
const preset = new VoxtralClient(server, { apiKey, seed: 1, timeoutMs: 60_000, voice: "fr_female" });
async function hear(client, options) {
  try {
    const chunks = [];
    for await (const chunk of client.say(text, options)) chunks.push(chunk.data);
    return Buffer.concat(chunks).toString("hex");
  } catch (error) {
    return error.code;
  }
}
const heard = [await hear(cloned), await hear(cloned, { voice: "fr_female" })];
const bad = [new Uint8Array(2 ** 20), new Uint8Array(), path].map((refAudio) => hear(preset, { refAudio }));
heard.push(await hear(preset, { refAudio: new Uint8Array(refAudio).buffer }), ...(await Promise.all(bad)));
console.log(JSON.stringify(heard));
cloned.close();
preset.close();
"""


@pytest.mark.anyio
async def test_a_clip_and_a_voice_replace_each_other_and_a_bad_clip_fails_only_its_turn(node, server, local):  # noqa: F811
    cloned, preset = (await speak(local, ref_audio=SPEECH)).hex(), (await speak(local, voice="fr_female")).hex()
    command = [*node, "--input-type=module", "--eval", SCRIPT, server.url, KEY, SPEECH, TEXT]
    heard = json.loads(await asyncio.to_thread(subprocess.check_output, command, cwd=ROOT, timeout=120))
    assert heard == [cloned, preset, cloned, "clip_too_large", "invalid_clip", "invalid_option"]
