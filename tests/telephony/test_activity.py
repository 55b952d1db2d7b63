import asyncio
import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from tests.session.virtual import now, virtual
from tests.telephony.support import cough, quiet, spoken
from voxtral_rt import InvalidOptionError, UsageError
from voxtral_rt.audio import activity
from voxtral_rt.audio.activity import SpeechDetector


async def hear(pcm, rate=8000, piece=0.02):
    """When each utterance was noticed, and the utterances."""
    began, starts, utterances = now(), [], []
    detector = SpeechDetector(rate, lambda: starts.append(now() - began), utterances.append)
    pcm, size = pcm + quiet(1, rate), 2 * round(piece * rate)
    for at in range(0, len(pcm), size):
        await asyncio.sleep(piece)
        detector.push(pcm[at : at + size])
    await asyncio.sleep(0.1)
    return starts, utterances


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize("voice", ["en-us", "en-us+f3"])
@pytest.mark.parametrize("text", ["No.", "Yes.", "Wait a moment.", "Where is my order?"])
@virtual
async def test_speech_is_noticed_soon_and_given_whole(text, voice, rate):
    speech = spoken(text, rate, voice)
    (start,), (utterance,) = await hear(quiet(1, rate) + speech, rate)
    assert 1.15 < start < 1.45
    assert speech.rstrip(b"\0") in utterance and len(utterance) < len(speech) + len(quiet(1.2, rate))


@pytest.mark.parametrize("rate", [8000, 16000])
@virtual
async def test_coughs_noise_and_key_tones_are_ignored(rate):
    seconds = np.arange(rate) / rate
    key = (6000 * (np.sin(2 * np.pi * 697 * seconds) + np.sin(2 * np.pi * 1209 * seconds))).astype(np.int16).tobytes()
    noise = np.random.default_rng(0).normal(0, 3000, 3 * rate).astype(np.int16).tobytes()
    coughs = [cough(seed, length, rate) for seed in range(12) for length in (0.2, 0.35, 0.5)]
    fit = quiet(0.25, rate).join(coughs[:3])
    heard = await asyncio.gather(*(hear(quiet(0.5, rate) + sound, rate) for sound in (*coughs, fit, key, noise)))
    assert [number for number, (starts, _) in enumerate(heard) if starts] == []


@virtual
async def test_neither_company_nor_the_size_of_pieces_changes_what_is_heard():
    talk = quiet(0.5) + spoken("Hello there.") + quiet(1) + spoken("Is anybody in?")
    _, alone = await hear(talk)
    others = hear(spoken("Something else entirely.")), hear(cough(1)), hear(spoken("And this.", 16000), 16000)
    among, at_once, *_ = await asyncio.gather(hear(talk, piece=0.007), hear(talk, piece=10), *others)
    assert len(alone) == 2 and among[1] == at_once[1] == alone


@virtual
async def test_an_endless_speaker_is_cut_every_30_seconds():
    _, utterances = await hear(spoken("and so on and so forth " * 28), piece=1)
    assert len(utterances) == 2 and 29.9 < len(utterances[0]) / 16_000 <= 30


@virtual
async def test_a_closed_or_failing_detector_disturbs_no_other():
    speech, calls = spoken("Hello there."), []
    closed, failing = SpeechDetector(8000, lambda: calls.append(1)), SpeechDetector(8000, lambda: 1 / 0)
    closed.push(speech)
    closed.close()
    failing.push(speech)
    starts, _ = await hear(speech, piece=0.01)
    assert len(starts) == 1 and not calls
    assert isinstance(asyncio.get_running_loop().errors.pop()["exception"], ZeroDivisionError)


@virtual
async def test_bad_input_is_refused():
    with pytest.raises(InvalidOptionError, match="8000 or 16000"):
        SpeechDetector(48_000)
    detector = SpeechDetector(8000)
    with pytest.raises(InvalidOptionError, match="int16"):
        detector.push(b"odd")
    detector.push(quiet(61))
    with pytest.raises(UsageError, match="waiting"):
        detector.push(quiet(1))
    detector.close()


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[vad\]"'):
        activity.load_model.__wrapped__()


def test_torch_is_not_loaded_and_telemetry_is_off(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    code = "import os, sys, voxtral_rt.telephony as t; t.app.load_model(); "
    code += "print('torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False 1\n"
