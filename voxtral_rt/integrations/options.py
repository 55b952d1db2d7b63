"""The options that a framework's user may set. The framework decides the rest."""

from collections.abc import Mapping
from typing import Any

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.options import TurnOptions, require
from voxtral_rt.runtime import Runtime

OPTIONS = ("voice", "language", "speed", "seed", "cfg", "noise_scale", "lexicon")


def check_options(runtime: Runtime, options: Mapping[str, Any]) -> None:
    require("runtime", runtime, isinstance(runtime, Runtime), "a VoxtralRuntime")
    if unknown := options.keys() - OPTIONS:
        raise InvalidOptionError(f"Unknown option {min(unknown)!r:.80}. The options are: {', '.join(OPTIONS)}.")
    runtime.check(TurnOptions(**options))
