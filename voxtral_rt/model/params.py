"""`params.json`: the sizes of the three networks and what the checkpoint can say. Unknown keys are ignored."""

import math
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from voxtral_rt.errors import CheckpointError
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE

LANGUAGES = ("en", "fr", "es", "de", "it", "pt", "nl", "ar", "hi")
END = 1  # the semantic code that ends an utterance
CODE_OFFSET = 2  # codes are stored plus 2, because 0 is EMPTY and 1 is END
MAX_CONTEXT = 4_096  # positions in one segment: voice, text and frames. The model was trained on at most 2,250 frames

Size = Annotated[int, msgspec.Meta(gt=0)]


class BlockParams(msgspec.Struct, frozen=True, kw_only=True):
    dim: Size
    hidden_dim: Size
    head_dim: Size
    n_heads: Size
    n_kv_heads: Size
    norm_eps: float = 1e-5

    def __post_init__(self) -> None:
        if self.n_heads % self.n_kv_heads:
            raise ValueError("n_heads must be a multiple of n_kv_heads")


class FlowParams(BlockParams, frozen=True, kw_only=True):
    input_dim: Size
    n_layers: Size
    n_decoding_steps: Size = 7


class CodecParams(BlockParams, frozen=True, kw_only=True):
    sampling_rate: Size
    pretransform_patch_size: Size
    patch_proj_kernel_size: Size
    semantic_codebook_size: Size
    semantic_dim: Size
    acoustic_codebook_size: Size
    acoustic_dim: Size
    attn_sliding_window_size: Size
    decoder_transformer_lengths_str: str
    decoder_convs_kernels_str: str
    decoder_convs_strides_str: str
    encoder_transformer_lengths_str: str = "2,2,2,2"
    encoder_convs_kernels_str: str = "4,4,4,3"
    encoder_convs_strides_str: str = "2,2,2,1"
    qk_norm_eps: float = 1e-6
    half_attn_window_upon_downsampling: bool = True
    causal: Literal[True] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        strides = [stride for _, _, stride in self.stages]
        if min(map(min, self.stages)) < 1 or strides[0] != 1 or self.patch_proj_kernel_size > math.prod(strides):
            raise ValueError("the codec needs positive sizes, a first stride of 1 and a last kernel within one frame")
        if (self.sampling_rate, math.prod(strides) * self.pretransform_patch_size) != (SAMPLE_RATE, FRAME_SAMPLES):
            raise ValueError(f"the codec must make frames of {FRAME_SAMPLES} samples at {SAMPLE_RATE} Hz")

    @property
    def stages(self) -> list[tuple[int, int, int]]:
        """(blocks, kernel, stride) for each stage of the decoder: a convolution and then transformer blocks."""
        return _stages(
            self.decoder_transformer_lengths_str, self.decoder_convs_kernels_str, self.decoder_convs_strides_str
        )

    @property
    def encoder_stages(self) -> list[tuple[int, int, int]]:
        """The same for the encoder, where the blocks come first."""
        return _stages(
            self.encoder_transformer_lengths_str, self.encoder_convs_kernels_str, self.encoder_convs_strides_str
        )


def _stages(*columns: str) -> list[tuple[int, int, int]]:
    rows = zip(*(column.split(",") for column in columns), strict=True)
    return [(int(blocks), int(kernel), int(stride)) for blocks, kernel, stride in rows]


class AudioParams(msgspec.Struct, frozen=True, kw_only=True):
    semantic_codebook_size: Size
    acoustic_codebook_size: Size
    n_acoustic_codebook: Size
    audio_token_id: int
    begin_audio_token_id: int
    flow: FlowParams = msgspec.field(name="acoustic_transformer_args")


class Multimodal(msgspec.Struct, frozen=True, kw_only=True):
    bos_token_id: int
    audio: AudioParams = msgspec.field(name="audio_model_args")
    codec: CodecParams = msgspec.field(name="audio_tokenizer_args")


class Abilities(msgspec.Struct, frozen=True, kw_only=True):
    """The optional `voxtral_rt` block. The defaults describe the released model."""

    max_segment_chars: Size = 250
    languages: tuple[str, ...] = LANGUAGES
    alphabet: str | None = None  # None: any character
    default_voice: str | None = None  # None: neutral_female, else the first


class Params(BlockParams, frozen=True, kw_only=True):
    n_layers: Size
    vocab_size: Size
    rope_theta: float
    multimodal: Multimodal
    max_seq_len: Size = MAX_CONTEXT
    abilities: Abilities = msgspec.field(name="voxtral_rt", default_factory=Abilities)

    @property
    def context(self) -> int:
        return min(self.max_seq_len, MAX_CONTEXT)


def read_params(path: Path) -> Params:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Params)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise CheckpointError(f"{path} is not the params.json of a Voxtral TTS checkpoint: {error}") from None


def padded_rows(rows: int) -> int:
    """The audio embedding table and the semantic head are stored with a multiple of 128 rows."""
    return -(-rows // 128) * 128
