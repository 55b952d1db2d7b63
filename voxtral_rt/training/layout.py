"""What a checkpoint holds beside its tensors: `params.json` and `tekken.json`."""

import base64
import copy
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from mistral_common.tokens.tokenizers.base import TokenizerVersion
from mistral_common.tokens.tokenizers.tekken import SpecialTokenInfo, Tekkenizer

from voxtral_rt.errors import CheckpointError, InvalidOptionError
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE
from voxtral_rt.model.checkpoint import PARAMS_FILE, TOKENIZER_FILE
from voxtral_rt.model.params import Params, read_params
from voxtral_rt.training.settings import Card, Sizes

Document = dict[str, Any]

_LEVELS, _ACOUSTIC_CODES, _CONTROL_IDS = 21, 36, 64
_RATES = {"sampling_rate": SAMPLE_RATE, "frame_rate": SAMPLE_RATE / FRAME_SAMPLES}
_AUDIO_CONTROLS = {
    24: "[AUDIO]",
    25: "[BEGIN_AUDIO]",
    26: "[OUTPUT_AUDIO]",
    34: "[TRANSCRIBE]",
    35: "[REPEAT_AUDIO_TEXT]",
    36: "[NEXT_AUDIO_TEXT]",
}


@dataclass(frozen=True)
class Layout:
    document: Document  # params.json, with the keys that only Mistral's modules read
    tekken: Document

    @classmethod
    def read(cls, folder: Path) -> "Layout":
        read_params(folder / PARAMS_FILE)
        try:
            return cls(*(json.loads((folder / name).read_bytes()) for name in (PARAMS_FILE, TOKENIZER_FILE)))
        except (OSError, ValueError) as error:
            raise CheckpointError(f"{folder / TOKENIZER_FILE} is not a tokenizer: {error}") from None

    @classmethod
    def scratch(cls, sizes: Sizes, codec_of: "Layout | None" = None) -> "Layout":
        """A new model that reads bytes. Its codec has the sizes of `codec_of`, if that is given."""
        codec = codec_of.document["multimodal"]["audio_tokenizer_args"] if codec_of else _codec_args(sizes)
        width = sizes.backbone.dim  # Mistral's flow head loads only at the backbone's width
        audio = {
            "semantic_codebook_size": codec["semantic_codebook_size"],
            "acoustic_codebook_size": codec["acoustic_codebook_size"],
            "n_acoustic_codebook": codec["acoustic_dim"],
            "audio_encoding_args": {"codebook_pattern": "parallel", "num_codebooks": codec["acoustic_dim"] + 1}
            | _RATES,
            "audio_token_id": 24,
            "begin_audio_token_id": 25,
            "input_embedding_concat_type": "sum",
            "acoustic_transformer_args": msgspec.to_builtins(sizes.flow)
            | {"dim": width, "input_dim": width, "use_biases": False},
        }
        document = msgspec.to_builtins(sizes.backbone) | {
            "norm_eps": 1e-5,
            "vocab_size": _CONTROL_IDS + 256,
            "tied_embeddings": True,
            "max_seq_len": 65_536,
            "max_position_embeddings": 128_000,
            "model_type": "voxtral_tts",
            "multimodal": {"bos_token_id": 1, "audio_model_args": audio, "audio_tokenizer_args": codec},
        }
        try:
            msgspec.convert(document, Params)
        except msgspec.ValidationError as error:
            raise InvalidOptionError(f"The [sizes] do not make a model: {error}.") from None
        return cls(document, _byte_tekken())

    @cached_property
    def params(self) -> Params:
        return msgspec.convert(self.document, Params)

    @property
    def sizes(self) -> str:
        """Equal for two layouts of the same networks."""
        return json.dumps({key: value for key, value in self.document.items() if key != "voxtral_rt"}, sort_keys=True)

    @cached_property
    def tokenizer(self) -> Tekkenizer:
        config = self.tekken["config"]
        return Tekkenizer(
            self.tekken["vocab"],
            self.tekken["special_tokens"],
            config["pattern"],
            config["default_vocab_size"],
            config["default_num_special_tokens"],
            TokenizerVersion(config["version"]),
        )

    def with_card(self, card: Card) -> "Layout":
        stated = {key: value for key, value in msgspec.to_builtins(card).items() if value is not None}
        return Layout(self.document | {"voxtral_rt": self.document.get("voxtral_rt", {}) | stated}, self.tekken)

    def with_voices(self, rows: dict[str, int]) -> "Layout":
        document, audio = copy.deepcopy(self.document), self.tekken["audio"] | {"voice_num_audio_tokens": rows}
        document["multimodal"]["audio_tokenizer_args"]["voice"] = {name: index for index, name in enumerate(rows)}
        if document.get("voxtral_rt", {}).get("default_voice") not in (None, *rows):
            del document["voxtral_rt"]["default_voice"]
        return Layout(document, self.tekken | {"audio": audio})


def _codec_args(sizes: Sizes) -> Document:
    args = msgspec.to_builtins(sizes.codec)
    for side in ("encoder", "decoder"):
        args[f"{side}_transformer_lengths_str"] = ",".join(map(str, args.pop(f"{side}_layers")))
    return args | {
        "channels": 1,
        "sampling_rate": SAMPLE_RATE,
        "pretransform_patch_size": 240,
        "patch_proj_kernel_size": 7,
        "acoustic_codebook_size": _LEVELS,
        "acoustic_dim": _ACOUSTIC_CODES,
        "conv_weight_norm": True,
        "causal": True,
        "attn_sliding_window_size": 16,
        "half_attn_window_upon_downsampling": True,
        "qk_norm": True,
        "qk_norm_eps": 1e-6,
        "use_biases": False,
        "norm_eps": 0.01,
        "layer_scale": True,
        "layer_scale_init": 0.01,
        "encoder_convs_kernels_str": "4,4,4,3",
        "encoder_convs_strides_str": "2,2,2,1",
        "decoder_convs_kernels_str": "3,4,4,4",
        "decoder_convs_strides_str": "1,2,2,2",
    }


def _byte_tekken() -> Document:
    """A token for each byte and no merges, so how the pattern cuts the text makes no difference."""
    controls = {token["rank"]: token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS} | _AUDIO_CONTROLS
    return {
        "config": {
            "pattern": r"\S+|\s+",
            "num_vocab_tokens": 256,
            "default_vocab_size": _CONTROL_IDS + 256,
            "default_num_special_tokens": _CONTROL_IDS,
            "version": "v7",
        },
        "vocab": [
            {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
            for byte in range(256)
        ],
        "special_tokens": [
            SpecialTokenInfo(rank=rank, token_str=controls.get(rank, f"<SPECIAL_{rank}>"), is_control=True)
            for rank in range(_CONTROL_IDS)
        ],
        "audio": _RATES
        | {
            "chunk_length_s": 30.0,
            "audio_encoding_config": {"num_mel_bins": 128, "hop_length": 160, "window_size": 400},
        },
    }
