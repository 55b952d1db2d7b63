"""A small network that guesses codes from spectra. It needs no speech: any codes, decoded, make a training pair."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from voxtral_rt.audio.files import atomic_write
from voxtral_rt.enrolment.spectra import WIDTH, Spectra
from voxtral_rt.errors import EnrolmentError, InvalidOptionError
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.params import CODE_OFFSET, CodecParams

VERSION = 1  # in the name of a cached network. Raise it with any change here or in `spectra`
_CLIP_FRAMES, _BATCH_CLIPS, _CLIPS_PER_WIDTH, _EPOCHS = 24, 16, 5, 10
_BLOCKS, _MAX_WIDTH, _RATE_TIMES_WIDTH, _WARM_UP_STEPS = 2, 512, 0.7, 30
_NOISE_DB = 1.5  # added to its inputs: a recording is never quite something that the decoder could make
_SEMANTIC_WEIGHT = 0.1
_DECODING_SHARE = 0.4  # of the time, for the progress bar


def has_fast_bfloat16(device: torch.device) -> bool:
    return torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


def random_codes(params: CodecParams, clips: int, frames: int) -> Tensor:
    """[clips, frames, 37]. How far and how fast real codes move is unknown, so each clip draws both."""
    memory = 0.95 * torch.rand(clips, 1).sqrt()
    walk = torch.randn(frames, clips, params.acoustic_dim)
    for frame in range(1, frames):
        walk[frame] = memory * walk[frame - 1] + (1 - memory**2).sqrt() * walk[frame]
    acoustic = (walk.transpose(0, 1) * torch.empty(clips, 1, 1).uniform_(0.15, 0.8)).tanh()
    levels = ((acoustic + 1) / 2 * (params.acoustic_codebook_size - 1)).round().long()
    return torch.cat([torch.randint(params.semantic_codebook_size, (clips, frames, 1)), levels], -1) + CODE_OFFSET


class Inverse(nn.Module):
    """Each frame's codes are classes, chosen from the spectra of three frames on either side."""

    ranges: Tensor  # [(least, mean, greatest), WIDTH] of the spectra that it has learnt from
    _book: Tensor
    _grid: Tensor

    def __init__(self, params: CodecParams, codebook: Tensor) -> None:
        super().__init__()
        self._params, width = params, min(params.dim, _MAX_WIDTH)
        self._widths = [params.semantic_dim, params.acoustic_dim, params.acoustic_dim]
        self.first = nn.Linear(WIDTH, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * width, width), nn.GELU(), nn.Linear(width, width)) for _ in range(_BLOCKS)
        )
        self.head = nn.Linear(3 * width, sum(self._widths))
        self.levels = nn.Linear(width, params.acoustic_dim * params.acoustic_codebook_size)
        for parameter in (*self.head.parameters(), *self.levels.parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("ranges", torch.zeros(3, WIDTH))
        self.register_buffer("_book", 4 * F.normalize(codebook - codebook.mean(0)), persistent=False)
        self.register_buffer("_grid", torch.linspace(-1, 1, params.acoustic_codebook_size), persistent=False)
        self.to(codebook.device)

    def forward(self, spectra: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the semantic code [B, T, codebook] and of the acoustic ones [B, T, 36, levels]."""
        least, mean, greatest = self.ranges
        # A recording has sound where the decoder never makes any, and the weights there have learnt nothing.
        spectra = (spectra.clamp(least, greatest) - mean) / 10
        with torch.autocast(spectra.device.type, torch.bfloat16, has_fast_bfloat16(spectra.device)):
            x = self.first(spectra)
            for block in self.blocks:
                x = x + block(_with_neighbours(x))
            head, free = self.head(_with_neighbours(x)), self.levels(F.rms_norm(x, x.shape[-1:]))
        query, centre, sharpness = (0.2 * head.float()).split(self._widths, -1)
        # A bell curve is quick to learn where neighbouring levels sound alike. The free part serves where they do not.
        bell = (self._grid - centre[..., None]).square() * -(sharpness[..., None] + 1).exp()
        return query @ self._book.T, bell + 0.3 * free.view_as(bell)

    @torch.no_grad()
    def guess(self, spectra: Tensor) -> Tensor:
        semantic, acoustic = self(spectra)
        return torch.cat([semantic.argmax(-1, keepdim=True), acoustic.argmax(-1)], -1) + CODE_OFFSET

    def fit(self, decoder: CodecDecoder, on_progress: Callable[[float], object]) -> None:
        codes, spectra = self._make_pairs(decoder, on_progress)
        sample = spectra.flatten(0, 1)[:8192].float()
        self.ranges = torch.stack([sample.quantile(0.001, 0), sample.mean(0), sample.quantile(0.999, 0)])
        steps, rate = _EPOCHS * len(codes) // _BATCH_CLIPS, _RATE_TIMES_WIDTH / self.first.out_features
        optimiser = torch.optim.AdamW(self.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
        for step in range(steps):
            batch = torch.randint(len(codes), [_BATCH_CLIPS])
            heard, wanted = spectra[batch].float(), codes[batch].flatten(0, 1) - CODE_OFFSET
            semantic, acoustic = self(heard + _NOISE_DB * torch.randn_like(heard))
            loss = F.cross_entropy(acoustic.flatten(0, 2), wanted[:, 1:].flatten())
            loss = loss + _SEMANTIC_WEIGHT * F.cross_entropy(semantic.flatten(0, 1), wanted[:, 0])
            if not loss.isfinite():
                raise EnrolmentError("The loss on this checkpoint's decoder is not finite, so no voice was made.")
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            on_progress(_DECODING_SHARE + (1 - _DECODING_SHARE) * (step + 1) / steps)
        self.zero_grad()

    @torch.no_grad()
    def _make_pairs(self, decoder: CodecDecoder, on_progress: Callable[[float], object]) -> tuple[Tensor, Tensor]:
        device, clips = self.ranges.device, _CLIPS_PER_WIDTH * self._params.dim
        codes, analyse = random_codes(self._params, clips, _CLIP_FRAMES).to(device), Spectra(device)
        spectra = torch.empty(clips, _CLIP_FRAMES, WIDTH, dtype=torch.float16, device=device)
        at_a_time = 4 if device.type == "cpu" else _BATCH_CLIPS  # what stays in a CPU's cache
        for at in range(0, clips, at_a_time):
            spectra[at : at + at_a_time] = analyse(decoder.whole(decoder.quantiser.latents(codes[at : at + at_a_time])))
            on_progress(_DECODING_SHARE * at / clips)
        return codes, spectra

    def load(self, path: Path) -> bool:
        """False if the file is absent or unusable, which leaves the network as it was."""
        try:
            stored = load_file(path)
        except (OSError, SafetensorError):
            return False
        shapes = {name: tensor.shape for name, tensor in stored.items() if tensor.isfinite().all()}
        if usable := shapes == {name: tensor.shape for name, tensor in self.state_dict().items()}:
            self.load_state_dict(stored)
        return usable

    def save(self, path: Path) -> None:
        """Atomically, if the folder can be written. If not, the next process fits its own."""
        with contextlib.suppress(OSError, InvalidOptionError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(save(self.state_dict()))


def _with_neighbours(x: Tensor) -> Tensor:
    """[B, T, W] to [B, T, 3 W], normalised."""
    x = F.pad(F.rms_norm(x, x.shape[-1:]), (0, 0, 1, 1))
    return torch.cat([x[:, :-2], x[:, 1:-1], x[:, 2:]], -1)
