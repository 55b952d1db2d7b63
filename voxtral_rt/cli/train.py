"""`voxtral-rt train`."""

from pathlib import Path

import click
import msgspec

from voxtral_rt.cli.shared import option
from voxtral_rt.evaluation import require_extra
from voxtral_rt.training.settings import read_settings

_STAGES = {
    "codec": ("Train a codec on the recordings in DATA.", "A checkpoint whose codec to go on from."),
    "tts": (
        "Train the backbone and the flow head to speak like the recordings in DATA.",
        "A codec, to start from scratch; or a whole checkpoint that has an encoder, to fine-tune it.",
    ),
    "dpo": ("Tune a model on the better of its own samples of the texts in DATA.", "A checkpoint that has an encoder."),
}


@click.group()
def train() -> None:
    """Train a model on your own recordings: codec, then tts, then dpo.

    DATA is a folder with metadata.jsonl or LJSpeech's metadata.csv, or such a file. To resume, run the same command.
    """


def _add_stage(stage: str, summary: str, start_help: str) -> None:
    @train.command(stage, help=summary)
    @click.argument("data", type=click.Path(exists=True, path_type=Path))
    @option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The checkpoint's folder.")
    @option("--from", "start", required=stage != "codec", help=start_help)
    @option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Settings, in TOML.")
    @option("--steps", type=click.IntRange(1), help="Updates in all, those of earlier runs included.")
    @option("--language", help="Of the recordings.  [default: en]")
    @option("--device", help="auto, cpu, cuda or cuda:N.  [default: auto]")
    def command(data: Path, out: Path, start: str | None, config: Path | None, steps: int | None, **flags: str) -> None:
        require_extra("Training", "train")
        settings = read_settings(config)
        section = getattr(settings, stage)
        section = msgspec.structs.replace(section, steps=steps or section.steps)
        settings = msgspec.structs.replace(settings, **{stage: section}, **{k: v for k, v in flags.items() if v})
        from voxtral_rt.training.stages import run  # only now is torch needed

        run(stage, data, start, out, settings)


for _stage, _texts in _STAGES.items():
    _add_stage(_stage, *_texts)
