import json
import shutil
from pathlib import Path

import pytest
import soundfile
from click.testing import CliRunner

from tests.conftest import FIXTURE
from tests.evaluation.support import MAN, WOMAN, wav
from voxtral_rt.cli import main
from voxtral_rt.model.checkpoint import Checkpoint

TEXTS = ["Please tell me your name and your telephone number.", "The weather is very good today."]
MINI = ("--model", "mini")
ON_CPU = ("--device", "cpu", "--max-streams", "4")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)


def evaluated(*arguments):
    result = run(*arguments, "--json", "report.json")
    assert result.exit_code == 0, result.output
    return result.stdout, json.loads(Path("report.json").read_text())["runs"]


def write_corpus(rows):
    for number, (text, _, voice) in enumerate(rows):
        Path(f"{number}.wav").write_bytes(wav(text, voice))
    listed = [{"audio": f"{number}.wav", "text": text, "speaker": name} for number, (text, name, _) in enumerate(rows)]
    Path("metadata.jsonl").write_text("\n".join(map(json.dumps, listed)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--sentences missing.txt", "call-centre, general or a file"),
        ("--sentences latin.txt", "not UTF-8"),
        ("--sentences blank.txt", "empty"),
        ("--sentences marks.txt", "marks.txt, line 3: It has nothing to say"),
        ("--sentences script.txt", "script.txt, line 2"),
        ("--sentences book.txt", "one sentence on a line"),
        ("--sentences texts.json --json texts.json", "is an input"),
        ("--voice nobody", "Unknown voice 'nobody'"),
        ("--cfg 1,11", "cfg must be"),
        ("--flow-steps 2,,4", "not a valid integer"),
        ("--flow-steps 2,0", "flow_steps must be"),
        ("--precision float32,half", "'half' is not one of"),
        ("--reference blank.txt", "--reference blank.txt: The clip is damaged or is not audio"),
        ("--reference nobody=blank.txt", "Unknown voice 'nobody'"),
        ("--plot plot.bmp", ".png"),
        ("--json no/report.json", "there is no folder"),
        ("--end-check 5 --limit 2", "--end-check cannot be used with --limit"),
        ("--recordings .", "--recordings cannot be used with --model"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(arguments, cause, monkeypatch):
    monkeypatch.setenv("VOXTRAL_RT_WHISPER", "/no/judge")
    files = {"blank": "\n \n", "marks": "Hello.\n\n...\n", "script": "Hello.\n你好。", "book": "word " * 2_000}
    for name, text in files.items():
        Path(f"{name}.txt").write_text(text, encoding="utf-8")
    Path("latin.txt").write_text("A café.", encoding="cp1252")
    result = run(*MINI, *arguments.split())
    assert result.exit_code and cause in result.stderr and not result.stdout


def test_a_model_without_english_is_not_judged_as_english(monkeypatch):
    monkeypatch.setenv("VOXTRAL_RT_WHISPER", "/no/judge")
    params = Path(shutil.copytree(FIXTURE / "model", "french")) / "params.json"
    params.write_text(json.dumps(json.loads(params.read_text()) | {"voxtral_rt": {"languages": ["fr"]}}))
    Path("own.txt").write_text("Bonjour.")
    assert "not one of this model's: fr" in run("--model", "french", "--sentences", "own.txt").stderr


def test_recordings_are_checked_first(monkeypatch):
    monkeypatch.setenv("VOXTRAL_RT_WHISPER", "/no/judge")
    write_corpus([(TEXTS[0], "man", MAN), (TEXTS[0], "woman", WOMAN)])
    assert "say whose clip it is" in run("--recordings", ".", "--reference", "0.wav").stderr
    assert "The voices are: man, woman" in run("--recordings", ".", "--voice", "child").stderr
    soundfile.write("0.wav", [0.1, float("nan")] * 2_000, 24_000, "FLOAT")
    assert "line 1: The clip is damaged" in run("--recordings", ".").stderr
    Path("1.wav").unlink()
    assert "line 2" in run("--recordings", ".").stderr


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("voxtral_rt.evaluation.find_spec", lambda name: name != "resemblyzer")
    assert 'pip install ".[eval]"' in run(*MINI).stderr


@pytest.mark.slow
def test_the_end_check_needs_no_judge_and_finds_runaways(monkeypatch):
    monkeypatch.setattr("voxtral_rt.evaluation.find_spec", lambda name: None)
    from safetensors.torch import load_file, save_file

    weights = load_file(path := Path(shutil.copytree(FIXTURE / "model", "endless")) / "consolidated.safetensors")
    weights["acoustic_transformer.semantic_codebook_output.weight"][1] = 0  # some other code always beats END
    save_file({name: tensor.clone() for name, tensor in weights.items()}, path)
    printed, (only,) = evaluated("--model", "endless", *ON_CPU, "--end-check", 1, "--flow-steps", 1)
    assert only["takes"][0]["runaway"] and only["figures"][0]["runaways"] == 1
    assert printed.splitlines()[-1].split() == ["all", "1", "1"] and "Judges" not in printed


@pytest.mark.slow
def test_recordings_against_their_speakers():
    write_corpus([(text, name, voice) for name, voice in (("man", MAN), ("woman", WOMAN)) for text in TEXTS])
    for name, voice in (("man", MAN), ("woman", WOMAN)):
        Path(f"{name}.wav").write_bytes(wav("This is how I sound when I read a longer sentence aloud.", voice))
    references = ("--reference", "man=man.wav", "--reference", "woman=woman.wav")
    printed, (only,) = evaluated("--recordings", ".", *references, "--no-phone", "--plot", "plot.png")
    overall, man, woman = only["figures"]
    assert overall["word_error"] < 0.3 and overall["runaways"] is overall["phone_word_error"] is None
    for speaker in (man, woman):
        assert min(speaker["similarity"], speaker["consistency"]) > speaker["similarity_to_others"] + 0.05
        assert speaker["pitch_hz"] == pytest.approx(speaker["reference_pitch_hz"], rel=0.1)
    assert woman["pitch_hz"] > 1.3 * man["pitch_hz"]
    assert "Resemblyzer" in printed and "Runaways" not in printed
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_stored_voice_is_compared_with_its_own_clip_and_a_preset_gives_the_floor():
    Path("clip.wav").write_bytes(wav(TEXTS[0], WOMAN))
    Path("own.txt").write_text("Hi.\nNo.\nSo.")
    place = ("--model", str(FIXTURE / "model"), "--voice-dir", "voices")
    assert CliRunner().invoke(main, ["voices", "add", "anna", "clip.wav", *place]).exit_code == 0
    voices = ("--voice", "anna", "--voice", preset := Checkpoint.open(FIXTURE / "model").default_voice)
    _, (only,) = evaluated(*place, *ON_CPU, *voices, "--sentences", "own.txt", "--no-phone", "--flow-steps", 1)
    assert [take["voice"] for take in only["takes"]] == ["anna", preset, "anna"]
    _, anna, other = only["figures"]
    assert (
        0 < anna["similarity"] < 1 and 150 < anna["reference_pitch_hz"] < 300 and anna["similarity_to_others"] is None
    )
    assert other["similarity"] is other["consistency"] is None and 0 < other["similarity_to_others"] < 1


@pytest.mark.slow
def test_a_sweep_repeats_its_seeds_and_keeps_its_runs_after_a_failure():
    Path("own.txt").write_bytes(b"\xef\xbb\xbfThank you for calling.\r\n\r\nHow can I help you today?\r\nNot this.\r\n")
    sweep = ("--cfg", "1.2,8", "--flow-steps", 4, "--precision", "float32,fp8", "--seed", 7)
    result = run(*MINI, *ON_CPU, "--sentences", "own.txt", "--limit", 2, *sweep, "--json", "r.json", "--plot", "p.svg")
    assert result.exit_code == 1 and "fp8 needs a GPU" in result.stderr
    usual, overdriven = json.loads(Path("r.json").read_text())["runs"]
    assert [line.split()[:3] for line in result.stdout.splitlines()[-2:]] == [["float32", "4", c] for c in ("1.2", "8")]
    for each in (usual, overdriven):
        spoken = [(take["text"], take["seed"]) for take in each["takes"]]
        assert spoken == [("Thank you for calling.", 7), ("How can I help you today?", 8)]
    figures = usual["figures"][0]
    assert figures["word_error"] < 0.5 and figures["phone_word_error"] < 0.5 and figures["runaways"] == 0
    assert figures["level_db"] == pytest.approx(-21, abs=4) and figures["similarity"] is None
    assert figures["level_db"] != overdriven["figures"][0]["level_db"] and "<svg" in Path("p.svg").read_text()
