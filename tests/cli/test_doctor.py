import subprocess
import sys


def doctor(*arguments):
    return subprocess.run([sys.executable, "-m", "voxtral_rt", "doctor", *arguments], capture_output=True, text=True)


def test_it_reports_the_device_and_what_it_timed():
    done = doctor("--model", "mini", "--device", "cpu", "--max-streams", "3")
    report = {label: value.strip() for label, value in (line.split(":", 1) for line in done.stdout.splitlines())}
    assert report["Device"].endswith("float32, 7 flow steps"), done.stderr
    assert report["Self-check"].startswith("not needed")
    assert float(report["First audio"].removesuffix(" ms")) > 0
    assert float(report["Real-time factor"].split(",")[0]) > 0
    assert report["Live streams"] == "3"


def test_it_names_a_missing_device_without_a_traceback():
    done = doctor("--model", "mini", "--device", "cuda:99")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: The device cuda:99 is not available")
