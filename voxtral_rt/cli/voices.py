"""`voxtral-rt voices`."""

import contextlib
import json
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from voxtral_rt.cli.shared import Result, device_option, model_option, option, run_until_signalled, voice_dir_option
from voxtral_rt.errors import VoxtralError
from voxtral_rt.model.checkpoint import Checkpoint

if TYPE_CHECKING:
    from voxtral_rt import VoiceInfo, VoxtralRuntime

_FILE = click.Path(exists=True, dir_okay=False)
_folder_option = option(
    "--voice-dir", type=click.Path(file_okay=False), required=True, help="The folder of stored voices."
)
# These have no variables in the environment, where they would apply to every voice.
_consent_option = click.option(
    "--consent", help="How the speaker agreed to this use. It is stored with the voice, and asked for on a terminal."
)
_replace_option = click.option("--replace", is_flag=True, help="Replace a stored voice of this name.")
_description_option = click.option("--description", help="A note for listings.")


@click.group()
def voices() -> None:
    """List, add and remove voices."""


@voices.command("list")
@model_option
@voice_dir_option
@click.option("-l", "--long", is_flag=True, help="Also print each voice's origin, date and consent, between tabs.")
def list_voices(model: str, voice_dir: str | None, long: bool) -> None:
    """Print the voices, one a line, the default first. Without --voice-dir, the weights are not downloaded."""
    from voxtral_rt.voices.info import VoiceInfo

    checkpoint = Checkpoint.open(model, weights=False)
    if voice_dir:
        found = _with_runtime(lambda runtime: runtime.list_voices(), model=model, voice_dir=voice_dir)
    else:
        found = [VoiceInfo(name=name, origin="preset") for name in checkpoint.voices]
    for info in sorted(found, key=lambda info: info.name != checkpoint.default_voice):
        if info.problem:
            click.echo(f"Warning: {info.problem}", err=True)
        elif long and info.origin != "preset":
            consent = json.dumps(info.consent, ensure_ascii=False) if info.consent else "no consent stated"
            click.echo(f"{info.name}\t{info.origin}\t{info.created_at}\t{consent}")
        else:
            click.echo(f"{info.name}\tpreset" if long else info.name)


@voices.command()
@click.argument("name")
@click.argument("clip", type=_FILE)
@_consent_option
@_description_option
@_replace_option
@_folder_option
@model_option
@device_option
def add(name: str, clip: str, voice_dir: str, model: str, device: str, **values: Any) -> None:
    """Make the voice NAME from the recording CLIP. Clone a voice only with its owner's consent."""
    _ask_for_consent(values)
    with _progress(name) as show:
        info = _with_runtime(
            lambda runtime: runtime.add_voice(name, clip, on_progress=show, **values),
            model=model,
            device=device,
            voice_dir=voice_dir,
        )
    _announce(info)


@voices.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_folder_option
@model_option  # accepted, like the other commands', but a voice can be removed without its model
def remove(names: tuple[str, ...], voice_dir: str, model: str) -> None:
    """Delete stored voices, and the clips in their files."""
    from voxtral_rt.voices.store import remove_voice

    for name in names:
        remove_voice(Path(voice_dir).expanduser(), name)
        click.echo(f"Removed the voice {name}.", err=True)


@voices.command(short_help="Make voices again for this model, from their stored clips.")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every stored voice that this model cannot use.")
@_folder_option
@model_option
@device_option
def remake(names: tuple[str, ...], every: bool, **settings: Any) -> None:
    """Make voices again for this model, from the clips in their files. They then belong to this model."""
    if bool(names) == every:
        raise click.UsageError("Give the names of voices, or --all.")

    async def remake_each(runtime: "VoxtralRuntime") -> int:
        failures = 0
        for name in names or [info.name for info in await runtime.list_voices() if info.problem]:
            try:
                with _progress(name) as show:
                    await runtime.remake_voice(name, on_progress=show)
                click.echo(f"Made the voice {name} again.", err=True)
            except VoxtralError as error:
                click.echo(f"Error: {error}", err=True)
                failures += 1
        return failures

    if _with_runtime(remake_each, **settings):
        raise click.exceptions.Exit(1)


@voices.command("import")
@click.argument("name")
@click.argument("file", type=_FILE)
@_consent_option
@_description_option
@_replace_option
@_folder_option
@model_option
def import_voice(name: str, file: str, voice_dir: str, model: str, **values: Any) -> None:
    """Store the .pt embedding FILE as the voice NAME. It must have been made for this model."""
    _ask_for_consent(values)
    _announce(
        _with_runtime(lambda runtime: runtime.import_voice(name, file, **values), model=model, voice_dir=voice_dir)
    )


@voices.command()
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False))
@voice_dir_option
@model_option
def export(name: str, file: str, **settings: Any) -> None:
    """Write the voice NAME to FILE as a .pt embedding, for other engines."""
    _with_runtime(lambda runtime: runtime.export_voice(name, file), **settings)
    click.echo(f"Wrote {click.format_filename(file)}.", err=True)


def _with_runtime(work: "Callable[[VoxtralRuntime], Awaitable[Result]]", **settings: Any) -> Result:
    """The runtime is never started, since none of these commands needs an engine."""
    from voxtral_rt.runtime import VoxtralRuntime

    async def run() -> Result:
        async with contextlib.aclosing(VoxtralRuntime(**settings)) as runtime:
            return await work(runtime)

    return run_until_signalled(run())


@contextlib.contextmanager
def _progress(name: str) -> Iterator[Callable[[float], object]]:
    from tqdm import tqdm

    # disable=None: no bar unless standard error is a terminal.
    with tqdm(desc=name, total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}", disable=None, leave=False) as bar:
        yield lambda share: bar.update(share - bar.n)


def _ask_for_consent(values: dict[str, Any]) -> None:
    if values["consent"] is None and os.isatty(0) and sys.stderr.isatty():
        question = "How did the speaker agree to this use? (Enter stores no statement)"
        values["consent"] = click.prompt(question, default="", show_default=False, err=True)


def _announce(info: "VoiceInfo") -> None:
    click.echo(f"Added the voice {info.name}.", err=True)
    if not info.consent:
        click.echo("Warning: no consent is stored with it. State the speaker's with --consent.", err=True)
