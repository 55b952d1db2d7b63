"""A seeded storm of joins, cancels and slow readers, checked against each segment made alone in a fresh CPU engine."""

import random
from dataclasses import dataclass, replace

import numpy as np

from tests.engine.harness import LIMITS, PLENTY, Driver, load, relative_error
from voxtral_rt.messages import Allow, Close, Forget, Open, Speak
from voxtral_rt.model.voice import Voice, prefix_tokens

VOICES = ["casual_male", "fr_female", "neutral_female"]
TWO_PLACES = replace(LIMITS, voice_places=2)
TEXT = [36, 100, 150, 200, 35, 25]


@dataclass
class Turn:
    request: Open
    segments: list
    allowed: int
    cancelled: bool = False


def alone(request, segment):
    """Frames and `truncated`, with a prefix computed afresh, in a slot and pages that nothing has used."""
    driver = Driver()
    driver.send(Open(request.stream, request.voice, PLENTY, request.cfg, request.noise_scale), segment)
    return driver.run().frames[request.stream], driver.ends[request.stream][0]


def _random_turn(driver, rng, stream):
    voice, allowed = rng.choice(VOICES), rng.choice([0, 1, 3, PLENTY])
    request = Open(stream, voice, allowed, rng.uniform(1, 2), rng.choice([0.0, 1.0]), live=rng.random() < 0.7)
    segments = []
    for _ in range(rng.randint(1, 3)):
        text = [rng.randrange(64, 320) for _ in range(rng.choice([1, 7, 16, 33, 140]))]
        segments.append(driver.segment(stream, voice, text, rng.randint(1, 12), rng.getrandbits(64), ignore_end=False))
    return Turn(request, segments, allowed)


def check_random_schedule(driver, seed, turn_count=12):
    rng, turns, open_turns = random.Random(seed), [], {}
    while len(turns) < turn_count or open_turns:
        if len(turns) < turn_count and rng.random() < 0.5:
            turn = open_turns[len(turns)] = _random_turn(driver, rng, len(turns))
            turns.append(turn)
            driver.send(turn.request, *turn.segments)
        driver.step(rng.random() / 10)
        for stream, turn in list(open_turns.items()):
            assert len(driver.frames[stream]) <= turn.allowed
            turn.cancelled = rng.random() < 0.01 or stream in driver.failures
            if turn.cancelled or len(driver.ends[stream]) == len(turn.segments):
                driver.send(Close(stream))
                del open_turns[stream]
            elif rng.random() < 0.4:
                turn.allowed += rng.randint(1, 4)
                driver.send(Allow(stream, turn.allowed))
    delivered = {stream: len(frames) for stream, frames in driver.frames.items()}
    stats = driver.run().engine.stats()

    assert {stream: len(frames) for stream, frames in driver.frames.items()} == delivered
    assert (stats.pages_used, stats.slots_used, stats.live_streams, stats.file_streams) == (0, 0, 0, 0)
    assert {failure.code for failure in driver.failures.values()} <= {"overloaded"}
    for stream, turn in enumerate(turns):
        references = [alone(turn.request, segment) for segment in turn.segments]
        wanted, found = [frame for frames, _ in references for frame in frames], driver.frames[stream]
        if not turn.cancelled:
            assert (len(found), driver.ends[stream]) == (len(wanted), [truncated for _, truncated in references])
        if found:
            assert relative_error(np.array(found), np.array(wanted[: len(found)])) < 1e-4


def copy_of(preset):
    """The rows of a preset, as a voice that a front end brings."""
    networks = load()
    rows = networks.voice_rows.split(list(networks.voice_lengths.values()))[VOICES.index(preset)]
    return Voice.of(rows.numpy(), networks.params)


def brought(stream, voice, frames=4, allowed=PLENTY, *, with_data=True, live=True):
    request = Open(stream, voice.key, allowed, live=live, data=voice.data if with_data else None)
    return request, Speak(stream, prefix_tokens(load().params, voice.rows) + TEXT, frames, 7, ignore_end=True)


def check_voices_come_and_go(driver):
    """Three voices take turns in two places, some dropped midway, while a preset's stream runs through it all."""
    copies, rng = [copy_of(preset) for preset in VOICES], random.Random(0)
    steady = [Open(99, VOICES[0], PLENTY), driver.segment(99, VOICES[0], TEXT, 40, 7)]
    driver.send(*steady)
    for stream in range(6):
        driver.send(*brought(50 + stream, copies[(stream + 1) % 3]))
        for _ in range(rng.randrange(3)):
            driver.step()
        driver.send(Close(50 + stream), *brought(stream, copies[stream % 3]), Forget(copies[stream % 3].key))
        while not driver.ends[stream]:
            driver.step()
        driver.send(Close(stream))
    driver.run()

    assert not driver.failures
    assert relative_error(driver.frames[99], alone(*steady)[0]) < 1e-4
    for number, preset in enumerate(VOICES):
        wanted, _ = alone(Open(0, preset, PLENTY), driver.segment(0, preset, TEXT, 4, 7))
        assert max(relative_error(driver.frames[stream], wanted) for stream in (number, number + 3)) < 1e-4
