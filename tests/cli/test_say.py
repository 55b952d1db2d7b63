import json
import os
import signal
import subprocess
import sys
import time
import wave

import av
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

from tests.conftest import FIXTURE, MINI
from tests.session.test_contract import Manual
from voxtral_rt import VoxtralRuntime
from voxtral_rt.cli import main

COMMAND = [sys.executable, "-m", "voxtral_rt"]
STORY = "The café opened at dawn, and the first guests came in from the cold street.\n\nNobody spoke for a while."


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(VoxtralRuntime, "engine_command", ("-m", "bench.paced_engine", "0"))


def run(*arguments, **settings):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **settings)


def test_golden_case_within_one_step():
    case = json.loads((FIXTURE / "cases.json").read_text())[3]
    options = ["--model", FIXTURE / "model", "--voice", case["voice"], "--raw", "--noise-scale", "0"]
    options += ["--cfg", str(case["cfg"]), "--precision", "float32", "-o", "x.wav"]
    subprocess.run([*COMMAND, "say", case["text"], *options], check=True)
    with wave.open("x.wav") as file:
        assert file.getparams()[:3] == (1, 2, 24000)
        samples = np.frombuffer(file.readframes(-1), np.int16)
    golden = load_file(FIXTURE / "golden.safetensors")["case3.waveform"].ravel()
    assert np.abs(samples - np.clip(golden * 32768, -32768, 32767)).max() <= 1


def test_a_book_becomes_an_mp3_with_captions(stand_in, tmp_path):
    (tmp_path / "book.txt").write_text(STORY)
    result = run("say", "--file", "book.txt", "-o", "book.mp3", "--srt", "book.srt", "--model", "mini")
    assert (result.exit_code, result.stdout) == (0, "")
    with av.open("book.mp3") as audio, av.open("book.srt") as captions:
        cues = [packet for packet in captions.demux() if packet.size]
        assert b" ".join(map(bytes, cues)).decode().split() == STORY.split()
        assert (cues[-1].pts + cues[-1].duration) / 1000 == pytest.approx(audio.duration / 1e6, abs=0.3)


def test_without_a_file_it_plays_aloud(stand_in, monkeypatch):
    class Speaker(Manual):
        def __enter__(self):
            return self

        def __exit__(self, *exception):
            heard.append(self.written)

    heard = []
    monkeypatch.setattr("voxtral_rt.audio.speaker.Speaker", Speaker)
    assert run("say", "--model", "mini", input="Hello there, and welcome.").exit_code == 0
    assert heard == [pytest.approx(2, abs=0.2)]


def test_nothing_to_say_is_a_silent_file_and_a_warning(stand_in):
    result = run("say", "🎉", "-o", "x.wav", "--model", "mini")
    assert result.exit_code == 0 and "nothing to say" in result.stderr
    with wave.open("x.wav") as file:
        assert file.getnframes() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_file_and_no_engine(tmp_path, number):
    (tmp_path / "book.txt").write_text(STORY * 500)
    (tmp_path / "book.wav").write_bytes(b"the old one")
    code = (
        "import signal, voxtral_rt.cli; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "voxtral_rt.VoxtralRuntime.engine_command = ('-m', 'bench.paced_engine', '0.01'); voxtral_rt.cli.main()"
    )
    arguments = ["say", "-f", "book.txt", "-o", "book.wav", "--srt", "book.srt", "--model", "mini"]
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(path.stat().st_size > 1000 for path in tmp_path.glob(".*.part")):
            time.sleep(0.02)
        (engine,) = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == ("Interrupted.\n", 128 + number)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["book.txt", "book.wav"]
    assert (tmp_path / "book.wav").read_bytes() == b"the old one"
    assert not engine.is_running()


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (STORY.encode("utf-8-sig"), []),
        (STORY.replace("\n", "\r\n").encode(), []),
        (STORY.replace("\n", "\r").encode(), []),
        (STORY.replace("first guests", "first\nguests").encode() + b"\n", []),
        (f"\x1b[32m{STORY}\x1b[0m".encode(), []),
        (STORY.encode("cp1252"), ["--encoding", "cp1252"]),
        (STORY.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
    ids=["bom", "crlf", "cr", "wrapped", "colours", "cp1252", "utf-16"],
)
def test_files_as_people_save_them_give_the_same_segments(tmp_path, data, options):
    (tmp_path / "saved.txt").write_bytes(data)
    expected = STORY.replace("\n\n", "\n") + "\n"
    assert run("say", "--dry-run", "--file", "saved.txt", *options).stdout == expected
    assert run("say", "--dry-run", *options, input=data).stdout == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_file_that_is_not_utf8_is_named(tmp_path, encoding):
    (tmp_path / "saved.txt").write_bytes(STORY.encode(encoding))
    result = run("say", "--dry-run", "--file", "saved.txt")
    assert result.exit_code == 1
    assert "saved.txt is not UTF-8" in result.stderr and "--encoding" in result.stderr


