"""What needs neither Whisper nor an engine."""

import io
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest

from voxtral_rt.evaluation import SENTENCE_SETS, sentences
from voxtral_rt.evaluation.acoustics import loudness, pitch
from voxtral_rt.evaluation.plans import end_check_texts
from voxtral_rt.evaluation.report import Report, Settings, Take, describe, summarise
from voxtral_rt.text import TextRules, split_text

RATE = 24_000
SAMPLE = Path(__file__).parents[1] / "data" / "evaluation-1.json"


def buzz(hertz, rate=RATE):
    """A voiced sound that follows `hertz`, which has a value for each sample."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    return sum(0.1 * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9)).astype(np.float32)


def sine(seconds, decibels):
    return np.sqrt(2) * 10 ** (decibels / 20) * np.sin(2 * np.pi * 200 * np.arange(seconds * RATE) / RATE)


def take(errors, words, source="a", voice="x", **more):
    return Take(source=source, text="", voice=voice, errors=errors, words=words, **more)


def test_the_level_leaves_out_pauses_and_the_range_finds_a_fade():
    assert loudness(np.concatenate([sine(1, -20), np.zeros(3 * RATE), sine(1, -20)])) == pytest.approx(
        (-20, 0), abs=0.01
    )
    fading = loudness(np.concatenate([sine(2, -20), sine(2, -40)]))
    assert fading == pytest.approx((10 * np.log10((0.01 + 0.0001) / 2), 20), abs=0.01)


@pytest.mark.parametrize(("hertz", "rate", "gain"), [(85, RATE, 1), (220, 8_000, 1), (130, RATE, 0.002)])
def test_a_monotone(hertz, rate, gain):
    found = pitch(gain * buzz(np.full(rate, hertz), rate), rate)
    assert found.median_hz == pytest.approx(hertz, rel=0.02) and found.spread_semitones < 0.2


def test_the_spread_of_a_glide():
    found = pitch(buzz(np.geomspace(100, 200, 2 * RATE)))
    assert found.median_hz == pytest.approx(141.4, rel=0.02)
    assert found.spread_semitones == pytest.approx(12 * 0.68 / 2, abs=0.2)


@pytest.mark.parametrize("length", [0, 1, RATE])
def test_silence_has_no_level_and_no_pitch(length):
    assert loudness(np.zeros(length)) is None and pitch(np.zeros(length)) is None


def test_noise_has_no_pitch():
    assert pitch(np.random.default_rng(0).normal(0, 0.1, RATE)) is None


@pytest.mark.parametrize("name", SENTENCE_SETS)
def test_the_sentences(name):
    assert len(set(sentences(name))) == len(sentences(name)) == 200
    assert [text for text in sentences(name) if not re.fullmatch(r"[A-Z][A-Za-z ,']{18,118}[.?!]", text)] == []


@pytest.mark.parametrize("longest", [60, 120, 250])
def test_the_end_check_goes_from_one_word_to_a_full_segment(longest):
    texts = end_check_texts(100, longest)
    assert len(texts) == 100 and texts == end_check_texts(100, longest)
    assert " " not in texts[0] and longest - 8 <= max(map(len, texts)) <= longest
    rules = TextRules(max_segment_chars=longest)
    assert [text for text in texts if len(split_text(text, rules)) != 1] == []


def test_word_error_is_over_all_words_with_a_margin_from_the_takes():
    (figures,) = summarise(None, [take(1, 2), take(0, 18)], {}).figures
    assert figures.word_error == 0.05  # the mean of the two rates would be 0.25
    assert figures.word_error_margin == pytest.approx(1.96 * (2 * (0.9**2 + 0.9**2)) ** 0.5 / 20)
    assert figures.runaways is None and figures.phone_word_error is None


def test_figures_by_source_and_by_voice():
    takes = [
        take(1, 10, "a", "x", pitch_hz=100, runaway=True),
        take(2, 10, "a", "y", pitch_hz=200, runaway=False),
        take(3, 10, "b", "x", pitch_hz=None, runaway=False),
    ]
    figures = summarise(None, takes, {"y": 210}).figures
    assert [(f.source, f.voice, f.word_error, f.runaways, f.pitch_hz, f.reference_pitch_hz) for f in figures] == [
        (None, None, 0.2, 1, None, None),
        ("a", None, 0.15, 1, None, None),
        ("b", None, 0.3, 0, None, None),
        (None, "x", 0.2, 1, 100, None),
        (None, "y", 0.2, 0, 200, 210),
    ]


def test_a_report_of_the_first_version_still_opens_and_has_every_field():
    report = msgspec.json.decode(SAMPLE.read_bytes(), type=Report)
    assert msgspec.to_builtins(report) == msgspec.json.decode(SAMPLE.read_bytes())
    text = describe(report)
    assert "openai/whisper-base" in text and "not the judges" in text
    assert f"{report.runs[1].figures[0].word_error:.1%}" in text.splitlines()[-1]


def test_the_plot_has_a_column_for_each_swept_setting_and_keeps_names_as_text():
    import matplotlib

    from voxtral_rt.evaluation.plot import draw

    runs = [summarise(Settings("int8", steps, cfg), [take(1, 9)], {}) for steps in (2, 16) for cfg in (1.0, 1.4)]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(Report(subject=r"$\cost$ <b>", judges={}, runs=runs), file := io.BytesIO(), "svg")
    labels = re.findall(r">([^<>]+)</text>", file.getvalue().decode())
    assert {"flow_steps", "cfg", "16", "1.4", "Word error, %", r"$\cost$ &lt;b&gt;"} <= set(labels)
    assert "precision" not in labels and "Runaways" not in labels
