"""Each loss against a case worked out by hand or in numpy."""

import math

import numpy as np
import pytest
import torch

from tests.engine.harness import CASES, FIXTURE, GOLDEN, relative_error
from tests.evaluation.support import spoken
from voxtral_rt.evaluation import WHISPER
from voxtral_rt.evaluation.acoustics import resample
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.codec_layers import Quantiser
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.voice import Voice
from voxtral_rt.training import codec, discriminators, distillation, dpo
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import ADVERSARY
from voxtral_rt.training.parameters import CODEBOOK, Parameters
from voxtral_rt.training.pretraining import frame_weights, joined, presets_of
from voxtral_rt.training.sampling import Request, Sampler, choose_pair
from voxtral_rt.training.settings import DpoSettings
from voxtral_rt.training.tts import Example, Speaker, collate

CPU, LAYOUT = torch.device("cpu"), Layout.read(FIXTURE)
VOICES = presets_of(Checkpoint.open(FIXTURE))
T = torch.tensor


def fixture_parameters(precision="float32"):
    parameters = Parameters(CPU, precision)
    parameters.load(FIXTURE / "consolidated.safetensors")
    return parameters


def speaker_of(parameters):
    return Speaker(parameters.weights(), LAYOUT.params)


def golden(name, numbers=range(4)):
    return torch.cat([T(GOLDEN[f"case{number}.{name}"]) for number in numbers])


def golden_example(number, **changes):
    case = CASES[number]
    return Example(VOICES[case["voice"]], case["text"], golden("codes", [number])[:-1], **changes)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
@torch.no_grad()
def test_a_padded_batch_gives_the_hidden_states_of_mistrals_modules(precision, tolerance):
    speaker, batch = (
        speaker_of(fixture_parameters(precision)),
        collate(list(map(golden_example, range(4))), LAYOUT, CPU),
    )
    assert relative_error(batch.at_frames(speaker.hidden_states(batch)), golden("hidden")) < tolerance
    assert torch.equal(batch.targets[:, 0], golden("codes")[:, 0].long())


@torch.no_grad()
def test_a_reference_is_embedded_as_a_voice():
    example = Example(T(GOLDEN["encoder.codes"]), "Hi.", golden("codes", [0])[:2])
    batch, rows = collate([example], LAYOUT, CPU), GOLDEN["encoder.voice"]
    assert relative_error(speaker_of(fixture_parameters()).embed(batch)[0, 2 : 2 + len(rows)], rows) < 1e-5
    assert batch.tokens[0, batch.text_starts[0] - 1 :].tolist() == [36, *(byte + 64 for byte in b"Hi."), 35, 25, 24, 24]


@torch.no_grad()
def test_the_trained_velocity_integrates_to_the_golden_flow():
    flow, hidden, x = speaker_of(fixture_parameters()).flow, golden("hidden", [0]), golden("noise", [0])
    for step in range(7):
        guided, plain = (flow.velocity(Ops(), x, torch.full([len(x)], step / 7), h) for h in (hidden, 0 * hidden))
        x = x + (plain + CASES[0]["cfg"] * (guided - plain)) / 7
    assert relative_error(x[:-1], golden("flow", [0])[:-1]) < 1e-4


def test_the_sampler_gives_the_golden_codes():
    checkpoint, case = Checkpoint.open(FIXTURE), CASES[3]  # the case without noise
    voice = Voice.of(VOICES[case["voice"]].float().numpy(), checkpoint.params)
    requests = [Request(case["text"], voice, limit, seed=0) for limit in (2, 60)]
    cut, whole = Sampler(checkpoint, CPU).speak(requests, DpoSettings(cfg=case["cfg"], noise_scale=0))
    codes = golden("codes", [3])[:-1].tolist()
    assert (cut.codes.tolist(), cut.ended, whole.codes.tolist(), whole.ended) == (codes[:2], False, codes, True)


def test_semantic_loss_is_a_weighted_cross_entropy_over_the_live_codes():
    parameters, frames = fixture_parameters(), len(GOLDEN["case0.codes"]) - 1
    weights = np.r_[np.linspace(0, 1, frames), 1]
    found = speaker_of(parameters).losses(collate([golden_example(0, weights=T(weights[:-1]))], LAYOUT, CPU))
    head = parameters.tensors["acoustic_transformer.semantic_codebook_output.weight"].detach().numpy()
    logits = GOLDEN["case0.hidden"].astype(float) @ head.T
    surprise = np.log(np.exp(logits[:, 1:202]).sum(1)) - logits[range(frames + 1), GOLDEN["case0.codes"][:, 0]]
    assert found["semantic"].item() == pytest.approx(np.average(surprise, weights=weights), rel=1e-4)


