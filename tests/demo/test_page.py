import base64
import importlib.util
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.clients.conftest import ROOT
from tests.demo import rig
from tests.demo.rig import RATE, choose, reach, recording, start_recording

SHORT = "Thanks for calling us today."
LONG = "Thanks for calling us today. " * 30
both = pytest.mark.parametrize("transport", ["WebRTC", "WebSocket"])


def say(page, text, button="#speak"):
    page.fill("#text", text)
    page.click(button)


def captions(page):
    return page.evaluate("['heard', 'word', 'rest'].map((id) => document.getElementById(id).textContent)")


def speak_over_it(page, microphone_file):
    """Chromium's stand-in microphone plays a file, for which the server makes the speech."""
    wav = page.evaluate("""async () => {
      const body = JSON.stringify({ input: "Wait a moment, I have a question.", response_format: "wav", seed: 1 });
      return (await (await fetch("v1/audio/speech", { method: "POST", body,
        headers: { Authorization: `Bearer ${location.hash.split("=")[1]}` } })).bytes()).toBase64();
    }""")
    microphone_file.write_bytes(base64.b64decode(wav))
    say(page, LONG)
    reach(page, "speaking")
    page.check("#microphone")
    reach(page, "interrupted")
    assert page.inner_text("#state") == "Interrupted by your voice"
    return page.inner_text("#microphone-note")


@both
def test_speech_arrives_whole_and_its_words_light_up(page, transport):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    choose(page, transport)
    page.evaluate("""window.lit = new Set(); void new MutationObserver(() => lit.add(word.textContent))
      .observe(word, { childList: true })""")
    start_recording(page)
    say(page, SHORT, "#stream")
    reach(page, "completed")
    page.wait_for_timeout(200)
    heard, lit = recording(page), page.evaluate("[...lit].filter(Boolean)")
    assert captions(page) == [SHORT, "", ""]
    assert len(lit) > 1 and lit == [word for word in SHORT.split() if word in lit]
    assert 0 < int(page.inner_text("#first-audio").split()[0]) < int(page.inner_text("#first-sound").split()[0])
    assert "not Mistral’s model" in page.inner_text("#model-note")
    if transport == "WebRTC":
        stats, played = rig.received(page), float(page.inner_text("#played").split()[0])
        assert stats["packetsLost"] == 0 and stats["packetsReceived"] > 50 * played
        assert np.sum(np.abs(heard) > 0.01) / RATE > played / 4
    else:
        sent = np.frombuffer(b"".join(frame[9 + frame[8] :] for frame in frames if isinstance(frame, bytes)), np.int16)
        assert np.sum(heard**2) == pytest.approx(np.sum((sent / 32768) ** 2), rel=0.02)


@both
def test_an_interruption_silences_it_and_the_next_turn_is_heard(page, transport):
    choose(page, transport)
    start_recording(page)
    say(page, LONG)
    page.wait_for_selector("#heard:has-text('calling')")
    assert -0.05 < rig.interrupt_in_a_word(page) < 0.2
    reach(page, "interrupted")
    heard, _, rest = captions(page)
    assert heard.startswith("Thanks for") and heard + rest == LONG
    start_recording(page)
    say(page, "Hello.")
    reach(page, "completed")
    page.wait_for_timeout(200)
    assert np.abs(recording(page)).max() > 0.05


@pytest.mark.slow
@both
def test_speaking_interrupts_it(page, transport, microphone_file):
    choose(page, transport)
    on_server = transport == "WebRTC" and importlib.util.find_spec("silero_vad")
    assert speak_over_it(page, microphone_file).startswith("The server" if on_server else "This page")


def test_the_keyboard_reaches_everything_and_text_stays_text(page):
    assert page.inner_text("#link") == "WebRTC"
    reached = set()
    for _ in range(14):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.id || document.activeElement.name"))
    assert {"text", "speak", "stream", "interrupt", "voice", "language", "transport", "microphone"} <= reached
    page.fill("#text", text := "Hello <img src=x onerror=alert(1)> there. " + LONG)
    page.keyboard.press("Control+Enter")
    reach(page, "speaking")
    page.focus("#interrupt")
    page.keyboard.press("Space")
    reach(page, "interrupted")
    assert "".join(captions(page)) == text
    assert page.evaluate("document.activeElement.id") == "interrupt"


def test_arabic_runs_from_the_right_on_a_phone_and_a_refusal_is_shown(page):
    page.set_viewport_size({"width": 320, "height": 700})
    say(page, "مرحبًا، وشكرًا على اتصالك.")
    reach(page, "failed")  # mini has only English
    assert "cannot say" in page.inner_text("#problem")
    assert page.locator("#text:dir(rtl), #captions:dir(rtl)").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.slow
def test_where_udp_is_blocked_it_uses_the_websocket(playwright, inside, link):
    flags = [f"--{prefix}webrtc-ip-handling-policy=disable_non_proxied_udp" for prefix in ("", "force-")]
    with rig.chromium(playwright, inside, *flags) as browser, rig.visit(browser, link) as page:
        say(page, "Hello.")
        reach(page, "completed")
        assert page.inner_text("#link") == "WebSocket (no WebRTC)"


@pytest.mark.slow
@both
def test_whisper_understands_what_the_page_plays(page, transport):
    from bench.speech import SENTENCES
    from voxtral_rt.evaluation.words import Whisper

    choose(page, transport)
    start_recording(page)
    say(page, text := " ".join(SENTENCES[:4]))
    reach(page, "completed")
    page.wait_for_timeout(200)
    whisper = Whisper()
    assert whisper.word_error([text], whisper.transcribe([np.trim_zeros(recording(page))], RATE)) < 0.35


@pytest.mark.slow
def test_a_wheel_without_extras_serves_it_behind_a_key(browser, inside, microphone_file, tmp_path):
    """The wheel is built from the source archive, as a release is."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    code = "import sys, voxtral_rt.cli as cli; assert sys.argv.pop() in cli.__file__; sys.modules['silero_vad'] = None"
    program, options = ("-c", f"{code}; cli.main()"), ("--model", "mini", "--api-key", "secret", str(tmp_path))
    with rig.demo(inside, *options, program=program, cwd=tmp_path) as link:
        assert "secret" not in link
        with rig.visit(browser, link) as page:
            choose(page, "WebRTC")
            assert speak_over_it(page, microphone_file).startswith("This page")
        with rig.visit(browser, link.partition("#")[0], clean=False) as page:
            page.wait_for_selector("#problem:has-text('no valid token')")
