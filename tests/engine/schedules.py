"""A seeded storm of joins, cancels and slow readers, checked against each segment made alone in a fresh CPU engine."""

import random
from dataclasses import dataclass

import numpy as np

from tests.engine.harness import PLENTY, Driver, relative_error
from voxtral_rt.messages import Allow, Close, Open

VOICES = ["casual_male", "fr_female", "neutral_female"]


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