def test_flow_error_is_taken_on_the_straight_path():
    speaker = speaker_of(fixture_parameters())
    speaker.flow.velocity = lambda ops, state, times, hidden: state
    values = speaker.acoustic_values(T([[5, 22, 2]]))
    # From (0, 1) to (1, -1), a quarter of the way is (0.25, 0.5), and the velocity is (1, -2).
    assert speaker.flow_errors(None, values, T([0.25]), T([[0.0, 1.0]])).item() == (0.75**2 + 2.5**2) / 2


def test_a_tenth_of_the_frames_lose_their_condition_and_end_has_no_flow():
    speaker, seen = speaker_of(fixture_parameters()), []
    speaker.flow.velocity = lambda ops, state, times, hidden: seen.append(hidden) or state
    batch = collate([Example(VOICES["fr_female"], "a", torch.full((4000, 37), 2))], LAYOUT, CPU)
    torch.manual_seed(0)
    speaker.losses(batch, torch.ones(4001, 64))
    assert len(seen[0]) == 4000
    assert (~seen[0].any(1)).float().mean() == pytest.approx(0.1, abs=0.015)


def test_pauses_weigh_less_and_long_silences_nothing():
    levels = np.array([0] + [0.1] * 3 + [0] * 15 + [0.1], np.float32)
    assert frame_weights(levels.repeat(1920)).tolist() == pytest.approx([0.3, 1, 1, 1] + [0.3] * 13 + [0, 0, 1])


def test_a_reference_is_whole_recordings_where_they_fit():
    assert [len(joined(torch.zeros(3, 20, 37), frames)) for frames in (13, 39, 40, 99)] == [13, 20, 40, 60]


def test_preference_loss_sums_over_frames():
    # The first winner gains 3 and its loser loses 1; the second pair is the wrong way round by 2.
    found = dpo.preference_loss(T([-1.0, -2.0, 1.0, 2.0, 0.5, -0.5]), T([0, 0, 1, 2, 3, 3]), beta=0.5)
    assert found.item() == pytest.approx((math.log(1 + math.exp(-2)) + math.log(1 + math.exp(1))) / 2)


def test_dpo_compares_sums_on_shared_times_and_noise():
    policy, reference = speaker_of(fixture_parameters()), speaker_of(fixture_parameters())
    examples = [golden_example(0), golden_example(1, ended=False)]
    batch, (winner, loser) = collate(examples, LAYOUT, CPU), (len(example.codes) for example in examples)
    equal = dpo.preference_losses(policy, reference, batch, 0.1, 0.5)
    assert [loss.item() for loss in equal.values()] == pytest.approx([math.log(2)] * 2)

    policy.semantic_errors = lambda *given: reference.semantic_errors(*given) + 1
    policy.flow_errors = lambda *given: reference.flow_errors(*given) + 0.01
    found = dpo.preference_losses(policy, reference, batch, 0.1, 0.5)
    wanted = np.logaddexp(0, [0.1 * (winner + 1 - loser), 0.5 * 0.36 * (winner - loser)])  # only the winner has an END
    assert [loss.item() for loss in found.values()] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize(
    ("measures", "ended", "pair"),
    [
        ([[0.1, 0.2, 5], [0.0, 0.3, 5], [0.1, 0.2, 9]], [True] * 3, (1, 2)),
        ([[0.0, 0.2, 5], [0.5, 0.2, 5]], [False, True], (1, 0)),
        ([[0.0, 0.2, 5], [0.0, 0.22, 6]], [True, True], None),
        ([[0.0, 0.2, 5], [0.5, 0.2, 5]], [False, False], None),
    ],
)
def test_pairs_are_the_best_and_the_worst(measures, ended, pair):
    assert choose_pair(T(measures), ended, DpoSettings()) == pair


def test_the_bottleneck_keeps_the_papers_odds_and_passes_gradients():
    quantiser = Quantiser(fixture_parameters().weights().under("audio_tokenizer"), LAYOUT.params.multimodal.codec)
    latents = torch.zeros(4000, 1, 48, requires_grad=True)
    torch.manual_seed(0)
    found = codec.bottleneck(latents, torch.ones(4000, 1, 48), quantiser)
    semantic, acoustic = found[:, 0, 0].detach(), found[:, 0, -1].detach()
    shares = [semantic == 1, acoustic == 1, acoustic == 0, (semantic == 1) & (acoustic == 1)]
    assert [share.float().mean() for share in shares] == pytest.approx([0.5, 0.5, 0.25, 0.25], abs=0.025)
    assert acoustic[acoustic < 1].abs().max() == pytest.approx(1 / 21, rel=0.01)
    assert torch.autograd.grad(found.sum(), latents)[0].eq(1).all()


def test_the_codebook_follows_its_vectors_and_revives_dead_codes():
    parameters = Parameters(CPU)
    parameters.set(CODEBOOK + "embedding_sum", T([[1.0], [9.0]]))
    parameters.set(CODEBOOK + "cluster_usage", T([1.0, 0.05]))
    codec.update_codebook(parameters, T([[2.0], [4.0]]), T([0, 0]))
    sums, usage = (tensor.flatten().tolist() for tensor in parameters.tensors.values())
    assert [sums[0], *usage] == pytest.approx([0.99 + 0.01 * 6, 0.99 + 0.01 * 2, 1])
    assert sums[1] in (2, 4)


