"""The tensor work of the enrolment process, which holds only the codec."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from voxtral_rt.engine.devices import choose_device
from voxtral_rt.enrolment.jobs import Done, Job
from voxtral_rt.errors import DeviceError, EnrolmentError
from voxtral_rt.model.checkpoint import PARAMS_FILE, WEIGHTS_FILE
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.params import read_params
from voxtral_rt.model.weights import Weights, WeightsFile

# A GPU has no priorities between processes. The engine admits streams for 60% of its time, which leaves room for this.
GPU_SHARE = 0.25


class Worker:
    def __init__(self, folder: Path, device: str, encode: bool) -> None:
        torch.set_num_threads(max(1, torch.get_num_threads() // 2))  # leaves memory bandwidth to the engine
        self._device, self._encode = choose_device(device), encode
        self._params, self._file = read_params(folder / PARAMS_FILE), WeightsFile(folder / WEIGHTS_FILE)

    def run(self, job: Job, report: Callable[[float], object]) -> Done:
        try:
            samples = torch.frombuffer(bytearray(job.samples), dtype=torch.float32).to(self._device)
            codes = self._encoded(samples).cpu()
        except torch.OutOfMemoryError:
            raise DeviceError(
                f"Too little memory is free on {self._device} to make a voice. Set max_streams lower to leave it more."
            ) from None
        torch.cuda.empty_cache()
        return Done(bytearray(codes.short().numpy().tobytes()))

    @cached_property
    def _encoder(self) -> CodecEncoder:
        weights = Weights(self._file, self._device, "float32").under("audio_tokenizer")
        return CodecEncoder(weights, self._params.multimodal.codec)

    def _encoded(self, samples: Tensor) -> Tensor:
        encoded, quantiser = self._encoder(samples[None])[0], self._encoder.quantiser
        _require_finite(encoded, "The encoder's output is")
        return quantiser.codes(quantiser.bound(encoded))


def _require_finite(values: Tensor, subject: str) -> None:
    if not values.isfinite().all():
        raise EnrolmentError(f"{subject} not finite, so no voice was made.")
