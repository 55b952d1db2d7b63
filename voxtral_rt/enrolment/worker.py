"""The tensor work of the enrolment process, which holds only the codec."""

import os
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.engine.devices import choose_device
from voxtral_rt.enrolment.inverse import VERSION, Inverse, has_fast_bfloat16
from voxtral_rt.enrolment.jobs import Done, Job
from voxtral_rt.enrolment.search import Search
from voxtral_rt.errors import DeviceError, EnrolmentError
from voxtral_rt.messages import FRAME_SAMPLES
from voxtral_rt.model.checkpoint import PARAMS_FILE, WEIGHTS_FILE
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.fingerprint import fingerprint
from voxtral_rt.model.params import read_params
from voxtral_rt.model.weights import Weights, WeightsFile

Report = Callable[[float], object]

# A GPU has no priorities between processes. The engine admits streams for 60% of its time, which leaves room for this.
GPU_SHARE = 0.25
_MAX_PIECE_SECONDS = 1  # one that took longer was loading, not computing
_FIT_SHARE = 0.6  # of the progress bar, the first time


class Worker:
    def __init__(self, folder: Path, device: str) -> None:
        self._device, self._path = choose_device(device), folder / WEIGHTS_FILE
        self.params = read_params(folder / PARAMS_FILE).multimodal.codec
        self._inverse: Inverse | None = None

    def run(self, job: Job, report: Report) -> Done:
        try:
            samples = torch.frombuffer(bytearray(job.samples), dtype=torch.float32).to(self._device)[None]
            codes = self.encode(samples) if job.encode else self.optimise(samples, self._paced(report))
            return Done(bytearray(codes.short().cpu().numpy().tobytes()))
        except torch.OutOfMemoryError:
            raise DeviceError(
                f"Too little memory is free on {self._device} to make a voice. Set max_streams lower to leave it more."
            ) from None
        finally:
            torch.cuda.empty_cache()

    def encode(self, samples: Tensor) -> Tensor:
        """[B, samples] to [B, T, 37], as is `optimise`."""
        encoded, quantiser = self._encoder(samples), self._encoder.quantiser
        if not encoded.isfinite().all():
            raise EnrolmentError("The encoder's output is not finite, so no voice was made.")
        return quantiser.codes(quantiser.bound(encoded))

    def optimise(self, samples: Tensor, report: Report) -> Tensor:
        done = 0.0

        def report_fit(share: float) -> None:
            nonlocal done
            report(done := _FIT_SHARE * share)

        samples = F.pad(samples, (0, -samples.shape[1] % FRAME_SAMPLES))
        search = Search(self.decoder, samples)
        start = self.start(search, report_fit)
        for step in search.descend(start):
            report(done + (1 - done) * step.share)
        return min(self.decoder.quantiser.codes(step.latents), start, key=search.measure)

    def start(self, search: Search, report_fit: Report) -> Tensor:
        """The inverse network's guess, if it measures better than every code at its middle."""
        guess, quantiser = self.inverse(report_fit).guess(search.spectra), self.decoder.quantiser
        return min(guess, quantiser.codes(torch.zeros_like(quantiser.latents(guess))), key=search.measure)

    def inverse(self, report: Report) -> Inverse:
        """It is fitted once for each checkpoint, and kept in the user's cache."""
        if not self._inverse:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "voxtral-rt")
            path = cache / f"inverse-{VERSION}-{fingerprint(self._path)}.safetensors"
            torch.manual_seed(0)
            inverse = Inverse(self.params, self.decoder.quantiser.codebook)
            if not inverse.load(path):
                inverse.fit(self.decoder, report)
                inverse.save(path)
            self._inverse = inverse
        return self._inverse

    @cached_property
    def decoder(self) -> CodecDecoder:
        precision = "bfloat16" if has_fast_bfloat16(self._device) else "float32"
        weights = Weights(WeightsFile(self._path), self._device, precision, differentiable=True)
        return CodecDecoder(weights.under("audio_tokenizer"), self.params)

    @cached_property
    def _encoder(self) -> CodecEncoder:
        weights = Weights(WeightsFile(self._path), self._device, "float32")
        return CodecEncoder(weights.under("audio_tokenizer"), self.params)

    def _paced(self, report: Report) -> Report:
        """Called after each small piece of work, it reports each new hundredth, and on a GPU rests."""
        resumed, reported = time.monotonic(), 0

        def pace(share: float) -> None:
            nonlocal resumed, reported
            if int(100 * share) > reported:
                reported = int(100 * share)
                report(share)
            if self._device.type == "cuda":
                torch.cuda.synchronize()
                time.sleep(min(time.monotonic() - resumed, _MAX_PIECE_SECONDS) * (1 / GPU_SHARE - 1))
                resumed = time.monotonic()

        return pace
