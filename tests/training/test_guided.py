"""The guided stages, on signals whose pitch and envelope are known."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from tests.training.tiny import shown, train
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.voice import Voice
from voxtral_rt.model.weights import Weights
from voxtral_rt.training.guided import filterbank
from voxtral_rt.training.guided.analysis import BANDS, HOP, LOG_PITCH, VOICING, analyse, band_centres
from voxtral_rt.training.guided.codec import with_codec
from voxtral_rt.training.guided.examples import Examples, Take
from voxtral_rt.training.guided.guide import CLOSE, PAUSE, PHASES, Guide, semantic_codes
from voxtral_rt.training.guided.latents import COMPONENTS, FILTER, HOPS, Latents
from voxtral_rt.training.guided.vocoder import build_decoder
from voxtral_rt.training.parameters import CODEC, Parameters
from voxtral_rt.training.pretraining import presets_of
from voxtral_rt.training.sampling import Request, Sampler
from voxtral_rt.training.settings import DpoSettings, GuidedSettings, Sizes

CPU, RATE, FRAME = torch.device("cpu"), 24_000, 1_920
PARAMS = with_codec(Sizes()).params.multimodal.codec
CENTRES = band_centres().numpy()
LOG_FLOOR = np.linspace(-4, -6, BANDS)
HEIGHTS, BUMP = np.linspace(4, 2, BANDS), 1.5 * np.exp(-(((np.arange(BANDS) - 18) / 5) ** 2))
T = torch.tensor

# Float32 throughout; the weights as a checkpoint stores them; and bfloat16 products as well.
precisions = pytest.mark.parametrize(
    ("stored", "products"), [(False, "float32"), (True, "float32"), (True, "bfloat16")]
)


def built(network, build, stored, products):
    """The codec's `network` after `build`, and what `build` returned."""
    parameters = Parameters(CPU, "float32")
    result = build(parameters)
    network(parameters.weights().under(CODEC.rstrip(".")), PARAMS)  # makes the tensors that were not set
    tensors = parameters.released() if stored else parameters.tensors
    weights = Weights(lambda name, _: tensors[name].detach(), CPU, products, differentiable=True)
    return network(weights.under(CODEC.rstrip(".")), PARAMS), result


def decoded(stored, products, *values, sounding=1):
    """The third frame, for each row of steady (pitch, bump, voicing): the first three acoustic values."""
    inverse = torch.zeros(2 * COMPONENTS, HOPS, FILTER)
    inverse[0, :, :BANDS], inverse[1, :, VOICING] = T(BUMP), 1
    latents = Latents(T(LOG_FLOOR).float(), T([*HEIGHTS, 0]).float().repeat(HOPS), None, inverse.flatten(1))
    decoder, _ = built(CodecDecoder, lambda parameters: build_decoder(parameters, PARAMS, latents), stored, products)
    frames = torch.zeros(len(values), 3, PARAMS.semantic_dim + 36)
    frames[..., 0], frames[..., PARAMS.semantic_dim : PARAMS.semantic_dim + 3] = sounding, T(values)[:, None]
    return decoder.whole(frames)[:, -FRAME:].numpy()


def density(frames):
    """Power in bins of 12.5 Hz, where white noise of variance 1 gives 1."""
    return abs(np.fft.rfft(frames)) ** 2 / FRAME


@precisions
def test_the_decoder_makes_the_coded_pitch_at_every_level(stored, products):
    spectra = density(decoded(stored, products, *((level / 10 - 1, 0, 1) for level in range(21))))[:, :200]
    for fundamental, power in enumerate(spectra, 6):
        assert power[::fundamental].sum() > 0.97 * power.sum()
        assert power[fundamental] > 0.3 * power[2 * fundamental]  # so it is not an octave up


