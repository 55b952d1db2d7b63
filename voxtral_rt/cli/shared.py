"""Options that several commands take."""

import asyncio
import functools
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, get_args

import click

from voxtral_rt.messages import Acceleration, Precision
from voxtral_rt.model.checkpoint import RELEASED_MODEL

Command = TypeVar("Command", bound=Callable[..., Any])
Result = TypeVar("Result")


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """A click option that can also be set as `VOXTRAL_RT_NAME`."""
    name = next(name for name in names if name.startswith("--")).split("/")[0]
    variable = f"VOXTRAL_RT_{name[2:].replace('-', '_').upper()}"
    settings = {"envvar": variable, "show_default": True, **settings}
    return click.option(*names, **settings)


model_option = option("--model", default=RELEASED_MODEL, help="A folder, a Hugging Face id, or mini (built in).")
device_option = option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
voice_dir_option = option("--voice-dir", type=click.Path(file_okay=False), help="The folder of stored voices.")
RUNTIME_OPTIONS = {
    "model": model_option,
    "device": device_option,
    "precision": option("--precision", type=click.Choice(get_args(Precision)), default="auto"),
    "acceleration": option(
        "--acceleration",
        type=click.Choice(get_args(Acceleration)),
        default="graphs",
        help="On a GPU: fused kernels inside CUDA graphs, kernels alone, or plain PyTorch.",
    ),
    "flow_steps": option("--flow-steps", type=int, help="Solver steps for each frame.  [default: the model's own]"),
    "max_streams": option("--max-streams", type=int, help="Live turns at once.  [default: timed at the start]"),
    "voice_dir": voice_dir_option,
}


def runtime_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `VoxtralRuntime`. The command gets them as one argument, `runtime`, not yet started."""

    @functools.wraps(command)
    def with_runtime(*arguments: Any, **values: Any) -> None:
        from voxtral_rt.runtime import VoxtralRuntime

        runtime = VoxtralRuntime(**{name: values.pop(name) for name in RUNTIME_OPTIONS})
        command(*arguments, runtime=runtime, **values)

    for add_option in reversed(RUNTIME_OPTIONS.values()):
        add_option(with_runtime)
    return with_runtime


def run_until_signalled(work: Coroutine[Any, Any, Result]) -> Result:
    """Run `work`. A signal cancels it, so that it removes its partial files and stops the engine."""
    received: list[int] = []

    async def until_signalled() -> Result:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        return asyncio.run(until_signalled())
    except asyncio.CancelledError:
        click.echo("Interrupted.", err=True)
        sys.exit(128 + received[0])
