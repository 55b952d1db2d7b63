"""The networks apart from the engine: streaming, other sizes and lower precisions."""

import json
import platform

import pytest
import torch
import torch.nn.functional as F

from bench.random_model import CPU, VOICE, random_networks, random_tensor
from tests.engine.harness import FIXTURE, GOLDEN, PLENTY, Driver, load, relative_error
from voxtral_rt.messages import Open
from voxtral_rt.model.codec_layers import alibi_slopes
from voxtral_rt.model.linear import Fp8Linear, Int8Linear, exact_linear
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import read_params

needs_cpu_fp8 = pytest.mark.skipif(torch.__version__ < "2.13", reason="older CPU builds lack scales by row")
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 needs x86-64")


def other_sizes(tmp_path, flow_layers):
    params = json.loads((FIXTURE / "params.json").read_text())
    params |= {"dim": 40, "n_layers": 1, "head_dim": 12, "n_heads": 6, "n_kv_heads": 2}
    flow = {
        "input_dim": 40,
        "dim": 24,
        "n_layers": flow_layers,
        "head_dim": 10,
        "n_heads": 3,
        "n_kv_heads": 1,
        "n_decoding_steps": 3,
    }
    params["multimodal"]["audio_model_args"]["acoustic_transformer_args"] |= flow
    params["multimodal"]["audio_tokenizer_args"] |= {
        "n_heads": 6,
        "n_kv_heads": 3,
        "decoder_transformer_lengths_str": "1,3,1",
        "decoder_convs_kernels_str": "2,5,8",
        "decoder_convs_strides_str": "1,2,4",
    }
    (tmp_path / "params.json").write_text(json.dumps(params))
    return read_params(tmp_path / "params.json")


def decode_in_pieces(codec, codes, size):
    history, pieces = codec.new_history(1).fill_(torch.nan), []
    for start in range(0, len(codes), size):
        pcm, history = codec(Ops(), codes[None, start : start + size], history, torch.tensor([start]))
        pieces.append(pcm[0])
    return torch.cat(pieces)


@pytest.mark.parametrize("size", [1, 3, 100])
def test_the_codec_gives_the_whole_waveform_in_pieces_of_any_size(size):
    codes = torch.from_numpy(GOLDEN["case2.codes"][:-1])
    assert relative_error(decode_in_pieces(load().codec, codes, size), GOLDEN["case2.waveform"]) < 1e-4


def test_alibi_slopes_for_a_head_count_that_is_no_power_of_two():
    assert alibi_slopes(6) == [1, 1 / 4, 1 / 16, 1 / 64, 1, 1 / 4]


def textbook_flow(params, hidden, x, cfg):
    """The flow head with none of the savings."""

    def weight(name, *shape):
        return random_tensor(f"acoustic_transformer.{name}.weight", shape).float()

    width, size, steps = params.dim, params.head_dim, params.n_decoding_steps

    def velocity(time, condition):
        angles = time * 10_000 ** (-torch.arange(width // 2) / (width // 2))
        tokens = torch.stack([
            weight("input_projection", width, 36) @ x,
            weight("time_projection", width, width) @ torch.cat([angles.cos(), angles.sin()]),
            weight("llm_projection", width, params.input_dim) @ condition,
        ])  # fmt: skip
        for layer in (f"layers.{index}" for index in range(params.n_layers)):
            y = F.rms_norm(tokens, [width], weight(f"{layer}.attention_norm", width), 1e-5)
            heads = {"wq": params.n_heads, "wk": params.n_kv_heads, "wv": params.n_kv_heads}
            qkv = [
                (y @ weight(f"{layer}.attention.{name}", n * size, width).T).view(3, n, size).transpose(0, 1)
                for name, n in heads.items()
            ]
            attended = F.scaled_dot_product_attention(*qkv, enable_gqa=True).transpose(0, 1).flatten(1)
            tokens = tokens + attended @ weight(f"{layer}.attention.wo", width, params.n_heads * size).T
            y = F.rms_norm(tokens, [width], weight(f"{layer}.ffn_norm", width), 1e-5)
            gate, up = (y @ weight(f"{layer}.feed_forward.{name}", params.hidden_dim, width).T for name in ("w1", "w3"))
            tokens = tokens + (F.silu(gate) * up) @ weight(f"{layer}.feed_forward.w2", width, params.hidden_dim).T
        return weight("acoustic_codebook_output", 36, width) @ F.rms_norm(
            tokens[0], [width], weight("norm", width), 1e-5
        )

    for step in range(steps):
        x = x + (cfg * velocity(step / steps, hidden) + (1 - cfg) * velocity(step / steps, 0 * hidden)) / steps
    return x


@pytest.mark.parametrize("layers", [1, 2, 4])
def test_the_savings_are_exact_at_other_sizes(tmp_path, layers):
    params = other_sizes(tmp_path, layers)
    hidden, noise, cfg = torch.randn(2, 40), torch.randn(2, 36), torch.tensor([1.2, 3.0])
    found = random_networks(params, CPU, "float32", Ops()).flow.solve(Ops(), hidden, noise, cfg)
    wanted = [textbook_flow(params.multimodal.audio.flow, *row) for row in zip(hidden, noise, cfg, strict=True)]
    assert relative_error(found, torch.stack(wanted)) < 1e-4


def test_the_engine_runs_other_sizes_and_its_stream_equals_the_whole(tmp_path):
    networks = random_networks(other_sizes(tmp_path, 1), CPU, "float32", Ops())
    driver, codes = Driver(networks), []
    driver.send(Open(0, VOICE, PLENTY), driver.segment(0, VOICE, [100, 200], 9))
    while not driver.ends[0]:
        codes += [driver.engine.runner.codes[1].clone() for _ in driver.step()]
    assert relative_error(driver.waveform(0), decode_in_pieces(networks.codec, torch.stack(codes), 9)) < 1e-4


@pytest.mark.parametrize(
    ("make", "dtype", "tolerance"),
    [
        (lambda matrix: exact_linear(matrix, torch.bfloat16), torch.bfloat16, 0.01),
        pytest.param(Int8Linear, torch.float32, 0.03, marks=needs_x86),
        pytest.param(lambda matrix: Fp8Linear(matrix, Ops()), torch.bfloat16, 0.06, marks=needs_cpu_fp8),
    ],
    ids=["bfloat16", "int8", "fp8"],
)
def test_each_row_keeps_its_accuracy_whatever_shares_its_batch(make, dtype, tolerance):
    torch.manual_seed(0)
    matrix = torch.randn(48, 256) * torch.logspace(-3, 1, 48)[:, None]
    x = torch.randn(5, 256) * torch.tensor([[1e-3], [1.0], [1e3], [0.0], [torch.nan]])
    error = (make(matrix)(x.to(dtype)).float() - x @ matrix.T) / matrix.norm(dim=1)
    assert (error[:4].square().mean(1).sqrt() <= tolerance * x[:4].std(1)).all()


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("int8", marks=needs_x86)])
def test_lower_precisions_stay_close_under_forced_history(precision):
    networks = load(FIXTURE, precision)
    hidden, noise, flow, codes = (
        torch.from_numpy(GOLDEN[f"case0.{part}"][:-1]) for part in ("hidden", "noise", "flow", "codes")
    )
    found = networks.flow.solve(Ops(), hidden, noise, torch.full([len(noise)], 1.2))
    assert (found - flow).norm() / flow.norm() < 0.05
    assert relative_error(decode_in_pieces(networks.codec, codes, 1), GOLDEN["case0.waveform"]) < 0.05
