"""From the command line's arguments to a running stage."""

import fcntl
from pathlib import Path

from voxtral_rt.corpus import find_list, read_corpus
from voxtral_rt.engine.devices import choose_device
from voxtral_rt.errors import InvalidOptionError, TrainingError
from voxtral_rt.model.checkpoint import (
    PARAMS_FILE,
    RELEASED_MODEL,
    TOKENIZER_FILE,
    VOICE_FOLDER,
    WEIGHTS_FILE,
    Checkpoint,
)
from voxtral_rt.text.rules import LANGUAGE_TAG
from voxtral_rt.training import codec, dpo, pretraining
from voxtral_rt.training.guided import codec as guided_codec
from voxtral_rt.training.guided import tts as guided_tts
from voxtral_rt.training.job import WORK_FOLDER, Job, no_encoder
from voxtral_rt.training.loop import say
from voxtral_rt.training.settings import Settings


def run(stage: str, data: Path, start: str | None, out: Path, settings: Settings) -> None:
    if start == RELEASED_MODEL and stage != "codec":  # known without downloading 8 GB
        raise no_encoder(start)
    if not LANGUAGE_TAG.fullmatch(settings.language):
        raise InvalidOptionError(f"The language must be a code such as en or pt-BR, not {settings.language!r:.40}.")
    device, folder = choose_device(settings.device), _start_folder(start) if start else None
    if folder and folder.resolve() == out.resolve():
        raise TrainingError("--out must not be the folder given as --from, which a resumed run reads again.")
    lock = out / WORK_FOLDER / f"{stage}.lock"
    taken = any((out / name).exists() for name in (PARAMS_FILE, TOKENIZER_FILE, WEIGHTS_FILE, VOICE_FOLDER))
    if taken and not lock.exists():
        raise TrainingError(f"{out} holds a checkpoint that this run would replace. Choose another --out.")
    utterances = read_corpus(data)
    lock.parent.mkdir(parents=True, exist_ok=True)
    if others := [path.stem for path in lock.parent.glob("*.lock") if path != lock]:
        raise TrainingError(f"{out} belongs to a run of `train {others[0]}`. Choose another --out.")
    with lock.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrainingError(f"Another run is training into {out}.") from None
        speakers = len({row.speaker for row in utterances})
        say(
            f"Recordings: {len(utterances):,}. Speakers: {speakers:,}. Language: {settings.language}. Device: {device}."
        )
        _dispatch(Job(stage, find_list(data), utterances, folder, out, settings, device))
    say(f"Wrote {out}.")


def _dispatch(job: Job) -> None:
    if job.settings.guided:
        {"codec": guided_codec.run, "tts": guided_tts.run, "dpo": guided_tts.run_dpo}[job.stage](job)
    else:
        {"codec": codec.run, "tts": pretraining.run, "dpo": dpo.run}[job.stage](job)


def _start_folder(start: str) -> Path:
    """A codec alone is no whole checkpoint, since it has no voices."""
    folder = Path(start).expanduser()
    return folder if start != "mini" and (folder / WEIGHTS_FILE).is_file() else Checkpoint.open(start).folder
