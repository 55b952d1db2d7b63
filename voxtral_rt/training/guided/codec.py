"""Guided `train codec`: fit the latents, build the decoder, and teach the encoder to give what analysis gives."""

import zlib
from functools import partial

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtral_rt.audio.level import measure_gain
from voxtral_rt.audio.samples import Samples
from voxtral_rt.corpus import Utterance
from voxtral_rt.errors import TrainingError
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.params import CodecParams
from voxtral_rt.training.export import export
from voxtral_rt.training.guided.analysis import HOP, VOICING, analyse, interpolation
from voxtral_rt.training.guided.filterbank import build_filterbank
from voxtral_rt.training.guided.guide import MUTE, SEMANTIC_CODES, Guide, phone_list, semantic_codes
from voxtral_rt.training.guided.latents import HOPS, Latents, rounded
from voxtral_rt.training.guided.speakers import Shift, colour, median_log_pitch
from voxtral_rt.training.guided.vocoder import WIDTH, build_decoder
from voxtral_rt.training.guided.wiring import weight_norm
from voxtral_rt.training.job import Job, from_audio
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import train
from voxtral_rt.training.parameters import CODEBOOK, CODEC, Parameters
from voxtral_rt.training.settings import CodecSizes, Sizes
from voxtral_rt.training.tts import weighted_mean

_SIZES = CodecSizes(
    dim=WIDTH,
    hidden_dim=288,
    n_heads=2,
    n_kv_heads=2,
    semantic_codebook_size=SEMANTIC_CODES,
    semantic_dim=32,
    encoder_layers=(3, 1, 1, 2),
    decoder_layers=(1, 1, 1, 2),
)
_KERNELS = {"patch_proj_kernel_size": 5, "decoder_convs_kernels_str": "2,2,2,2"}
_FITTED_PER_SPEAKER, _HEARD_PER_SPEAKER = 150, 1_500
_VOCODED_SHARE = 0.25  # resampling moves pitch and formants together; the vocoder moves them apart


