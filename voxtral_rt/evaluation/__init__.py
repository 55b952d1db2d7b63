"""Judges of speech, and the evaluation of a checkpoint by them. Samples are mono floats, at 24 kHz unless stated."""

from importlib.util import find_spec
from pathlib import Path

from voxtral_rt.errors import UsageError

WHISPER = "openai/whisper-base"
SENTENCE_SETS = ("call-centre", "general")
_EXTRA = ("jiwer", "matplotlib", "resemblyzer", "soxr", "swift_f0", "transformers")


def require_extra(purpose: str = "Judging speech", extra: str = "eval") -> None:
    if not all(map(find_spec, _EXTRA)):
        raise UsageError(f'{purpose} needs the {extra} extra. In a clone of the project: pip install ".[{extra}]"')


def sentences(name: str) -> list[str]:
    """One of `SENTENCE_SETS`: 200 model-written English sentences, which `mini` was not trained on."""
    return (Path(__file__).parent / "sentences" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
