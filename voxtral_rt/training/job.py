"""What a stage is asked to do, and the work on the corpus that it keeps between runs."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voxtral_rt.audio.clips import decode
from voxtral_rt.audio.level import measure_gain
from voxtral_rt.audio.samples import Samples
from voxtral_rt.corpus import Utterance, fingerprint, report
from voxtral_rt.errors import CheckpointError, InvalidClipError
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE
from voxtral_rt.model.checkpoint import WEIGHTS_FILE
from voxtral_rt.model.weights import WeightsFile
from voxtral_rt.training.layout import Layout
from voxtral_rt.training.loop import Progress, read_state, write_state
from voxtral_rt.training.parameters import Parameters
from voxtral_rt.training.settings import Settings

WORK_FOLDER = "training"
MAX_SECONDS = 180
_SHARD_ROWS = 200


@dataclass(frozen=True)
class Job:
    stage: str
    corpus: Path  # the list of recordings
    utterances: list[Utterance]
    start: Path | None  # the checkpoint given as --from
    out: Path
    settings: Settings
    device: torch.device

    @property
    def state(self) -> Path:
        return self.out / WORK_FOLDER / f"{self.stage}.pt"

    @cached_property
    def start_digest(self) -> str:
        if self.start is None:
            return ""
        with (self.start / WEIGHTS_FILE).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def identity(self, layout: Layout, **more: str) -> dict[str, str]:
        """What a saved state must share with this run. One that does not is refused here, before any long work."""
        codec = json.dumps(layout.document["multimodal"]["audio_tokenizer_args"], sort_keys=True)
        sizes = codec if self.stage == "codec" else layout.sizes
        identity = {"data": fingerprint(self.utterances), "sizes": sizes, "--from": self.start_digest, **more}
        read_state(self.state, identity)
        return identity

    def parameters(self, seed: int, prefix: str = "") -> Parameters:
        """With those tensors of `start` whose names begin with `prefix`."""
        parameters = Parameters(self.device, self.settings.precision, seed)
        if self.start:
            parameters.load(self.start / WEIGHTS_FILE, prefix)
        return parameters

    def start_with_encoder(self) -> Path:
        assert self.start
        if not WeightsFile(self.start / WEIGHTS_FILE).has_encoder:
            raise no_encoder(self.start)
        return self.start

    def prepared(
        self,
        name: str,
        key: object,
        make: Callable[[Sequence[Utterance]], Sequence[Any]],
        rows: Sequence[Utterance] | None = None,
        shard_rows: int = _SHARD_ROWS,
    ) -> list[Any]:
        """A result for each row, kept in memory-mapped shards for as long as their rows and `key` stay the same.

        `make` gives tensors, numbers or containers of them; or, for a bad row, the cause as a string.
        """
        rows, folder = self.utterances if rows is None else rows, self.out / WORK_FOLDER / name
        shards = {}
        for at in range(0, len(rows), shard_rows):
            shard = rows[at : at + shard_rows]
            stamps = [row.audio.stat().st_mtime_ns for row in shard]
            digest = hashlib.sha256(f"{key!r} {stamps} {fingerprint(shard)}".encode()).hexdigest()
            shards[folder / f"{at}-{digest[:24]}.pt"] = shard
        for stale in set(folder.glob("*")) - set(shards):
            stale.unlink()
        missing = {path: shard for path, shard in shards.items() if not path.exists()}
        with Progress(name, len(rows) - sum(map(len, missing.values())), len(rows), "row") as progress:
            for path, shard in missing.items():
                write_state(path, {}, results=list(make(shard)))
                progress.show({}, len(shard))
        results = [result for path in shards for result in (read_state(path, {}) or {})["results"]]
        report(self.corpus, [(row.line, got) for row, got in zip(rows, results, strict=True) if isinstance(got, str)])
        return results


def no_encoder(model: Path | str) -> CheckpointError:
    return CheckpointError(
        f"{model} has no codec encoder, so recordings cannot be turned into codes to learn from. "
        "Mistral's released checkpoint leaves the encoder out. Start from one made by `voxtral-rt train`."
    )


def from_audio(make: Callable[[Utterance, Samples], Any]) -> Callable[[Sequence[Utterance]], list[Any]]:
    """`make` for `Job.prepared`, from a function of one row and its recording."""

    def one(row: Utterance) -> Any:
        try:
            return make(row, recording(row))
        except InvalidClipError as error:
            return f"{str(row.audio)!r}: {error}"

    return lambda rows: [one(row) for row in rows]


def recording(row: Utterance) -> Samples:
    """In whole frames, and at the level that cloning gives its clips. Raises `InvalidClipError`."""
    samples = decode(row.audio, MAX_SECONDS + 1)
    if len(samples) > MAX_SECONDS * SAMPLE_RATE:
        raise InvalidClipError(f"It is longer than {MAX_SECONDS} s.")
    if len(samples) < FRAME_SAMPLES or not samples.any() or not np.isfinite(samples).all():
        raise InvalidClipError("It is silent, shorter than 80 ms or not finite.")
    return np.pad(samples * np.float32(measure_gain(samples)), (0, -len(samples) % FRAME_SAMPLES))
