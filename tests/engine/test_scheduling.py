"""Admission, order, limits, and failures that must touch one stream only."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.engine.harness import GOLDEN, LIMITS, PLENTY, Driver, golden_commands, golden_noise, load, relative_error
from voxtral_rt.messages import Allow, AskStats, Close, Open, Speak, Trimmed

VOICE, TEXT = "fr_female", [100, 101, 102]


def start(driver, stream, frames=50, allowed=PLENTY, text=TEXT, **options):
    driver.send(Open(stream, VOICE, allowed, **options), driver.segment(stream, VOICE, text, frames))


def test_a_live_stream_past_the_limit_is_refused_and_a_file_job_waits():
    driver = Driver(limits=replace(LIMITS, live_streams=1, file_streams=1))
    for stream, live in enumerate([True, True, False, False]):
        start(driver, stream, frames=2, live=live)
    driver.run()
    assert {stream: failure.code for stream, failure in driver.failures.items()} == {1: "overloaded"}
    assert set(driver.ends) == {0, 2}

    driver.send(driver.segment(0, VOICE, TEXT, 2), Close(2))  # a turn that has begun is not refused its next segment
    driver.run()
    assert [len(driver.frames[stream]) for stream in range(4)] == [4, 0, 2, 2]
    assert driver.engine.stats().refusals == 1


def test_a_new_turn_goes_before_streams_that_are_ahead_of_their_listeners():
    driver = Driver(limits=replace(LIMITS, batch_rows=1))
    start(driver, 0)
    for _ in range(11):
        driver.step(0)
    start(driver, 1)
    assert [driver.step(0) for _ in range(9)] == [[1]] * 9
    assert sorted(driver.step(0) + driver.step(0) + driver.step(0) + driver.step(0)).count(0) in (1, 2)


def test_streams_with_audio_in_hand_sit_out_until_a_new_turn_has_some():
    driver = Driver()
    start(driver, 0)
    start(driver, 1, live=False)
    for _ in range(11):
        driver.step(0)
    start(driver, 2)
    assert [sorted(driver.step(0.001)) for _ in range(5)] == [[2], [2], [2], [0, 1, 2], [0, 1, 2]]


def test_a_stream_whose_frames_were_trimmed_does_not_sit_out():
    driver = Driver()
    start(driver, 0)
    for _ in range(11):
        driver.step(0)
    driver.send(*[Trimmed(0)] * 9)
    start(driver, 1)
    assert driver.step(0) == [0, 1]


def test_a_prompt_waits_one_step_for_a_listener_about_to_run_dry_but_no_longer():
    driver = Driver()
    start(driver, 0)
    driver.step(0), driver.step(0)
    start(driver, 1)
    assert [driver.step(0.5), driver.step(0.5)] == [[0], [0, 1]]


def test_a_slow_reader_does_not_hold_up_a_file_job():
    driver = Driver()
    start(driver, 0, allowed=1)
    start(driver, 1, live=False)
    for _ in range(5):
        driver.step(1)
    for allowed in range(2, 6):
        driver.send(Allow(0, allowed))
        assert [driver.step(1), driver.step(1)] == [[0, 1], [1]]


def test_a_faster_listener_gets_more_frames():
    driver = Driver(limits=replace(LIMITS, batch_rows=1))
    start(driver, 0, frame_seconds=0.04)
    start(driver, 1, frame_seconds=0.16)
    for _ in range(26):
        driver.step(0)
    assert len(driver.frames[0]) >= 20
    assert len(driver.frames[0]) * 0.04 == pytest.approx(len(driver.frames[1]) * 0.16, abs=0.17)


def test_file_jobs_take_only_what_live_streams_leave():
    driver = Driver(limits=replace(LIMITS, live_streams=1))
    start(driver, 0, live=False)
    start(driver, 1, allowed=5)
    batches = [batch for _ in range(9) if (batch := driver.step())]
    assert batches == [[1]] * 5 + [[0]] * 3


def test_a_long_prompt_is_prefilled_in_pieces_while_others_keep_speaking():
    driver = Driver(limits=replace(LIMITS, prefill_tiles=1))
    start(driver, 0)
    while not driver.step():
        pass
    start(driver, 1, text=[100] * 64)
    assert [driver.step() for _ in range(4)] == [[0], [0], [0], [0, 1]]


def test_a_stalled_reader_with_a_huge_segment_delays_only_other_huge_segments():
    driver = Driver()
    start(driver, 0, frames=380, allowed=1)
    start(driver, 1, frames=380, allowed=1)
    start(driver, 2, frames=3)
    driver.run()
    assert [len(driver.frames[stream]) for stream in range(3)] == [1, 0, 3]
    driver.send(Close(0))
    assert len(driver.run().frames[1]) == 1


def test_end_cannot_be_the_first_frame(monkeypatch):
    flow = load().flow
    monkeypatch.setattr(flow, "semantic_logits", lambda hidden: -torch.arange(201.0).repeat(len(hidden), 1))
    driver = Driver()
    driver.send(Open(0, VOICE, PLENTY), driver.segment(0, VOICE, TEXT, 9, ignore_end=False))
    assert (len(driver.run().frames[0]), driver.ends[0]) == (1, [False])


@pytest.mark.parametrize("state", ["cache", "history"])
def test_a_non_finite_frame_fails_that_stream_alone(state):
    driver = Driver(noise=golden_noise)
    driver.send(*golden_commands(0), *golden_commands(3))  # one voice, so they share a prefix
    while len(driver.frames[3]) < 3:
        driver.step()
    runner = driver.engine.runner
    if state == "cache":
        runner.cache[1][runner.locations[2, len(GOLDEN["case3.prompt"])]] = torch.inf
    else:
        runner.history[2] = torch.nan
    driver.run().send(*golden_commands(1))  # takes over the failed stream's slot and pages
    driver.run()

    assert {stream: failure.code for stream, failure in driver.failures.items()} == {3: "generation_failed"}
    assert len(driver.frames[3]) == 3 and np.isfinite(driver.waveform(3)).all()
    for number in (0, 1):
        assert relative_error(driver.waveform(number), GOLDEN[f"case{number}.waveform"]) < 1e-4


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (lambda prefix: [Open(1, "nobody", 5)], "unknown_voice"),
        (lambda prefix: [Open(1, VOICE, 5), Speak(1, [*prefix, 320], 5, 0)], "invalid_text"),
        (lambda prefix: [Open(1, VOICE, 5), Speak(1, [*prefix, -1], 5, 0)], "invalid_text"),
        (lambda prefix: [Open(1, VOICE, 5), Speak(1, [*prefix, 100], 4096, 0)], "text_too_long"),
        (lambda prefix: [Open(1, VOICE, 5), Speak(1, [*prefix, 24, 100], 5, 0)], "checkpoint_error"),
        (lambda prefix: [Open(1, VOICE, 5), Speak(1, [], 5, 0)], "checkpoint_error"),
    ],
)
def test_a_bad_request_fails_alone(make, code):
    driver = Driver()
    start(driver, 0, frames=3)
    driver.send(*make(driver.engine.prefixes[VOICE].tokens), Allow(1, 9), Close(1), Close(1))
    driver.run()
    assert {stream: failure.code for stream, failure in driver.failures.items()} == {1: code}
    assert len(driver.frames[0]) == 3 and driver.engine.stats().slots_used == 1


def test_clients_have_their_own_stream_ids_and_leave_nothing_behind():
    driver = Driver(limits=replace(LIMITS, file_streams=1))
    engine = driver.engine
    start(driver, 0, frames=4)
    for stream, live in enumerate([True, False, False]):
        engine.submit(2, [Open(stream, VOICE, PLENTY, live=live), driver.segment(stream, VOICE, TEXT, 50)], 0)
    driver.step(), driver.step()
    engine.disconnect(2, 0)
    driver.run().send(Close(0), AskStats())
    stats = engine.step(1)[1].stats
    assert len(driver.frames[0]) == 4
    assert (stats.live_streams, stats.file_streams, stats.slots_used, stats.pages_used) == (0, 0, 0, 0)