def run(job: Job) -> None:
    if job.start:
        raise TrainingError("A guided codec is built from scratch. Leave out --from, or the [guided] section.")
    settings, layout = job.settings.codec, with_codec(Sizes())
    params, identity, phones = layout.params.multimodal.codec, job.identity(layout), phone_list(job)
    guide = Guide(Latents.fit(_varied_speech(job)), phones)
    guide.write(job.out)
    parameters = job.parameters(settings.seed)
    reader = _build(parameters, params, guide.latents)
    lessons = _Lessons(job, guide, parameters, params, reader)

    def losses(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        x, values, voiced, codes = lessons.draw(rng, settings.batch, settings.crop_seconds)
        encoder = CodecEncoder(parameters.weights().under(CODEC.rstrip(".")), params)
        x = x @ lessons.writer
        for layer in encoder.layers[2:]:
            x = layer.whole(x)
        semantic, acoustic = encoder.quantiser.bound(x).split(encoder.quantiser.widths, -1)
        book = encoder.quantiser.codebook
        logits = 2 * semantic @ book.T - book.square().sum(1)
        return {
            "envelope": 10 * F.mse_loss(acoustic[..., 1:], values[..., 1:]),
            "pitch": 4 * weighted_mean((acoustic[..., 0] - values[..., 0]).abs(), voiced + 0.1),
            "semantic": 0.08 * F.cross_entropy(logits.flatten(0, 1), codes.flatten()),
        }

    train(parameters, losses, settings, job.state, identity)
    export(job.out, layout, parameters, {})


def with_codec(sizes: Sizes) -> Layout:
    """The guided codec's own sizes stand in for those in `sizes`."""
    layout = Layout.scratch(msgspec.structs.replace(sizes, codec=_SIZES))
    layout.document["multimodal"]["audio_tokenizer_args"].update(_KERNELS)
    return layout


def _some_rows(job: Job, per_speaker: int) -> list[Utterance]:
    rows: dict[str, list[Utterance]] = {}
    for row in job.utterances:
        rows.setdefault(row.speaker, []).append(row)
    return [row for own in rows.values() for row in own[:per_speaker]]


def _varied_speech(job: Job) -> Tensor:
    make = from_audio(lambda _, samples: analyse(torch.from_numpy(samples)))
    speech, rng = job.prepared("analysis", "", make, _some_rows(job, _FITTED_PER_SPEAKER)), np.random.default_rng(0)
    return torch.cat(speech + [Shift.draw(median_log_pitch(features), rng)(features) for features in speech])


def _build(parameters: Parameters, params: CodecParams, latents: Latents) -> Tensor:
    """Set and freeze what is not learned. Returns the forms that read the filter bank's output."""
    book = F.normalize(torch.randn(SEMANTIC_CODES, params.semantic_dim, generator=torch.Generator().manual_seed(0)))
    book[:, 0], book[MUTE] = 1, 0  # without biases, the encoder gives zeros for digital silence
    parameters.set(CODEBOOK + "embedding_sum", book)
    build_decoder(parameters, params, latents)
    reader = build_filterbank(parameters, params, latents.log_floor).to(parameters.device)
    parameters.freeze(*(CODEC + name for name in ("decoder_blocks", "output_proj", "input_proj", "encoder_blocks.0.")))
    centred = torch.cat([(reader[:-1] - 2.5 * reader[-1]) / 2, reader[-1:]])

    def first_learned(part: str) -> Tensor:
        taps = parameters.extra("bands", params.dim, params.encoder_stages[0][1], len(reader))
        return weight_norm((taps @ centred).mT)[part]

    for part in weight_norm(torch.ones(1, 1, 1)):
        parameters.derive(f"{CODEC}encoder_blocks.1.{part}", partial(first_learned, part))
    for stage, (blocks, _, _) in list(enumerate(params.encoder_stages))[1:]:
        for name in (f"{block}.{branch}_scale" for block in range(blocks) for branch in ("attention", "ffn")):
            parameters.set(f"{CODEC}encoder_blocks.{2 * stage}.layers.{name}", torch.ones(params.dim))
    return reader


class _Lessons:
    """Altered recordings laid end to end: what the filter bank hears in them, their analysis and their phones."""

    def __init__(self, job: Job, guide: Guide, parameters: Parameters, params: CodecParams, reader: Tensor) -> None:
        self._guide, self._reader, self._device = guide, reader, job.device
        self.writer = torch.linalg.pinv(reader.double()).T.float()  # from heights back to the filter bank's output
        with torch.no_grad():
            weights = parameters.weights().under(CODEC.rstrip("."))
            self._encoder, self._decoder = CodecEncoder(weights, params), CodecDecoder(weights, params)
            made = job.prepared(
                "lessons",
                (guide.digest, [row.phones for row in job.utterances]),
                from_audio(self._make),
                _some_rows(job, _HEARD_PER_SPEAKER),
            )
        self._heights, self._features, self._codes = (torch.cat(column) for column in zip(*made, strict=True))

    def draw(self, rng: np.random.Generator, batch: int, seconds: float) -> list[Tensor]:
        """Heights [B, T * HOPS, ·], and for each frame its values, how voiced it is and its phone."""
        length = min(max(round(seconds * SAMPLE_RATE / HOP) // HOPS, 1), len(self._codes) // HOPS) * HOPS
        rows = torch.from_numpy(rng.integers(len(self._codes) - length + 1, size=(batch, 1))) + torch.arange(length)
        features = self._features[rows].float()
        voiced = features[..., VOICING].unflatten(1, (-1, HOPS)).mean(2)
        drawn = self._heights[rows].float(), self._guide.latents.values(features), voiced
        return [part.to(self._device) for part in (*drawn, self._codes[rows[:, HOPS - 1 :: HOPS]].long())]

    def _make(self, row: Utterance, samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
        rng, clip, speed = np.random.default_rng(zlib.crc32(row.text.encode())), torch.from_numpy(samples), 1.0
        if rng.random() < _VOCODED_SHARE:
            clip = self._vocoded(clip, rng)
        else:
            clip, speed = _recorded_otherwise(clip, rng)
        clip = clip * (measure_gain(clip.numpy()) * np.exp(rng.normal(0, 0.3)))
        if rng.random() < 0.4:
            hiss = torch.from_numpy(rng.normal(size=len(clip))).float()
            clip = clip + _filtered(hiss, 2 * colour(rng), len(clip)) * 10 ** rng.uniform(-4, -2.3)
        clip = F.pad(clip, (0, -len(clip) % (HOPS * HOP) + HOPS * HOP))
        x = self._encoder.patches(clip[None].to(self._device))
        heights = self._encoder.layers[1].whole(self._encoder.layers[0].whole(x))[0] @ self._reader.T
        rows, end = (torch.arange(len(heights)) + HOPS) * speed, len(samples) // HOP
        codes = semantic_codes(self._guide.timed_phones(row), rows, end)
        return heights.half().cpu(), analyse(clip)[: len(heights)].half(), codes.byte()

    def _vocoded(self, clip: Tensor, rng: np.random.Generator) -> Tensor:
        features = analyse(clip)[:-1]
        values = rounded(self._guide.latents.values(Shift.draw(median_log_pitch(features), rng)(features)))
        latents = torch.cat([torch.ones(len(values), self._decoder.quantiser.widths[0]), values], 1)
        return self._decoder.whole(latents[None].to(self._device))[0, HOP:].cpu()


def _recorded_otherwise(clip: Tensor, rng: np.random.Generator) -> tuple[Tensor, float]:
    """Played faster or slower, through another microphone or now and then a telephone. Also gives the speed."""
    size = 4_096 * (len(clip) // 4_096 + 2)  # sizes with small factors transform quickly
    length = 256 * round(size / 256 / np.exp(rng.uniform(-0.28, 0.28)))
    gains = colour(rng)
    if rng.random() < 0.1:
        gains[:3], gains[-11:] = -2.5, -7
    return _filtered(F.pad(clip, (0, size - len(clip))), gains, length)[: len(clip) * length // size], size / length


def _filtered(clip: Tensor, log_gains: Tensor, length: int) -> Tensor:
    """With a gain for each band, and resampled to `length`."""
    spectrum = torch.fft.rfft(clip)
    gains = interpolation(torch.linspace(0, SAMPLE_RATE / 2, 512)) @ log_gains
    return torch.fft.irfft(
        spectrum * F.interpolate(gains[None, None], len(spectrum), mode="linear")[0, 0].exp(), length
    )
