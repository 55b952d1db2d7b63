"""Batched equals alone, reused equals fresh, shared equals computed, overlapped equals serial, idle means free."""

import random

import numpy as np
import pytest

from tests.engine.fake_lanes import DelayedLane
from tests.engine.harness import Driver, check_golden_batch, golden_noise
from tests.engine.schedules import check_random_schedule
from voxtral_rt.engine.noise import seeded_noise


def delayed_lanes(seed, model_haste, codec_haste):
    hastes, rng = [model_haste, codec_haste], random.Random(seed)
    return lambda device: DelayedLane(rng, hastes.pop(0))


@pytest.mark.parametrize("seed", range(3))
def test_every_stream_of_a_random_schedule_sounds_as_it_does_alone(seed):
    check_random_schedule(Driver(), seed)


@pytest.mark.parametrize(("seed", "hastes"), [(3, (1, 0)), (4, (0, 0)), (5, (0.5, 0.5))])
def test_overlapped_equals_serial_however_the_lanes_are_delayed(seed, hastes):
    check_random_schedule(Driver(lane=delayed_lanes(seed, *hastes)), seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6, 26))
def test_more_schedules(seed):
    check_random_schedule(Driver(lane=delayed_lanes(seed, 0.7, 0.3)), seed, turn_count=20)


def test_the_step_launched_before_end_is_seen_is_dropped():
    check_golden_batch(Driver(lane=delayed_lanes(0, 1, 0), noise=golden_noise))


def test_noise_is_standard_normal_and_depends_only_on_seed_and_frame():
    seeds, frames = (
        grid.ravel() for grid in np.meshgrid(np.arange(100, dtype=np.uint64), np.arange(100, dtype=np.int32))
    )
    noise = seeded_noise(seeds, frames, 36)

    assert noise.dtype == np.float32
    assert np.array_equal(seeded_noise(seeds[777:778], frames[777:778], 36)[0], noise[777])
    assert len(np.unique(noise, axis=0)) == len(noise)
    assert abs(noise.mean()) < 0.01 and abs((noise**4).mean() - 3) < 0.1
    assert np.abs(np.cov(noise.T) - np.eye(36)).max() < 0.06
    for neighbour in (1, 100):  # the next seed, the next frame
        assert abs((noise[neighbour:] * noise[:-neighbour]).mean()) < 0.01
