"""Finding codes through the decoder."""

import itertools
import time

import pytest
import torch

from tests.audio.test_clips import SPEECH_FILE
from tests.engine.harness import GOLDEN
from voxtral_rt.audio.clips import prepare
from voxtral_rt.enrolment.inverse import Inverse, random_codes
from voxtral_rt.enrolment.search import Search
from voxtral_rt.enrolment.spectra import Spectra, distance
from voxtral_rt.enrolment.worker import Worker
from voxtral_rt.errors import EnrolmentError
from voxtral_rt.model.checkpoint import MINI_FOLDER

SPEECH = torch.from_numpy(prepare(SPEECH_FILE))[None, : 20 * 1920]


def ignore(share):
    pass


@pytest.fixture(scope="module")
def folder(copy_of):
    return copy_of()


@pytest.fixture(scope="module")
def worker(folder):
    worker = Worker(folder, "cpu")
    worker.inverse(ignore)
    return worker


def test_the_distance_hears_level_but_not_phase():
    analyse = Spectra(torch.device("cpu"))
    turned = torch.fft.irfft(torch.fft.rfft(SPEECH) * 1j)
    assert distance(analyse(turned), analyse(SPEECH)).mean() < 0.3
    assert distance(analyse(SPEECH * 2), analyse(SPEECH)).mean() > 3


def test_the_search_comes_closer_and_ends_on_whole_levels(worker):
    clip = torch.from_numpy(GOLDEN["case2.waveform"])[None, : 8 * 1920]
    search, quantiser = Search(worker.decoder, clip), worker.decoder.quantiser
    torch.manual_seed(0)
    steps = list(search.descend(start := random_codes(worker.params, 1, 8)))
    found = quantiser.codes(steps[-1].latents)
    assert search.measure(found) < 0.7 * search.measure(start)
    torch.testing.assert_close(quantiser.latents(found)[..., -36:], steps[-1].latents[..., -36:])
    shares = [step.share for step in steps]
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1)


def test_the_inverse_is_fitted_once_and_again_if_its_file_is_damaged(worker, folder, cache):
    (path,), shares = cache.iterdir(), []
    whole, spectra = path.read_bytes(), Search(worker.decoder, SPEECH).spectra
    assert Worker(folder, "cpu").inverse(shares.append).guess(spectra).equal(worker.inverse(ignore).guess(spectra))
    assert not shares
    path.write_bytes(whole[:5000])
    Worker(folder, "cpu").inverse(shares.append)
    assert shares[-1] == pytest.approx(1) and list(cache.iterdir()) == [path] and path.stat().st_size == len(whole)


def test_a_cache_that_cannot_be_written_is_no_error(worker, tmp_path):
    (tmp_path / "file").touch()
    worker.inverse(ignore).save(path := tmp_path / "file" / "inverse")
    assert not worker.inverse(ignore).load(path)


def test_a_guess_that_is_worse_than_none_is_not_used(worker, monkeypatch):
    quantiser = worker.decoder.quantiser
    middle = quantiser.codes(torch.zeros(1, 4, sum(quantiser.widths)))
    monkeypatch.setattr(Inverse, "guess", lambda self, spectra: torch.full_like(middle, 2))
    assert worker.optimise(worker.decoder.whole(quantiser.latents(middle)), ignore).equal(middle)


def test_what_is_not_finite_stops_the_work_and_is_not_cached(worker, copy_of, cache):
    before, broken = set(cache.iterdir()), Worker(copy_of(broken="output_proj"), "cpu")
    with pytest.raises(EnrolmentError, match="not finite"):
        broken.optimise(SPEECH, ignore)
    assert set(cache.iterdir()) == before
    with pytest.raises(EnrolmentError, match="not finite"):
        next(Search(broken.decoder, SPEECH).descend(random_codes(worker.params, 1, 20)))
    with pytest.raises(EnrolmentError, match="not finite"):
        Worker(copy_of(encoder=True, broken="input_proj"), "cpu").encode(SPEECH)


def test_on_a_gpu_it_rests_for_three_quarters_of_the_time(folder, monkeypatch):
    worker, clock = Worker(folder, "cpu"), [0.0]
    worker._device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: clock.append(0.01))
    monkeypatch.setattr(time, "monotonic", lambda: sum(clock))
    monkeypatch.setattr(time, "sleep", clock.append)
    pace = worker._paced(ignore)
    for step in range(10):
        pace(step / 10)
    assert sum(clock) == pytest.approx(0.4)


@pytest.mark.slow
def test_on_mini_the_guess_is_worth_many_steps_and_codes_are_recovered(copy_of):
    worker = Worker(copy_of(MINI_FOLDER), "cpu")
    decoder, quantiser = worker.decoder, worker.decoder.quantiser
    true = worker.optimise(SPEECH, ignore)
    search = Search(decoder, clip := decoder.whole(quantiser.latents(true)))
    *_, plain = itertools.islice(search.descend(random_codes(worker.params, 1, 20), rate=0.1), 10)
    assert search.measure(worker.inverse(ignore).guess(search.spectra)) < search.measure(quantiser.codes(plain.latents))
    assert ((worker.optimise(clip, ignore) - true)[..., 1:].abs() <= 1).float().mean() > 0.7
