import os
import subprocess
import sys
import wave

import numpy as np
import pytest
import soundfile

from tests.audio.signals import cut, decode_container, likeness, pitch, tone, voice
from voxtral_rt.audio.files import AudioFile, atomic_write
from voxtral_rt.errors import InvalidOptionError


def save(path, samples, format=None):
    with AudioFile(path, format) as file:
        for frame in cut(samples):
            file.write(frame)
        assert not path.exists() or path.read_bytes() == b"old"
    return file


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".aac", ".m4a", ".ogg", ".opus", ".WAV"])
def test_a_file_holds_the_audio_and_states_its_length(tmp_path, suffix, caplog):
    path, samples = tmp_path / f"100% café: a{suffix}", voice(2.5)
    assert save(path, samples).seconds == 2.5
    decoded, stated = decode_container(path)
    assert likeness(decoded, samples) > 0.98
    assert len(decoded) == pytest.approx(len(samples), abs={".aac": 2_048, ".m4a": 1_024, ".mp3": 576}.get(suffix, 0))
    assert suffix == ".aac" or stated == pytest.approx(2.5, abs=0.06)  # ADTS has no header to state it in
    assert list(tmp_path.iterdir()) == [path]
    assert caplog.text == ""


def test_python_reads_a_wav_to_within_one_step(tmp_path):
    save(tmp_path / "a.wav", voice(1))
    with wave.open(str(tmp_path / "a.wav")) as file:
        assert file.getparams()[:4] == (1, 2, 24_000, 24_000)
        assert np.abs(np.frombuffer(file.readframes(24_000), "<i2") / 32768 - voice(1)).max() <= 1 / 32768


@pytest.mark.parametrize(
    ("format", "subtype"),
    [("mulaw_8000", "ULAW"), ("alaw_8000", "ALAW"), ("pcm_44100", "PCM_16"), ("float32_24000", "FLOAT")],
)
def test_a_wav_holds_the_format_asked_for(tmp_path, format, subtype):
    save(tmp_path / "a.wav", tone(1), format)
    samples, rate = soundfile.read(tmp_path / "a.wav")
    assert soundfile.info(tmp_path / "a.wav").subtype == subtype
    assert len(samples) == rate == int(format.split("_")[1])
    assert pitch(samples, rate) == 440


@pytest.mark.parametrize(
    ("name", "format", "size"), [("a.ulaw", None, 8_000), ("a.pcm", None, 48_000), ("a.raw", "pcm_16000", 32_000)]
)
def test_a_bare_file_has_no_header(tmp_path, name, format, size):
    save(tmp_path / name, tone(1), format)
    assert (tmp_path / name).stat().st_size == size


@pytest.mark.parametrize(
    ("name", "format", "cause"),
    [
        ("a.txt", None, r"end its name with \.wav"),
        ("a", None, "end its name"),
        ("a.mp3", "mulaw_8000", "cannot hold format mulaw_8000"),
        ("a.wav", "mp3", "cannot hold"),
        ("a.raw", "opus_24000", "cannot hold"),
        ("missing/a.wav", None, "no folder"),
        ("folder.wav", None, "is a folder"),
        ("pipe.wav", None, "not a plain file"),
    ],
)
def test_a_bad_destination_is_refused_before_any_work(tmp_path, name, format, cause):
    (tmp_path / "folder.wav").mkdir()
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(InvalidOptionError, match=cause):
        AudioFile(tmp_path / name, format)


@pytest.mark.parametrize("name", ["a.wav", "a.mp3", "a.pcm"])
def test_an_interrupted_run_leaves_the_old_file_and_nothing_else(tmp_path, name):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), AudioFile(tmp_path / name) as file:
        file.write(voice(1))
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["a.wav", "a.mp3", "a.pcm"])
def test_a_disk_that_fills_up_is_an_error_and_leaves_nothing(tmp_path, name):
    script = """
import resource, sys
from tests.audio.signals import cut, voice
from voxtral_rt.audio.files import AudioFile
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    with AudioFile(sys.argv[1]) as file:
        for frame in cut(voice(4)):
            file.write(frame)
except OSError as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-B", "-c", script, tmp_path / name], capture_output=True, text=True)
    assert "File too large" in run.stdout
    assert run.stderr == ""
    assert list(tmp_path.iterdir()) == []


def test_replacing_a_file_keeps_its_permissions_and_the_link_to_it(tmp_path):
    target, link = tmp_path / "private.srt", tmp_path / "link.srt"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize("count", [0, 1, 100])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.aac", "a.m4a", "a.ogg", "a.ulaw"])
def test_next_to_no_audio_still_gives_a_file(tmp_path, name, count):
    assert save(tmp_path / name, tone(1)[:count]).seconds == count / 24_000
    assert list(tmp_path.iterdir()) == [tmp_path / name]
