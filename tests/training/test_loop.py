import shutil
import signal

import pytest
import torch

from tests.engine.harness import DATA
from voxtral_rt.errors import TrainingError
from voxtral_rt.training.loop import rate_factor, train
from voxtral_rt.training.parameters import Parameters
from voxtral_rt.training.settings import Schedule

MATRIX = "layers.0.attention.wq.weight"


def fit(state, steps, at_step=lambda step: 1):
    """Moves one tensor by Muon and one by AdamW, on batches from both sources of randomness."""
    parameters = Parameters(torch.device("cpu"), "float32")

    def losses(step, rng):
        x = torch.randn(8, 4) * rng.uniform(0.5, 2)
        y = x @ parameters(MATRIX, (4, 4)) * parameters.extra("gain", 4)
        return {"error": (y - x).square().mean() * at_step(step), "only shown": torch.tensor(torch.nan)}

    train(parameters, losses, Schedule(steps=steps, warmup_steps=2, decay_share=0), state, {"data": "toy"})
    return torch.cat([parameters.tensors[name].detach().flatten() for name in (MATRIX, "extra.gain")])


def test_rates_rise_hold_and_fall():
    schedule = Schedule(steps=8, warmup_steps=2, decay_share=0.5)
    assert [rate_factor(step, schedule) for step in range(8)] == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_an_interrupted_or_extended_run_is_exact(tmp_path):
    whole = fit(tmp_path / "whole.pt", 6)
    with pytest.raises(TrainingError, match="saved at step 3"):
        fit(tmp_path / "parts.pt", 6, lambda step: (step == 2 and signal.raise_signal(signal.SIGINT)) or 1)
    assert not torch.equal(fit(tmp_path / "parts.pt", 4), whole)
    assert torch.equal(fit(tmp_path / "parts.pt", 6), whole)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_state(tmp_path):
    before = fit(tmp_path / "state.pt", 2)
    with pytest.raises(TrainingError, match="not finite at step 4"):
        fit(tmp_path / "state.pt", 6, lambda step: torch.inf if step == 3 else 1)
    assert torch.equal(fit(tmp_path / "state.pt", 2), before)


def test_the_first_version_of_the_state_still_resumes(tmp_path, capsys):
    state = shutil.copy(DATA / "training-state-1.pt", tmp_path / "state.pt")
    resumed = fit(state, 5)
    assert "Resuming from step 3" in capsys.readouterr().err
    assert torch.allclose(resumed, fit(tmp_path / "whole.pt", 5), atol=1e-2)


def test_a_damaged_state_is_named(tmp_path):
    (tmp_path / "state.pt").write_bytes(b"PK")
    with pytest.raises(TrainingError, match="is not a training state"):
        fit(tmp_path / "state.pt", 1)
