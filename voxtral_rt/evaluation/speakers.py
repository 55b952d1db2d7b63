"""Who is speaking: embeddings by Resemblyzer's network, whose dot product is the similarity of two voices.

Only the package's weights are used. Importing it fails without `pkg_resources`, which setuptools has dropped.
"""

from collections.abc import Iterable
from importlib.metadata import distribution

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize, pad
from transformers.audio_utils import mel_filter_bank

from voxtral_rt.audio.level import TARGET, block_levels
from voxtral_rt.audio.samples import BLOCK, Samples
from voxtral_rt.evaluation.acoustics import JUDGE_RATE, resample, speech_blocks
from voxtral_rt.messages import SAMPLE_RATE

_MELS, _WIDTH, _FFT, _HOP = 40, 256, 400, 160
_SPAN, _STRIDE = 160, 77  # mel frames: the network was trained on 1.6 s
_MARGIN_BLOCKS = 4  # of a pause, kept on each side of speech


class SpeakerEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_MELS, _WIDTH, num_layers=3, batch_first=True)
        self.linear = nn.Linear(_WIDTH, _WIDTH)
        path = str(distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt"))
        weights = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        bank = mel_filter_bank(_FFT // 2 + 1, _MELS, 0, JUDGE_RATE / 2, JUDGE_RATE, "slaney", "slaney")
        self._bank = torch.from_numpy(bank).float()

    @torch.inference_mode()
    def embed(self, samples: Samples, rate: int = SAMPLE_RATE) -> Samples:
        """A unit vector [256], or zeros for silence, which is thus like nobody."""
        speech = resample(_without_pauses(resample(samples, rate, SAMPLE_RATE)), SAMPLE_RATE, JUDGE_RATE)
        if not len(speech):
            return np.zeros(_WIDTH, np.float32)
        # The mels are linear, so the network hears level: every clip is brought to the common one.
        wave = torch.from_numpy(speech * (TARGET / np.sqrt(np.mean(speech**2))))
        spectrum = torch.stft(
            wave, _FFT, _HOP, window=torch.hann_window(_FFT), pad_mode="constant", return_complex=True
        )
        mels = spectrum.abs().square().T @ self._bank  # [T, 40]
        # The last span may be up to a quarter silence; a short clip is padded to one span.
        spans = pad(mels, (0, 0, 0, max(_SPAN // 4, _SPAN - len(mels)))).unfold(0, _SPAN, _STRIDE).transpose(1, 2)
        _, (hidden, _) = self.lstm(spans)
        return centroid(normalize(self.linear(hidden[-1]).relu()).numpy())


def centroid(embeddings: Iterable[Samples]) -> Samples:
    """The embedding of a speaker, from those of several clips."""
    total = np.sum(list(embeddings), axis=0)
    return total / max(float(np.linalg.norm(total)), 1e-12)


def _without_pauses(samples: Samples) -> Samples:
    if not (speech := speech_blocks(block_levels(samples))).any():
        return samples[:0]
    near = np.convolve(speech, np.ones(2 * _MARGIN_BLOCKS + 1))[_MARGIN_BLOCKS:-_MARGIN_BLOCKS] > 0
    return samples[: len(near) * BLOCK].reshape(-1, BLOCK)[near].ravel()
