"""Options that several commands take."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from voxtral_rt.messages import Acceleration, Precision
from voxtral_rt.model.checkpoint import RELEASED_MODEL

Command = TypeVar("Command", bound=Callable[..., Any])


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """A click option that can also be set as `VOXTRAL_RT_NAME`."""
    name = next(name for name in names if name.startswith("--")).split("/")[0]
    variable = f"VOXTRAL_RT_{name[2:].replace('-', '_').upper()}"
    settings = {"envvar": variable, "show_default": True, **settings}
    return click.option(*names, **settings)


model_option = option("--model", default=RELEASED_MODEL, help="A folder, a Hugging Face id, or mini (built in).")
_RUNTIME_OPTIONS = {
    "model": model_option,
    "device": option("--device", default="auto", help="auto, cpu, cuda or cuda:N."),
    "precision": option("--precision", type=click.Choice(get_args(Precision)), default="auto"),
    "acceleration": option(
        "--acceleration",
        type=click.Choice(get_args(Acceleration)),
        default="graphs",
        help="On a GPU: fused kernels inside CUDA graphs, kernels alone, or plain PyTorch.",
    ),
    "flow_steps": option("--flow-steps", type=int, help="Solver steps for each frame.  [default: the model's own]"),
    "max_streams": option("--max-streams", type=int, help="Live turns at once.  [default: timed at the start]"),
}


def runtime_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `VoxtralRuntime`. The command gets them as one argument, `runtime`, not yet started."""

    @functools.wraps(command)
    def with_runtime(*arguments: Any, **values: Any) -> None:
        from voxtral_rt.runtime import VoxtralRuntime

        runtime = VoxtralRuntime(**{name: values.pop(name) for name in _RUNTIME_OPTIONS})
        command(*arguments, runtime=runtime, **values)

    for add_option in reversed(_RUNTIME_OPTIONS.values()):
        add_option(with_runtime)
    return with_runtime
