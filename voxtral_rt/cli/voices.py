"""`voxtral-rt voices`."""

import click

from voxtral_rt.cli.shared import model_option
from voxtral_rt.model.checkpoint import Checkpoint


@click.group()
def voices() -> None:
    """Show a model's voices."""


@voices.command("list")
@model_option
def list_voices(model: str) -> None:
    """Print the voices, one a line, the default first. The model's weights are not downloaded."""
    checkpoint = Checkpoint.open(model, weights=False)
    for voice in sorted(checkpoint.voices, key=lambda voice: voice != checkpoint.default_voice):
        click.echo(voice)
