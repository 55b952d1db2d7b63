"""The real `demo` command and Chromium, in a network namespace of their own, so that no ICE packet can leave it."""

import base64
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.clients.test_browser import CHROMIUM

# Neither aiortc nor Chromium uses loopback for ICE, so there is a link too. Both its ends are inside.
NETWORK = """
ip link set lo up && ip link add near type veth peer name far && ip address add 10.99.0.1/24 dev near &&
ip link set near up && ip link set far up && ip route add default dev near && echo ready && exec cat
"""
FLAGS = ["--disable-gpu", "--disable-quic", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
RECORDER = Path(__file__).with_name("recorder.js")
RATE = 48_000  # of the page's audio context


class Namespace:
    def __init__(self, pid):
        self.enter = ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]

    def run(self, command):
        subprocess.run([*self.enter, *command.split()], check=True)


@contextlib.contextmanager
def namespace():
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"needs Linux's {' and '.join(missing)} (apt install iproute2 util-linux)")
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", NETWORK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as holder:
        if (line := holder.stdout.readline()) != b"ready\n":
            pytest.skip(f"cannot make a network namespace: {line.decode().strip()}")
        yield Namespace(holder.pid)


@contextlib.contextmanager
def demo(inside, *options, program=("-m", "voxtral_rt"), **popen):
    """Gives the link that the command prints, and checks that it logs no error."""
    command = [*inside.enter, sys.executable, *program, "demo", "--port", "0", "--max-streams", "4", *options]
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **popen) as process:
            try:
                line = process.stdout.readline()
                assert line.startswith("The demo is at "), os.pread(log.fileno(), 10_000, 0).decode()
                yield line.split()[-1]
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 0
            finally:
                process.kill()
        written = os.pread(log.fileno(), 100_000, 0).decode()
        assert '"level":"error"' not in written and "Traceback" not in written, written


@contextlib.contextmanager
def chromium(playwright, inside, *flags):
    """Playwright talks to it through pipes, which cross into the namespace."""
    if not CHROMIUM:
        pytest.skip("needs Chromium (apt install chromium)")
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "chromium")).write_text(
            f'#!/bin/sh\nexec {shlex.join([*inside.enter, CHROMIUM])} "$@"\n'
        )
        script.chmod(0o755)
        with contextlib.closing(playwright.chromium.launch(executable_path=script, args=[*FLAGS, *flags])) as browser:
            yield browser


@contextlib.contextmanager
def visit(browser, link, *, clean=True, **options):
    """With `clean`, the console must stay empty and nothing may be fetched from elsewhere."""
    with contextlib.closing(browser.new_page(**options)) as page:
        complaints, origin = [], link.rpartition("/")[0]
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: request.url.startswith(origin) or complaints.append(request.url))
        page.add_init_script(path=RECORDER)
        page.goto(link)
        yield page
        assert not (clean and complaints), complaints


def choose(page, transport):
    """`transport` is WebRTC or WebSocket."""
    page.get_by_label(transport).check()
    page.wait_for_selector(f"#link[data-state=connected]:text-is('{transport}')")


def reach(page, state):
    page.wait_for_selector(f"#stage[data-state={state}]")


def start_recording(page):
    page.evaluate("void (window.stopRecording = record())")


def recording(page):
    """All that went to the speakers, from the audio clock's zero."""
    return np.frombuffer(base64.b64decode(page.evaluate("stopRecording()")), np.int16) / 32768


def interrupt_in_a_word(page):
    """Press Escape while there is sound. Gives the seconds from then to lasting silence, on the audio clock."""
    pressed = page.evaluate("""() => new Promise((resolve) => {
      const samples = new Float32Array(speakers.fftSize);
      const timer = setInterval(() => {
        speakers.getFloatTimeDomainData(samples);
        if (Math.max(...samples) < 0.05) return;
        clearInterval(timer);
        const pressed = speakers.context.currentTime;
        dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
        setTimeout(resolve, 700, pressed);
      }, 10);
    })""")
    return np.flatnonzero(np.abs(recording(page)) > 0.001)[-1] / RATE - pressed


def received(page):
    """The statistics of the audio on the page's latest peer connection."""
    return page.evaluate(
        "async () => [...(await peers.at(-1).getStats()).values()].find((r) => r.type == 'inbound-rtp')"
    )