def test_magnitude_loss_hears_level_and_not_phase():
    noise = torch.randn(2, 4000, generator=torch.Generator().manual_seed(0))
    assert codec.magnitude_loss(2 * noise, noise).item() == pytest.approx(math.log(2), rel=0.002)
    assert codec.magnitude_loss(-noise, noise).item() == 0


def test_reconstruction_fades_and_commitment_does_not():
    fake, real = np.random.default_rng(0).normal(0, 0.1, (2, 2500))

    def levels(samples, size):
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, size // 2), size)[:: size // 4]
        return np.log(abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) / size**0.5 + 1e-4)

    magnitude = np.mean([abs(levels(fake, size) - levels(real, size)).mean() for size in (2048, 512, 128)])
    found = codec.autoencoder_losses(T(fake)[None].float(), T(real)[None].float(), T([1.0, 3.0]), T([0.0, 1.0]), 6931)
    wanted = {"waveform": abs(fake - real).mean() / 2, "magnitude": magnitude / 2, "commitment": 0.1 * (1 + 4) / 2}
    assert {name: loss.item() for name, loss in found.items()} == pytest.approx(wanted, rel=1e-4)  # 0.9999^6931 is 0.5


def test_hinge_and_feature_losses():
    assert discriminators.hinge_loss(T([2.0, 0.5]), T([-3.0, 0.0, 2.0])).item() == pytest.approx(0.5 / 2 + 4 / 3)
    assert discriminators.feature_loss([T([1.0, 3.0]), T([0.0])], [T([2.0, 0.0]), T([4.0])]).item() == (2 + 4) / 2


def test_each_side_of_the_game_has_only_its_own_gradient():
    parameters, fake = Parameters(CPU, "float32"), torch.randn(1, 500, requires_grad=True)
    losses = discriminators.adversarial_losses(parameters, fake, torch.randn(1, 500), [76, 126], 2)
    assert all(name.startswith(ADVERSARY) for name in parameters.tensors)
    for name, reaches_fake in (("features", True), ("hinge", False)):
        first, *others = torch.autograd.grad(losses[name], [fake, *parameters.tensors.values()], allow_unused=True)
        assert (first is not None) == reaches_fake
        assert all((other is None) == reaches_fake for other in others)


def test_soft_alignment_shares_frames_among_tokens_and_drops_spikes():
    first = T([3.0] * 8 + [1.0] * 8)
    attention = torch.stack([torch.stack([first, first.flip(0)]), torch.ones(2, 16)])
    attention[0, 0, 2] = 1000
    wanted = [[0.625, 0.625, 0.375, 0.375], [0.375, 0.375, 0.625, 0.625]]
    assert distillation.soft_alignment(attention, 4).tolist() == wanted


@pytest.mark.slow
@torch.no_grad()
def test_a_lesson_has_the_states_and_the_attention_of_the_librarys_whisper():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    text = "The weather is very good today."
    samples = spoken(text)[: len(spoken(text)) // 1920 * 1920]
    states, alignment = distillation.Teacher(WHISPER, "en", "cpu").lesson(text, samples)

    processor, frames = WhisperProcessor.from_pretrained(WHISPER), len(samples) // 1920
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER, attn_implementation="eager")
    features = processor(resample(samples, 24_000, 16_000), sampling_rate=16_000, return_tensors="pt").input_features
    prompt = f"<|startoftranscript|><|en|><|transcribe|><|notimestamps|> {text}"
    tokens = T([processor.tokenizer.encode(prompt, add_special_tokens=False)])
    output = model.model(features, decoder_input_ids=tokens, output_attentions=True)
    heads = torch.stack([output.cross_attentions[at][0, head] for at, head in model.generation_config.alignment_heads])
    heads = heads[:, 3:, : 4 * frames]
    assert torch.cosine_similarity(states.float(), output.last_hidden_state[0, 3:]).min() > 0.99
    assert torch.allclose(alignment.float(), distillation.soft_alignment(heads / heads.sum(2, True), frames), atol=0.06)
    assert (alignment[:6].float() @ torch.arange(float(frames)) / alignment[:6].sum(1)).diff().min() > 0


def test_distillation_counts_a_token_by_its_share_of_the_crop():
    states, alignment = T([[1.0, 0], [0, 1], [5, 5]]), T([[1.0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]])
    found = distillation.loss(T([[[2.0, 0], [0, 2]]]), [(states, alignment)], starts=[1])
    # The first token, half within, is met exactly; the second is off by 45 degrees; the third is outside.
    assert found.item() == pytest.approx((1 - 0.5**0.5) / 1.5)
