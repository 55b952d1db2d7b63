"""The codec on whole clips."""

import pytest
import torch
from safetensors.torch import load_file

from tests.engine.harness import FIXTURE, GOLDEN, relative_error
from voxtral_rt.model.codec import CodecDecoder
from voxtral_rt.model.encoder import CodecEncoder
from voxtral_rt.model.frames import FrameEmbedding
from voxtral_rt.model.params import read_params
from voxtral_rt.model.weights import Weights

PARAMS = read_params(FIXTURE / "params.json")
TENSORS = load_file(FIXTURE / "consolidated.safetensors")
WEIGHTS = Weights(lambda name, shape: TENSORS[name].view(shape), torch.device("cpu"), "float32")
CLIP = torch.from_numpy(GOLDEN["encoder.waveform"]).view(1, -1)


@pytest.fixture(scope="module")
def encoder():
    return CodecEncoder(WEIGHTS.under("audio_tokenizer"), PARAMS.multimodal.codec)


def test_the_encoder_matches_mistrals(encoder):
    assert relative_error(encoder(CLIP)[0], GOLDEN["encoder.latent"]) < 1e-4
    codes = encoder.codes(CLIP)[0]
    assert codes.tolist() == GOLDEN["encoder.codes"][: len(codes)].tolist()
    assert relative_error(FrameEmbedding(WEIGHTS, PARAMS).voice(codes), GOLDEN["encoder.voice"]) < 1e-5


def test_clips_in_a_batch_do_not_hear_each_other(encoder):
    together = encoder(torch.cat([CLIP.flip(1) * 9, CLIP]))
    assert relative_error(together[1], encoder(CLIP)[0].numpy()) < 1e-5


@pytest.mark.parametrize(("samples", "frames"), [(1, 1), (1920, 1), (1921, 2)])
def test_a_part_of_a_frame_counts_as_one(encoder, samples, frames):
    assert encoder.codes(CLIP[:, :samples]).shape == (1, frames, 37)


def test_decoding_whole_clips_matches_mistrals():
    decoder = CodecDecoder(WEIGHTS.under("audio_tokenizer"), PARAMS.multimodal.codec)
    codes = torch.from_numpy(GOLDEN["case2.codes"][:-1])
    latents = decoder.quantiser.latents(torch.stack([codes.flip(0), codes]))
    assert relative_error(decoder.whole(latents)[1], GOLDEN["case2.waveform"]) < 1e-4
    assert decoder.quantiser.codes(latents)[1].equal(codes)
