"""Parity with Mistral's own modules, through the real engine in float32."""

import numpy as np
import pytest

from tests.engine.harness import (
    CASES,
    GOLDEN,
    Driver,
    check_golden_batch,
    golden_commands,
    golden_noise,
    relative_error,
)


@pytest.mark.parametrize("number", range(len(CASES)))
def test_each_case_gives_the_golden_codes_states_and_waveform(number):
    driver = Driver(noise=golden_noise)
    runner, hidden, values, codes = driver.engine.runner, [], [], []
    driver.send(*golden_commands(number))
    while not driver.ends[number]:
        if driver.step() or driver.ends[number]:
            hidden.append(runner.hidden[1].numpy().copy())
            values.append(runner.acoustic_values[0].numpy().copy())
            codes.append(runner.codes[1].tolist())

    wanted = {part: GOLDEN[f"case{number}.{part}"] for part in ("codes", "hidden", "flow", "waveform")}
    assert codes[:-1] == wanted["codes"][:-1].tolist()
    assert codes[-1][0] == wanted["codes"][-1, 0] == 1
    assert relative_error(hidden, wanted["hidden"]) < 1e-4
    assert relative_error(np.array(values)[:-1], wanted["flow"][:-1]) < 1e-4
    assert relative_error(driver.waveform(number), wanted["waveform"]) < 1e-4


def test_the_cases_in_one_batch_give_the_golden_waveforms():
    check_golden_batch(Driver(noise=golden_noise))
