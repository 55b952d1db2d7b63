"""The `--config` file: the sizes of a model made from scratch, and a section for each stage."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.evaluation import WHISPER
from voxtral_rt.model.params import Size

Count = Annotated[int, msgspec.Meta(ge=0)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
VoiceSeconds = Annotated[float, msgspec.Meta(ge=1, le=30)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class BackboneSizes(Section, frozen=True, kw_only=True):
    dim: Annotated[int, msgspec.Meta(gt=0, multiple_of=2)] = 256
    n_layers: Size = 8
    hidden_dim: Size = 640
    head_dim: Annotated[int, msgspec.Meta(gt=0, multiple_of=2)] = 32
    n_heads: Size = 8
    n_kv_heads: Size = 8
    rope_theta: Positive = 10_000.0


class FlowSizes(Section, frozen=True, kw_only=True):
    n_layers: Size = 2
    hidden_dim: Size = 384
    head_dim: Size = 32
    n_heads: Size = 4
    n_kv_heads: Size = 4


class CodecSizes(Section, frozen=True, kw_only=True):
    dim: Size = 128
    hidden_dim: Size = 256
    head_dim: Size = 32
    n_heads: Size = 4
    n_kv_heads: Size = 4
    semantic_codebook_size: Size = 256
    semantic_dim: Size = 16
    encoder_layers: tuple[Size, Size, Size, Size] = (2, 1, 1, 1)
    decoder_layers: tuple[Size, Size, Size, Size] = (1, 1, 1, 2)


class Sizes(Section, frozen=True, kw_only=True):
    backbone: BackboneSizes = BackboneSizes()
    flow: FlowSizes = FlowSizes()
    codec: CodecSizes = CodecSizes()


class Schedule(Section, frozen=True, kw_only=True):
    steps: Size = 10_000
    rate: Positive = 3e-3  # AdamW's
    muon_rate: Amount = 0.01  # for the matrices of transformer blocks; with 0 they take AdamW too
    warmup_steps: Count = 40
    decay_share: Share = 0.7  # the last part of the run, over which the rates fall to zero
    weight_decay: Amount = 0.03  # of the matrices that Muon moves
    clip: Positive = 1.0
    seed: Count = 0
    save_seconds: Amount = 120.0


class CodecSettings(Schedule, frozen=True, kw_only=True):
    rate: Positive = 1e-3
    batch: Size = 16
    crop_seconds: Annotated[float, msgspec.Meta(ge=0.08, le=30)] = 0.96
    discriminators: tuple[Annotated[int, msgspec.Meta(ge=16)], ...] = (2296, 1418, 876, 542, 334, 206, 126, 76)
    discriminator_channels: Size = 32
    whisper: str = WHISPER  # empty: no distillation


class TtsSettings(Schedule, frozen=True, kw_only=True):
    batch_positions: Size = 2_000  # of text and target audio; the references come on top
    reference_seconds: VoiceSeconds = 25.0
    presets: Size = 20
    preset_seconds: VoiceSeconds = 10.0
    tuning_factor: Positive = 0.1  # of both rates, where the backbone is already trained
    freeze_text: bool = True  # keep such a backbone's text embeddings


class DpoSettings(Schedule, frozen=True, kw_only=True):
    steps: Count = 0  # one epoch
    rate: Positive = 2e-5
    muon_rate: Amount = 0.0
    warmup_steps: Count = 3
    prompts: Size = 1_000
    samples: Annotated[int, msgspec.Meta(ge=2)] = 4
    cfg: Annotated[float, msgspec.Meta(ge=0, le=10)] = 1.2
    noise_scale: Annotated[float, msgspec.Meta(gt=0, le=10)] = 1.0
    whisper: str = WHISPER  # empty: word error is not judged
    speaker_weight: Amount = 0.5  # these two and `margin` are in units of word error
    loudness_weight: Amount = 0.005
    margin: Amount = 0.02
    batch: Size = 4  # pairs
    semantic_beta: Positive = 0.1
    flow_beta: Positive = 0.5
    pretraining_weight: Amount = 1.0


class GuidedSettings(Section, frozen=True, kw_only=True):
    slowing: Annotated[float, msgspec.Meta(ge=0.5, le=2)] = 1.0  # of the speech that the model learns
    shifted_share: Share = 0.5
    spliced_share: Share = 0.6
    temperature: Share = 0.6  # 1: the flow head learns the whole spread of the acoustic values
    monotones: dict[str, tuple[str, Positive]] = {}  # more presets: a speaker, and the hertz at which it stays


class Card(Section, frozen=True, kw_only=True):
    """What the checkpoint says of itself, in the `voxtral_rt` block of its `params.json`."""

    max_segment_chars: Annotated[int, msgspec.Meta(ge=2)] | None = None
    languages: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] | None = None
    alphabet: str | None = None
    default_voice: str | None = None


class Settings(Section, frozen=True, kw_only=True):
    language: str = "en"
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # of matrix products
    sizes: Sizes = Sizes()
    card: Card = Card()
    codec: CodecSettings = CodecSettings()
    tts: TtsSettings = TtsSettings()
    dpo: DpoSettings = DpoSettings()
    guided: GuidedSettings | None = None


def read_settings(path: Path | None) -> Settings:
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig") if path else "", type=Settings)
    except UnicodeError:
        raise InvalidOptionError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise InvalidOptionError(f"{path} is not a training configuration: {error}.") from None