def test_options_come_from_the_environment_and_the_lexicon_from_a_file(tmp_path):
    (tmp_path / "words.json").write_text('{"SQL": "sequel"}', encoding="utf-8-sig")
    variables = {"VOXTRAL_RT_LANGUAGE": "en", "VOXTRAL_RT_DRY_RUN": "1", "VOXTRAL_RT_LEXICON": "words.json"}
    assert run("say", "SQL costs $3", env=variables).stdout == "sequel costs three dollars.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hello.", "--voice", "nobody"], f"The voices are: {', '.join(MINI.voices)}."),
        ([" "], "empty"),
        (["今天天气很好。"], "今"),
        (["Hello.", "--speed", "nan"], "speed"),
        (["Hello.", "--language", "fr"], "language"),
        (["Hello.", "--model", "no/such/folder"], "--model mini"),
        (["Hello.", "--model", "."], "params.json"),
        (["Hello.", "--max-streams", "0"], "max_streams"),
        (["Hello.", "-o", "x.doc"], ".wav"),
        (["Hello.", "-o", "no/x.wav"], "no folder"),
        (["Hello.", "--srt", "no/x.srt"], "no folder"),
        (["Hello.", "--srt", "x.wav"], "different files"),
        (["--file", "in.txt", "--srt", "in.txt"], "different files"),
        (["Hello.", "--ref-audio", "in.txt", "--srt", "in.txt"], "different files"),
        (["Hello.", "--file", "in.txt"], "not both"),
        (["--file", "in.txt", "--encoding", "hex"], "--encoding"),
        (["--file", "/dev/zero"], "5,000,000"),
        (["Hello.", "--lexicon", "in.txt"], "JSON object"),
        (["word " * 5000, "--raw"], "context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_the_engine_starts(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(VoxtralRuntime, "start", None)
    (tmp_path / "in.txt").write_text("Hello there.")
    result = run("say", "--model", "mini", "-o", "x.wav", *arguments)
    assert result.exit_code in (1, 2) and message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


def test_a_device_that_is_absent_gets_one_line():
    arguments = ["say", "Hello there.", "--model", "mini", "--device", "cuda:99", "-o", "x.wav"]
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "cuda" in result.stderr and len(result.stderr.splitlines()) == 1


def test_voices_are_listed_with_the_default_first():
    assert run("voices", "list", "--model", FIXTURE / "model").stdout == "neutral_female\ncasual_male\nfr_female\n"


def test_locales_that_are_not_utf8():
    def dry_run(*arguments, data=b"", **variables):
        command = [*COMMAND, "say", "--dry-run", *arguments]
        return subprocess.run(command, input=data, env=os.environ | variables, capture_output=True, check=False)

    result = dry_run("café".encode(), LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert result.returncode == 1 and b"locale's encoding, ascii" in result.stderr
    assert dry_run(data="ठीक है।".encode(), PYTHONIOENCODING="cp1252").stdout.decode() == "ठीक है।\n"
