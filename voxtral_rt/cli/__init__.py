"""The `voxtral-rt` command."""

from importlib import import_module
from typing import Any

import click

from voxtral_rt.errors import VoxtralError

_COMMANDS = ("say", "serve", "demo", "voices", "doctor", "eval", "train")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = "evaluate" if cmd_name == "eval" else cmd_name  # of the module and of the function in it
        return getattr(import_module(f"{__name__}.{name}"), name) if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (VoxtralError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="voxtral-rt")
def main() -> None:
    """Real-time speech with Voxtral TTS. Try: voxtral-rt say "Hello there." --model mini"""
