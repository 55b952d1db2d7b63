"""Finding a checkpoint's files: in a folder, inside the package or on the Hugging Face hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from voxtral_rt.errors import CheckpointError, UnknownVoiceError
from voxtral_rt.model.params import Abilities, Params, read_params

RELEASED_MODEL = "mistralai/Voxtral-4B-TTS-2603"
RELEASED_REVISION = "b81be46c3777f88621676791b512bb01dc1cb970"
MINI_FOLDER = Path(__file__).parent.parent / "mini"
PARAMS_FILE, TOKENIZER_FILE, WEIGHTS_FILE = "params.json", "tekken.json", "consolidated.safetensors"
VOICE_FOLDER = "voice_embedding"
_NAMED_VOICES = 40  # in a message
_MINI_HINT = "To try the small built-in model instead, use model='mini' (--model mini)."


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    params: Params
    voices: tuple[str, ...]

    @classmethod
    def open(cls, model: str | os.PathLike[str], *, weights: bool = True) -> "Checkpoint":
        """Find `model`, downloading it if need be. Without `weights`, the large file is neither fetched nor needed."""
        folder = _local_folder(model) or _download(os.fspath(model), weights)
        for name in [PARAMS_FILE, TOKENIZER_FILE] + [WEIGHTS_FILE] * weights:
            if not (folder / name).is_file():
                raise CheckpointError(f"{folder} is not a Voxtral TTS checkpoint: it has no {name}. {_MINI_HINT}")
        voices = sorted(path.stem for path in (folder / VOICE_FOLDER).glob("[!.]*.pt"))
        if not voices:
            raise CheckpointError(f"{folder} has no voices: {VOICE_FOLDER}/NAME.pt is missing.")
        return cls(folder, read_params(folder / PARAMS_FILE), tuple(voices))

    @property
    def default_voice(self) -> str:
        fallback = "neutral_female" if "neutral_female" in self.voices else self.voices[0]
        return self.params.abilities.default_voice or fallback

    def voice_path(self, voice: str) -> Path:
        check_voice(voice, self.voices)
        return self.folder / VOICE_FOLDER / f"{voice}.pt"


def check_voice(voice: str, known: tuple[str, ...]) -> None:
    if voice not in known:
        more = f" and {len(known) - _NAMED_VOICES:,} more" if len(known) > _NAMED_VOICES else ""
        raise UnknownVoiceError(
            f"Unknown voice {voice!r:.80}. The voices are: {', '.join(known[:_NAMED_VOICES])}{more}."
        )


def read_abilities(model: str | os.PathLike[str]) -> Abilities:
    """What `model` can say. For a folder, `mini` and the released model this needs no weights and no network."""
    if folder := _local_folder(model):
        return read_params(folder / PARAMS_FILE).abilities
    return Abilities() if model == RELEASED_MODEL else Checkpoint.open(model, weights=False).params.abilities


def _local_folder(model: str | os.PathLike[str]) -> Path | None:
    """None for a Hugging Face id."""
    if model == "mini":
        return MINI_FOLDER
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder.absolute()
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not folder.exists():
        return None
    raise CheckpointError(f"The model {os.fspath(model)!r} is neither a folder nor a Hugging Face id. {_MINI_HINT}")


def _download(repository: str, weights: bool) -> Path:
    from huggingface_hub import snapshot_download  # slow to import, and absent from a bare engine image

    revision = RELEASED_REVISION if repository == RELEASED_MODEL else None
    needed = [PARAMS_FILE, TOKENIZER_FILE, f"{VOICE_FOLDER}/*.pt"] + [WEIGHTS_FILE] * weights
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=needed))
    except Exception as error:  # the hub client raises its own errors, its HTTP library's and the file system's
        cause = " ".join(str(error).split())
        raise CheckpointError(f"Could not download {repository} from Hugging Face: {cause} {_MINI_HINT}") from error
