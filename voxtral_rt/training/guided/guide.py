"""What the guided stages share: the latents and the list of phones. It is kept in each stage's work folder."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from voxtral_rt.corpus import Utterance, report
from voxtral_rt.errors import TrainingError
from voxtral_rt.messages import SAMPLE_RATE
from voxtral_rt.training.guided.analysis import HOP
from voxtral_rt.training.guided.latents import Latents
from voxtral_rt.training.job import WORK_FOLDER, Job
from voxtral_rt.training.loop import read_state, write_state

# Labels: digital silence, a pause (`_` in a corpus), the silence after the last word, then the phones.
MUTE, PAUSE, CLOSE = range(3)
LABELS, PHASES = 63, 4
SEMANTIC_CODES = LABELS * PHASES
_FILE = Path(WORK_FOLDER, "guide.pt")


@dataclass(frozen=True)
class Guide:
    latents: Latents
    phones: list[str]  # those that are not here count as a pause

    @classmethod
    def read(cls, checkpoint: Path) -> "Guide":
        if not (saved := read_state(checkpoint / _FILE, {})):
            raise TrainingError(
                f"[guided] needs --from to be the --out of a guided run, but {checkpoint} has no {_FILE}."
            )
        return cls(Latents(**saved["latents"]), saved["phones"])

    def write(self, checkpoint: Path) -> None:
        write_state(checkpoint / _FILE, {}, latents=dataclasses.asdict(self.latents), phones=self.phones)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.latents.basis.numpy().tobytes() + repr(self.phones).encode()).hexdigest()

    def timed_phones(self, row: Utterance) -> Tensor:
        """[phones, (label, first row of analysis, character)], after a pause that stands for all time before them."""
        codes = {label: code for code, label in enumerate(self.phones, CLOSE + 1)}
        timed = [
            (codes.get(label, PAUSE), round(start * SAMPLE_RATE / HOP), at) for label, start, at in row.phones or ()
        ]
        return torch.tensor([(PAUSE, -(2**20), 0), *timed])


def phones_at(phones: Tensor, rows: Tensor) -> Tensor:
    """Which of the timed `phones` is spoken in each of these rows."""
    return torch.bucketize(rows, phones[:, 1].float(), right=True) - 1


def semantic_codes(phones: Tensor, rows: Tensor, end: int) -> Tensor:
    """The label at each row, and which quarter of the phone it is in. The speech ends at the row `end`.

    A frame's code is that of the row where the *next* frame ends. The flow head cannot see the code that is chosen
    with it, and would blur the frame over every timing that the code might have.
    """
    index = phones_at(phones, rows)
    starts, ends = phones[index, 1], torch.cat([phones[1:, 1], torch.tensor([end])])[index]
    phases = (PHASES * (rows - starts) / (ends - starts).clamp_min(1)).long().clamp(0, PHASES - 1)
    return torch.where(rows < end, phones[index, 0] * PHASES + phases, CLOSE * PHASES)


def phone_list(job: Job) -> list[str]:
    """Raises `CorpusError` for rows whose phones are missing or out of order."""
    faults, counts = [], dict[str, int]()
    for row in job.utterances:
        labels, starts, characters = zip(*row.phones, strict=True) if row.phones else ((), (), ())
        if not labels:
            faults.append((row.line, "[guided] needs its `phones`"))
        elif any(list(part) != sorted(part) or part[0] < 0 for part in (starts, characters)):
            faults.append((row.line, "its phones' times and characters must start at 0 or later and never go back"))
        elif characters[-1] >= len(row.text) or not row.text.isascii():
            faults.append((row.line, "its text must be ASCII, and hold every character that its phones point to"))
        for label in labels:
            counts[label] = counts.get(label, 0) + 1
    report(job.corpus, faults)
    counts.pop("_", None)
    return sorted(counts, key=lambda label: (-counts[label], label))[: LABELS - CLOSE - 1]
