"""`WebRTCPlayer` by itself, on a page of the demo's origin."""

import re

import numpy as np
import pytest

from tests.clients.conftest import ROOT
from tests.demo import rig

pytestmark = pytest.mark.slow
IMPORT = 'const { VoxtralClient, WebRTCPlayer } = await import("/client/index.js");'


def run(page, code):
    page.click("h1")  # sound needs a gesture
    return page.evaluate(f"async () => {{ window.speakers = undefined; {IMPORT} {code} }}")


def test_cancelling_a_queued_turn_leaves_the_others_audible(page):
    results = run(
        page,
        """
        const client = new VoxtralClient("/", { output: new WebRTCPlayer(), seed: 1 });
        await client.connect();
        window.stopRecording = record();
        const turns = ["Thanks for calling.", "Never said.", "Have a good day."].map((text) => client.say(text));
        while (!turns[0].playedMs) await new Promise((resolve) => setTimeout(resolve, 10));
        turns[1].cancel();
        const results = await Promise.all(turns.map((turn) => turn.result));
        await new Promise((resolve) => setTimeout(resolve, 300));
        return results;""",
    )
    assert [result["status"] for result in results] == ["completed", "interrupted", "completed"]
    assert [result["textHeard"] for result in results] == ["Thanks for calling.", "", "Have a good day."]
    loud = np.abs(rig.recording(page)) > 0.01
    start, played = loud.argmax(), round(sum(result["playedMs"] for result in results) * rig.RATE / 1000)
    assert min(part.mean() for part in np.array_split(loud[start : start + played], 2)) > 0.1


def test_a_turn_that_follows_an_interruption_at_once_is_heard(page):
    result = run(
        page,
        """
        const client = new VoxtralClient("/", { output: new WebRTCPlayer() });
        const first = client.say("Thanks for calling us today. ".repeat(20));
        while (first.playedMs < 800) await new Promise((resolve) => setTimeout(resolve, 10));
        client.interrupt();
        const next = client.say("Have a good day.");
        while (next.playedMs < 100) await new Promise((resolve) => setTimeout(resolve, 10));
        window.stopRecording = record();
        await next.result;
        return first.result;""",
    )
    assert result["status"] == "interrupted" and result["playedMs"] >= 800
    assert np.abs(rig.recording(page)[-rig.RATE // 2 :]).max() > 0.05


def test_it_connects_again_after_losing_the_connection(page):
    assert run(
        page,
        """
        const player = new WebRTCPlayer();
        const client = new VoxtralClient("/", { output: player, timeoutMs: 3000 });
        const lost = client.say("Thanks for calling us today. ".repeat(20));
        while (!lost.playedMs) await new Promise((resolve) => setTimeout(resolve, 10));
        player.peerConnection.close();
        return [await lost.result.catch((error) => error.code), (await client.say("Hello.").result).status];
        """,
    ) == ["connection_lost", "completed"]


def test_a_clip_past_the_channels_limit_fails_only_its_turn(page):
    assert run(
        page,
        """
        const client = new VoxtralClient("/", { output: new WebRTCPlayer() });
        const large = client.say("Hello.", { refAudio: new Uint8Array(300_000) });
        return [await large.result.catch((error) => error.code), (await client.say("Hello.").result).status];
        """,
    ) == ["clip_too_large", "completed"]


def test_the_documented_examples_run(page, link):
    pytest.importorskip("onnxruntime", reason="needs the vad extra")
    manual = (ROOT / "docs/webrtc.md").read_text().replace("http://127.0.0.1:8000", link)
    speaking, listening = (re.sub("^import .*", "", code) for code in re.findall(r"```js\n(.*?)```", manual, re.S))
    heard = run(page, f"const talkButton = {{}}, stopButton = {{}}; {speaking} return talkButton.onclick().result;")
    assert heard["textHeard"] == "Thanks for calling."
    assert run(page, f"{listening} return player.peerConnection.getSenders()[0].track.kind;") == "audio"
