import numpy as np
import pytest

from tests.audio.signals import FRAME, RATE, cut, decibels, largest_step, noise, pitch, tone, voice
from voxtral_rt.audio.level import CEILING, LOOKAHEAD
from voxtral_rt.audio.shaper import MAX_TRIM, Shaper
from voxtral_rt.errors import InvalidOptionError

SPEEDS = [0.5, 0.8, 1, 1.3, 2]


def segment(shaper, *parts):
    return np.concatenate([*map(shaper.push, cut(np.concatenate(parts))), shaper.end_segment()])


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def seconds_before_speech(samples):
    return np.argmax(np.abs(samples) > 0.1) / RATE


def test_speech_that_starts_at_once_leaves_frame_for_frame_and_unchanged_but_for_its_gain():
    samples, shaper = voice(0.8), Shaper(gain=1.5)
    parts = [shaper.push(frame) for frame in cut(np.frombuffer(samples.tobytes(), np.float32))]
    assert {len(part) for part in parts} == {FRAME}
    assert np.array_equal(np.concatenate(parts)[240 + LOOKAHEAD :], samples[240:-LOOKAHEAD] * np.float32(1.5))


@pytest.mark.parametrize(("background", "kept"), [(-200, 0.065), (-65, 0.065), (-45, 0.125), (-36, 0.125)])
@pytest.mark.parametrize("quiet_seconds", [0.16, 0.4, 0.43, 0.47, 0.56, 0.9])
def test_the_quiet_lead_in_is_trimmed_and_the_speech_kept(background, kept, quiet_seconds):
    result = segment(Shaper(), noise(quiet_seconds, background), tone(1))
    assert seconds_before_speech(result) < kept + 0.02
    assert np.sum(result**2) >= 0.999 * np.sum(tone(1) ** 2)


@pytest.mark.parametrize("quiet_seconds", [0.08, 0.1, 0.155, 0.4, 0.475])
def test_the_first_chunk_is_never_shorter_than_a_frame(quiet_seconds):
    parts = map(Shaper().push, cut(np.concatenate((silence(quiet_seconds), tone(1)))))
    assert next(len(part) for part in parts if len(part)) >= FRAME


@pytest.mark.parametrize(("level", "seconds"), [(-45, 0.2), (-55, 0.08)])
def test_a_soft_onset_is_kept(level, seconds):
    onset = noise(seconds, level)
    result = segment(Shaper(), noise(0.4, -75, seed=1), onset, tone(0.6))
    assert onset.tobytes() in result.tobytes()


def test_a_soft_voice_is_not_taken_for_a_lead_in():
    speech = voice(0.4, -42)
    assert speech[:-FRAME].tobytes() in segment(Shaper(), noise(0.16, -70), speech).tobytes()


def test_trimming_is_bounded():
    shaper = Shaper()
    sizes = [len(shaper.push(frame)) for frame in cut(silence(4))]
    assert sizes == [0] * 12 + [FRAME] * 38
    assert sum(sizes) == 4 * RATE - MAX_TRIM


def test_a_silent_segment_gives_some_audio_and_one_without_frames_gives_none():
    assert len(segment(Shaper(), silence(0.24))) >= FRAME
    assert [len(Shaper(speed=speed).end_segment()) for speed in SPEEDS] == [0] * len(SPEEDS)


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("frames", [1, 2, 7])
def test_segments_that_start_and_stop_at_half_scale_do_not_click(speed, frames):
    samples, shaper = tone(frames * 0.08, 200, peak=0.5, phase=np.pi / 2), Shaper(speed=speed)
    result = np.concatenate((segment(shaper, samples), shaper.pause("a word", elapsed=1), segment(shaper, -samples)))
    assert largest_step(result) < 2 * np.abs(np.diff(samples)).max()
    assert np.abs(result).max() > 0.4


