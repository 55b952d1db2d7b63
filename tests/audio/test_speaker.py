"""Real PortAudio and ALSA, with a configuration of our own in place of a sound card."""

import ctypes.util
import os
import subprocess
import sys

import numpy as np
import pytest

needs_portaudio = pytest.mark.skipif(
    sys.platform != "linux" or not ctypes.util.find_library("portaudio"),
    reason="needs PortAudio on ALSA (apt install libportaudio2)",
)
PRELUDE = """
import time, types
import numpy as np
from voxtral_rt.audio.speaker import Speaker

def chunk(samples, rate=24_000, kind="<i2"):
    return types.SimpleNamespace(data=np.asarray(samples, kind).tobytes(), samples=len(samples), sample_rate=rate)

def wait_until(condition):
    while not condition():
        time.sleep(0.001)
"""


def run(tmp_path, script, alsa="pcm.default { type hw; card absent }"):
    (tmp_path / "alsa.conf").write_text(alsa)
    environment = os.environ | {"ALSA_CONFIG_PATH": str(tmp_path / "alsa.conf")}
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@needs_portaudio
def test_the_device_gets_every_sample_and_the_position_ends_at_the_length(tmp_path):
    script = """
with Speaker() as speaker:
    speaker.write(chunk(np.arange(1, 24_001)))
    wait_until(lambda: speaker.played_seconds >= 1)
    speaker.clear()
    print(speaker.played_seconds)
"""
    result = run(tmp_path, script, f'pcm.default {{ type file; slave.pcm {{ type null }}; file "{tmp_path}/heard" }}')
    assert result.stdout == "1.0\n", result.stderr
    assert np.arange(1, 24_001, dtype="<i2").tobytes() in (tmp_path / "heard").read_bytes()


@needs_portaudio
def test_cleared_audio_is_not_played(tmp_path):
    script = """
with Speaker() as speaker:
    speaker.write(chunk(np.ones(24_000 * 3_600, "<i2")))
    wait_until(lambda: speaker.played_seconds > 0)
    speaker.clear()
    time.sleep(0.3)
    played = speaker.played_seconds
    time.sleep(0.1)
    print(played == speaker.played_seconds, played < 3_600)
"""
    result = run(tmp_path, script, "pcm.default { type null }")
    assert result.stdout == "True True\n", result.stderr


@needs_portaudio
@pytest.mark.parametrize("other", ["rate=8_000", "kind='<f4'"])
def test_another_format_is_refused_rather_than_played_as_noise(tmp_path, other):
    result = run(tmp_path, f"with Speaker() as s: s.write(chunk([0, 1], {other}))", "pcm.default { type null }")
    assert "PlaybackError: Speaker plays pcm_24000 only" in result.stderr


@needs_portaudio
def test_a_machine_without_a_sound_device_says_so(tmp_path):
    assert "PlaybackError: Cannot play aloud: no sound device" in run(tmp_path, "Speaker()").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere sounddevice ships PortAudio")
def test_a_machine_without_portaudio_is_told_what_to_install(tmp_path):
    result = run(tmp_path, "import ctypes.util; ctypes.util.find_library = lambda name: None; Speaker()")
    assert "PlaybackError" in result.stderr
    assert "apt install libportaudio2" in result.stderr
