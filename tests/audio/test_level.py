import numpy as np
import pytest

from tests.audio.signals import cut, decibels, largest_step, noise, tone, voice
from voxtral_rt.audio.level import CEILING, LOOKAHEAD, Limiter, measure_gain


def limited(samples, sizes=(1920,)):
    limiter = Limiter()
    return np.concatenate([limiter.push(part) for part in cut(np.pad(samples, (0, LOOKAHEAD)), sizes)])[LOOKAHEAD:]


@pytest.mark.parametrize("level", [-31, -24, -12])
def test_voices_come_to_the_same_level(level):
    samples = voice(2, level)
    assert decibels(samples * measure_gain(samples)) == pytest.approx(-20, abs=0.2)


@pytest.mark.parametrize(("level", "gain"), [(-50, 12), (-4, -12)])
def test_gain_stays_within_12_db(level, gain):
    assert 20 * np.log10(measure_gain(voice(2, level))) == pytest.approx(gain)


def test_pauses_do_not_change_the_gain():
    speech = voice(2, -24)
    paused = np.concatenate((noise(1, -40), speech, np.zeros(48_000, np.float32)))
    assert measure_gain(paused) == pytest.approx(measure_gain(speech), rel=0.02)


@pytest.mark.parametrize("count", [0, 10, 24_000])
def test_silence_is_not_amplified(count):
    assert measure_gain(np.zeros(count, np.float32)) == 1


def test_audio_under_the_ceiling_is_untouched():
    assert np.array_equal(limited(tone(1, peak=0.88)), tone(1, peak=0.88))


@pytest.mark.parametrize("seed", range(5))
def test_no_peak_passes_wherever_the_frames_are_cut(seed):
    rng = np.random.default_rng(seed)
    samples = noise(1, -20, seed)
    samples[[0, 1920, 3839, *rng.integers(0, len(samples), 10)]] = rng.uniform(-4, 4, 13)
    result = limited(samples)
    assert np.abs(result).max() <= CEILING + 1e-6
    assert np.allclose(result, limited(samples, (1, 0, 47, 500, 5_000)), atol=1e-5)


def test_a_loud_passage_is_turned_down_not_clipped_and_the_level_comes_back():
    samples = tone(2, 100)
    samples[7_680:19_200] *= 8
    result = limited(samples)
    steady = slice(9_600, 16_800)
    assert np.corrcoef(result[steady], samples[steady])[0, 1] > 0.999
    assert largest_step(result) < 0.07
    assert np.array_equal(result[26_400:], samples[26_400:])