@precisions
@pytest.mark.parametrize(("voicing", "top_hz", "decibels"), [(1, 3_000, 1.5), (0, 8_000, 2.5)])
def test_the_decoder_follows_the_envelope(stored, products, voicing, top_hz, decibels):
    bumps = (-0.7, 0, 1)
    spectra = density(decoded(stored, products, *((-0.8, bump, voicing) for bump in bumps)))  # at 100 Hz
    bins = np.arange(20, int(top_hz / 12.5) - 36)
    for bump, power in zip(bumps, spectra, strict=True):
        wanted = np.exp(2 * np.interp(12.5 * bins, CENTRES, LOG_FLOOR + HEIGHTS + bump * BUMP))
        ratios = (power[bins] / wanted)[: len(bins) // 40 * 40].reshape(-1, 40).mean(1)
        assert abs(10 * np.log10(ratios)).max() < decibels


def test_the_mute_code_is_under_minus_80_decibels():
    assert abs(decoded(True, "float32", (0.5, 1, 1), sounding=0)).max() < 1e-4


@precisions
def test_the_filter_bank_gives_the_heights_of_a_direct_computation(stored, products):
    encoder, reader = built(
        CodecEncoder, lambda made: filterbank.build_filterbank(made, PARAMS, T(LOG_FLOOR).float()), stored, products
    )
    samples = np.random.default_rng(0).normal(size=30 * HOP) * np.geomspace(0.001, 0.5, 30 * HOP)
    x = encoder.layers[1].whole(encoder.layers[0].whole(encoder.patches(T(samples).float()[None])))
    found = (x[0, 4:] @ reader.T).numpy()  # the first four look back before the clip

    groups = []
    for size, first, spacing, count, bands in filterbank._GROUPS:
        hertz, window = first + spacing * np.arange(count), np.hanning(size + 1)[:-1]
        frames = np.stack([samples[end - size : end] for end in range(5 * HOP, len(samples) + 1, HOP)])
        spectrum = frames * window / np.linalg.norm(window) @ np.exp(2j * np.pi / RATE * np.outer(range(size), hertz))
        floors = abs(spectrum) / np.exp(np.interp(hertz, CENTRES, LOG_FLOOR))
        groups.append(torch.nn.functional.adaptive_avg_pool1d(T(floors), bands).numpy())
    floors = np.concatenate(groups, 1)
    wanted = sum(1.5 * np.minimum(floors / knee, 1) for knee in filterbank._KNEES)
    assert wanted.min() < 0.1 and wanted.max() > 5
    assert abs(found[:, :-1] - wanted).max() < 0.3 and abs(found[:, -1] - 1).max() < 0.02
    heard = (floors > 2) & (floors < 200)
    assert np.ptp((found[:, :-1] - np.log(floors))[heard]) < 0.8  # a logarithm, but for a constant


def voiced(hertz, formants):
    """A vowel whose pitch follows `hertz`, which has a value for each sample."""
    phase, harmonics = 2 * np.pi * np.cumsum(hertz) / RATE, np.arange(1, int(4_000 / hertz.max()))[:, None]
    gains = 0.1 + sum(1 / (1 + ((harmonics * hertz - formant) / 150) ** 2) for formant in formants)
    return 0.04 * (gains * np.sin(harmonics * phase)).sum(0)


@pytest.mark.parametrize("start_hz", [70, 110, 190, 290])
def test_analysis_follows_a_known_pitch(start_hz):
    hertz = np.geomspace(start_hz, 1.25 * start_hz, RATE // 2)
    features = analyse(T(voiced(hertz, (700, 1_200))).float())[3:-3]
    assert features[:, LOG_PITCH].exp().numpy() == pytest.approx(hertz[3 * HOP : -2 * HOP : HOP], rel=0.025)
    assert features[:, VOICING].min() > 0.9
    assert 550 < CENTRES[features[:, :BANDS].mean(0).argmax()] < 1_350


def test_analysis_finds_the_level_of_noise_and_no_voice_in_it():
    features = analyse(T(np.random.default_rng(0).normal(0, 0.1, RATE)).float())[2:-2]
    assert features[:, :BANDS].mul(2).exp().mean(0).sqrt()[2:].numpy() == pytest.approx(0.1, rel=0.2)
    assert features[:, VOICING].mean() < 0.1


def timed(*phones):
    return Guide(None, list("abcd")).timed_phones(SimpleNamespace(phones=phones))


def test_a_semantic_code_is_a_phone_and_its_quarter():
    phones = timed(("b", 0.1, 0), ("unheard of", 0.18, 1), ("a", 0.22, 2))
    found = semantic_codes(phones, T([5.0, 10, 11.9, 12, 17, 19, 22, 41, 42, 99]), end=42)
    a, b = CLOSE + 1, CLOSE + 2
    wanted = [(PAUSE, 3), (b, 0), (b, 0), (b, 1), (b, 3), (PAUSE, 1), (a, 0), (a, 3), (CLOSE, 0), (CLOSE, 0)]
    assert [divmod(code, PHASES) for code in found.tolist()] == wanted


@pytest.mark.parametrize("longest", [8, 7])
def test_a_splice_joins_text_sound_and_phones_at_the_start_of_a_word(longest):
    first = Take(
        "Ab, c.", torch.arange(9.0)[:, None], timed(("a", 0, 0), ("b", 0.02, 1), ("_", 0.04, 2), ("c", 0.06, 4))
    )
    second = Take("D eba?", torch.arange(20.0, 28)[:, None], timed(("d", 0, 0), ("b", 0.03, 3), ("a", 0.05, 4)))
    assert (first.word_starts(), second.word_starts()) == ([(4, 4)], [(2, 2)])  # the e is silent

    examples, takes = object.__new__(Examples), iter([first, second])
    vars(examples).update(_any=lambda *_: next(takes), _settings=GuidedSettings(spliced_share=1), _longest_text=longest)
    take = examples._take("anyone", np.random.default_rng(0))
    if longest < len("Ab, eba?"):
        assert take is first
    else:
        assert (take.text, take.join) == ("Ab, eba?", 6)
        assert take.features.flatten().tolist() == [0, 1, 2, 3, 4, 5, 23, 24, 25, 26, 27]
        assert torch.equal(
            take.phones, timed(("a", 0, 0), ("b", 0.02, 1), ("_", 0.04, 2), ("b", 0.06, 5), ("a", 0.08, 6))
        )


FORMANTS = {"a": (800, 1_200), "i": (300, 2_400)}
SPEAKERS = {"low": 100, "high": 200}
TEXTS = ["a i.", "i a.", "a i a.", "i a i.", "a a i.", "i i a."]
VOWEL_SECONDS = 0.24
CONFIG = """
precision = "float32"
device = "cpu"
guided = {monotones = {flat = ["low", 150]}}
card = {languages = ["en"], max_segment_chars = 20}
codec = {steps = 40, batch = 4, crop_seconds = 0.48, warmup_steps = 2, muon_rate = 0}
tts = {steps = 250, batch_positions = 200, reference_seconds = 1.1, warmup_steps = 5, rate = 0.01}
dpo = {prompts = 4, samples = 2, whisper = "", margin = 0}
[sizes]
backbone = {dim = 48, n_layers = 2, hidden_dim = 64, head_dim = 16, n_heads = 2, n_kv_heads = 1}
flow = {n_layers = 1, hidden_dim = 32, head_dim = 16, n_heads = 2, n_kv_heads = 2}
"""


def write_vowels(folder, change=lambda rows: None):
    """Each word is one vowel, at the speaker's pitch."""
    folder.mkdir()
    rows, rng = [], np.random.default_rng(0)
    for speaker, pitch in SPEAKERS.items():
        for text in TEXTS:
            letters, hertz = text[::2], np.full(round(VOWEL_SECONDS * RATE), pitch)
            samples = np.concatenate([voiced(hertz, FORMANTS[letter]) for letter in letters])
            soundfile.write(folder / f"{len(rows)}.wav", samples + rng.normal(0, 0.002, len(samples)), RATE)
            phones = [(letter, VOWEL_SECONDS * number, 2 * number) for number, letter in enumerate(letters)]
            rows.append({"audio": f"{len(rows)}.wav", "text": text, "speaker": speaker, "phones": phones})
    change(rows)
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "tiny.toml").write_text(CONFIG)
    return folder


def test_rows_without_usable_phones_are_reported_with_their_lines(tmp_path):
    def spoil(rows):
        del rows[1]["phones"]
        rows[2]["phones"] = "AA IY AA"
        rows[4]["phones"].reverse()
        rows[6]["text"] = "a."

    output = train("codec", write_vowels(tmp_path / "corpus", spoil), tmp_path / "out", status=1)
    causes = {2: "needs its `phones`", 3: "needs its `phones`", 5: "never go back", 7: "hold every character"}
    for line, (number, cause) in zip(output.split("4 bad rows:\n")[1].splitlines(), causes.items(), strict=True):
        assert line.startswith(f"  line {number}: ") and cause in line


@pytest.mark.slow
def test_the_stages_learn_and_the_engine_speaks_the_vowels_in_each_preset(tmp_path):
    corpus = write_vowels(tmp_path / "corpus")
    codec, tts = tmp_path / "codec", tmp_path / "tts"
    outputs = train("codec", corpus, codec), train("tts", corpus, tts, "--from", codec)
    learned = ["envelope", "pitch", "semantic"], ["semantic", "flow", "regression", "phones", "attention", "spelling"]
    for output, losses in zip(outputs, learned, strict=True):
        assert [loss for loss in losses if np.divide(*shown(output, loss)) < 1.2] == []

    checkpoint = Checkpoint.open(tts)
    sampler, presets, pitches = Sampler(checkpoint, CPU), presets_of(checkpoint), []
    for name in ("low", "flat", "high"):
        voice = Voice.of(presets[name].float().numpy(), checkpoint.params)
        samples = sampler.speak([Request(text, voice, 25, seed=0) for text in TEXTS[:2]], DpoSettings(noise_scale=0))
        assert all(sample.ended for sample in samples)
        a, i = (analyse(T(sample.samples))[16:28].mean(0) for sample in samples)  # within the first vowel
        at_a, at_i = (abs(CENTRES - FORMANTS[letter][0]).argmin() for letter in "ai")
        assert a[at_a] > a[at_i] and i[at_i] > i[at_a]
        pitches.append((a[LOG_PITCH] + i[LOG_PITCH]).item() / 2)
    assert np.diff(pitches).min() > 0.1
    assert pitches == pytest.approx(np.log([100, 150, 200]), abs=0.35)

    assert "flow preference" in train("dpo", corpus, tmp_path / "dpo", "--from", tts)
    assert Checkpoint.open(tmp_path / "dpo").voices == checkpoint.voices