@pytest.mark.parametrize("speed", SPEEDS)
def test_speed_changes_the_length_but_not_the_pitch_or_level(speed):
    result = segment(Shaper(speed=speed), tone(4, 220))
    assert len(result) / RATE == pytest.approx(4 / speed, abs=0.07)
    assert pitch(result) == pytest.approx(220, abs=1)
    assert decibels(result) == pytest.approx(decibels(tone(4, 220)), abs=0.3)


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("frames", range(10, 14))
def test_a_change_of_speed_keeps_the_last_sound(speed, frames):
    result = segment(Shaper(speed=speed), tone(frames * 0.08 - 0.04, 200), tone(0.04, 2_000))
    spectrum = np.abs(np.fft.rfft(result[-RATE // 4 :])) ** 2  # 4 Hz a bin
    assert 2 * spectrum[400:600].sum() / (RATE // 4) > 0.4 * np.sum(tone(0.04, 2_000) ** 2) / speed


@pytest.mark.parametrize("speed", [*SPEEDS, 0.95, 1.05, 1.7])
@pytest.mark.parametrize("quiet_seconds", [0, 0.1, 0.4])
def test_frames_that_come_just_in_time_leave_no_gap_at_any_speed(speed, quiet_seconds):
    frames = cut(np.concatenate((silence(quiet_seconds), voice(4 - quiet_seconds))))
    sizes = np.array([len(part) for part in map(Shaper(speed=speed).push, frames)])
    first = np.flatnonzero(sizes)[0]
    assert first <= quiet_seconds / 0.08 + 2
    given = np.cumsum(sizes[first:])
    assert np.all(given >= np.arange(1, len(given) + 1) * FRAME / speed)


@pytest.mark.parametrize("speed", [float("nan"), float("inf"), 0, 0.49, 2.01])
def test_a_speed_out_of_range_is_refused_by_name(speed):
    with pytest.raises(InvalidOptionError, match="speed"):
        Shaper(speed=speed)


def test_a_large_gain_is_limited():
    assert 0.8 < np.abs(segment(Shaper(gain=3.98), tone(1, peak=0.7))).max() <= CEILING + 1e-6


def pause_after(text, trailing=0.0, elapsed=0.0, speed=1.0):
    shaper = Shaper(speed=speed)
    segment(shaper, voice(0.8), silence(trailing))
    pause = shaper.pause(text, elapsed)
    assert not pause.any()
    return len(pause) / RATE


def test_pauses_follow_the_punctuation_in_every_script():
    paragraph, sentence, clause, comma, none = map(pause_after, ["End.\n", "End.", "So;", "So,", "and"])
    assert paragraph > sentence > clause > comma > none
    assert {pause_after(text) for text in ["Yes?", "“Go!”", "(Later.) ", "« Oui. »", "नमस्ते।", "جاهز؟"]} == {sentence}
    assert pause_after("نعم،") == comma


def test_silence_that_the_listener_has_already_had_counts_towards_the_pause():
    full = pause_after("End.")
    assert pause_after("End.", trailing=0.16) == pytest.approx(full - 0.16, abs=0.021)
    assert pause_after("End.", elapsed=0.2) == pytest.approx(full - 0.2, abs=0.021)
    assert pause_after("End.", trailing=0.8) == pause_after("End.", elapsed=5) == 0
    assert pause_after("End.", speed=2) == pytest.approx(full / 2, abs=0.041)


@pytest.mark.parametrize("speed", SPEEDS)
def test_each_segment_lies_exactly_where_seconds_says_whatever_came_before(speed):
    shaper, output, places = Shaper(gain=3, speed=speed), [], []
    sources = [(silence(0.24), voice(0.56, -10)), (noise(0.4, -60), tone(0.32)), (voice(0.08),)]
    for parts in sources:
        start = shaper.seconds
        output.append(segment(shaper, *parts))
        places.append(slice(round(start * RATE), round(shaper.seconds * RATE)))
        output.append(shaper.pause("End."))
    for parts, place in zip(sources, places, strict=True):
        assert np.array_equal(np.concatenate(output)[place], segment(Shaper(gain=3, speed=speed), *parts))
