"""Voices that front ends bring to a running engine."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from tests.engine.fake_lanes import ReplayLane
from tests.engine.harness import GOLDEN, Driver, load, relative_error
from tests.engine.schedules import TWO_PLACES, VOICES, brought, check_voices_come_and_go, copy_of
from tests.engine.test_properties import delayed_lanes
from voxtral_rt.engine import capacity
from voxtral_rt.messages import MAX_VOICE_ROWS, Close, Forget, Open, VoiceData
from voxtral_rt.model.voice import Voice, with_end

CODES = np.full((3, 37), 2, np.int32)


def test_brought_voices_sound_as_the_same_rows_do_as_presets_while_steps_overlap():
    check_voices_come_and_go(Driver(limits=TWO_PLACES, lane=delayed_lanes(0, 0, 0)))


@pytest.mark.slow
def test_captured_steps_see_voices_that_came_after_the_capture(monkeypatch):
    networks = load()
    monkeypatch.setattr(networks, "params", msgspec.structs.replace(networks.params, max_seq_len=160))
    limits = replace(TWO_PLACES, batch_rows=2, prefill_tiles=1)
    check_voices_come_and_go(Driver(networks, limits, capture=True, lane=lambda device: ReplayLane()))


def test_codes_are_embedded_as_the_golden_voice():
    driver, params = Driver(limits=TWO_PLACES), load().params
    codes = GOLDEN["encoder.codes"][: len(GOLDEN["encoder.voice"]) - 1]
    driver.send(*brought(0, Voice.of(with_end(codes), params)), *brought(1, Voice.of(GOLDEN["encoder.voice"], params)))
    assert relative_error(driver.run().waveform(0), driver.waveform(1)) < 1e-4


def test_the_longest_voices_stay_within_their_places():
    rng = np.random.default_rng(0)
    voices = [Voice.of(with_end(rng.integers(2, 23, (MAX_VOICE_ROWS - 1, 37))), load().params) for _ in range(2)]
    together = Driver(limits=replace(TWO_PLACES, prefill_tiles=24))
    together.send(*brought(0, voices[0]), *brought(1, voices[1]))
    for stream, voice in enumerate(voices):
        alone = Driver(limits=replace(TWO_PLACES, prefill_tiles=24))
        alone.send(*brought(0, voice))
        assert relative_error(together.run().waveform(stream), alone.run().waveform(0)) < 1e-4


def test_a_prefix_is_computed_once_for_all_front_ends_until_it_is_the_stalest():
    driver, (first, second, third) = Driver(limits=TWO_PLACES), map(copy_of, VOICES)
    engine = driver.engine

    def is_cached(client, voice):
        engine.submit(client, brought(0, voice), 0)
        cached = bool(engine.step(0))  # a frame in the first step
        while not engine.idle:
            engine.step(0)
        engine.disconnect(client, 0)
        return cached

    uses = [(first, False), (second, False), (first, True), (third, False), (first, True), (second, False)]
    assert [is_cached(client, voice) for client, (voice, _) in enumerate(uses)] == [cached for _, cached in uses]


def test_when_every_place_is_speaking_a_live_turn_is_refused_and_a_file_job_waits():
    driver, (first, second, third) = Driver(limits=TWO_PLACES), map(copy_of, VOICES)
    driver.send(*brought(0, first, allowed=1), *brought(1, second, allowed=1), *brought(2, third))
    driver.send(*brought(3, third, with_data=False, live=False), *brought(4, first, live=False))
    driver.run()
    assert driver.failures.keys() == {2} and driver.failures[2].code == "overloaded"
    assert "2 custom voices" in driver.failures[2].message
    assert (len(driver.frames[3]), len(driver.frames[4])) == (0, 4)
    driver.send(Close(1))
    assert len(driver.run().frames[3]) == 4


def test_a_forgotten_voice_must_be_brought_again():
    driver, voice = Driver(limits=TWO_PLACES), copy_of(VOICES[0])
    driver.send(*brought(0, voice), Forget(voice.key), *brought(1, voice, with_data=False))
    assert (len(driver.run().frames[0]), driver.failures[1].code) == (4, "unknown_voice")


@pytest.mark.parametrize(
    ("frames", "embedded"),
    [
        (CODES - 3, False),
        (CODES + 21, False),
        (CODES[:, 1:], False),
        (CODES[:0], False),
        (CODES.repeat(126, 0), False),
        (np.full((2, load().params.dim), np.nan, np.float32), True),
    ],
)
def test_a_bad_voice_fails_only_its_own_stream(frames, embedded):
    driver = Driver(limits=TWO_PLACES)
    driver.send(*brought(0, copy_of(VOICES[0])), Open(1, "/bad", 5, data=VoiceData(frames.tobytes(), embedded)))
    assert (len(driver.run().frames[0]), driver.failures[1].code) == (4, "invalid_voice")


def test_places_take_a_bounded_share_of_memory_and_none_unless_asked_for(monkeypatch):
    networks = load()
    wanted = replace(capacity.batch_limits(networks.device), live_streams=40)

    def places(free, **options):
        monkeypatch.setattr(capacity, "free_bytes", lambda device: free)
        return capacity.fit_memory(networks, wanted, may_shrink=True, **options).voice_places

    assert places(10**10) == 0
    assert places(10**10, custom_voices=True) == wanted.slots - 1
    assert 0 < places(300_000_000, custom_voices=True) * MAX_VOICE_ROWS * networks.backbone.cell_bytes < 50_000_000 / 8
