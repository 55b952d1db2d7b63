"""The client and player in headless Chromium. An audio worklet records what would reach the speakers."""

import json
import os
import shutil
import signal
import subprocess
import urllib.request

import numpy as np
import pytest

from tests.clients.conftest import API_KEY

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium (apt install chromium)")

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
FLAGS += " --disable-component-update --mute-audio --autoplay-policy=no-user-gesture-required"
PAGE = """<script type="module">
const scenarios = await import("/tests/clients/browser_scenarios.mjs").catch((error) => ({ load: () => error.stack }));
const results = {};
for (const [name, scenario] of Object.entries(scenarios)) {
  const late = new Promise((resolve) => setTimeout(resolve, 45_000, "It did not finish."));
  results[name] = await Promise.race([scenario(), late]).catch((error) => error.stack);
}
fetch("/", { method: "POST", body: JSON.stringify(results) });
</script>"""


@pytest.fixture(scope="module")
def results(site, server, tmp_path_factory):
    request = urllib.request.Request(f"{server.url}/v1/audio/tokens", b'{"expires_in": 300}')
    request.add_header("Authorization", f"Bearer {API_KEY}")
    with urllib.request.urlopen(request) as reply:
        site.pages |= {"/": PAGE, "/token": json.load(reply)["token"]}
    command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [f"{site.url}/?server={server.url}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
        try:
            results = json.loads(site.posted.get(timeout=200))
        finally:
            os.killpg(browser.pid, signal.SIGKILL)
    assert {name: result for name, result in results.items() if isinstance(result, str)} == {}
    return results


def sound(samples):
    return np.trim_zeros(np.round(samples))


def test_two_turns_play_sample_for_sample_without_a_gap(results):
    speech = results["speech"]
    assert len(speech["sent"]) > 3 * 48_000  # longer than the server's lead, so the played position had to reach it
    assert np.array_equal(sound(speech["heard"]), sound(speech["sent"]))
    assert speech["gaps"] == 0
    assert [result["status"] for result in speech["results"]] == ["completed"] * 2
    assert sum(result["playedMs"] for result in speech["results"]) == pytest.approx(len(speech["sent"]) / 48)


def test_uneven_chunks_join_exactly_at_any_rate(results):
    for result in results["rates"]:
        assert sound(result["heard"]).tolist() == [8_000] * result["rate"]


def test_barge_in_sends_the_played_position_and_the_next_turn_plays(results):
    scenario = results["bargeIn"]
    assert scenario["result"]["status"] == "interrupted"
    assert scenario["result"]["textHeard"].startswith("Thanks for calling")
    assert scenario["result"]["playedMs"] == pytest.approx(scenario["playedMs"], abs=1)
    assert (scenario["next"]["status"], scenario["state"]) == ("completed", "closed")


def test_a_stopped_turn_fades_where_its_position_says_and_later_turns_move_up(results):
    heard, (cut_ms, queued_ms) = sound(results["stop"]["heard"]), results["stop"]["playedMs"]
    cut = heard[: np.argmax(heard < 0)]
    assert np.sum(cut > 4_000) / 24 == pytest.approx(cut_ms, abs=60)
    assert np.diff(cut).min() > -200
    assert np.diff(cut).max() <= 0
    assert queued_ms == 0
    assert heard[len(cut) :].tolist() == [-4_000] * 9_600
    assert len(cut) / 24 < cut_ms + 2_000


def test_a_pause_holds_the_position_and_loses_nothing(results):
    before, after = results["pause"]["positions"]
    heard = sound(results["pause"]["heard"])
    assert before == after < 2_000
    assert heard[heard != 0].tolist() == [8_000] * 48_000 + [-4_000] * 2_400


def test_late_audio_is_counted_as_a_gap_and_not_as_played(results):
    late = results["lateAudio"]
    assert (late["waiting"], late["gaps"]) == (100, 1)
    assert np.sum(sound(late["heard"]) == 8_000) == 4_800


def test_a_page_needs_a_token_and_cannot_use_the_key(results):
    assert results["credentials"] == ["invalid_option", "connection_failed"]
