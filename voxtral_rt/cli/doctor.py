"""`voxtral-rt doctor`: how the model runs on this machine."""

import statistics
import time

import anyio
import click

from voxtral_rt.cli.shared import runtime_options
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.session import VoxtralSession

_SENTENCE = "Thank you for calling, how can I help you today?"
_TAKES = 5
_ENOUGH_SECONDS = 10  # a slow device stops after fewer takes


@click.command()
@runtime_options
def doctor(runtime: VoxtralRuntime) -> None:
    """Check the device and the model, and time them."""
    anyio.run(_examine, runtime)


async def _examine(runtime: VoxtralRuntime) -> None:
    start = time.perf_counter()
    async with runtime, VoxtralSession(runtime) as session:
        info = runtime.info
        _show("Model", f"{runtime.model}, ready in {time.perf_counter() - start:.1f} s")
        _show("Device", f"{info.device} ({info.device_name}), {info.precision}, {info.flow_steps} flow steps")
        _show("Self-check", "passed" if info.self_checked else "not needed, since plain PyTorch is running")
        await _time_turn(session, 0)  # a voice's first turn may compute its prefix and its level
        takes: list[tuple[float, float]] = []
        start = time.perf_counter()
        while len(takes) < _TAKES and time.perf_counter() - start < _ENOUGH_SECONDS:
            takes.append(await _time_turn(session, len(takes)))
        first_audio, factor = map(statistics.median, zip(*takes, strict=True))
        _show("First audio", f"{first_audio * 1000:.0f} ms")
        _show("Real-time factor", f"{factor:.3f}" + (", too slow for live playback; files work" if factor > 1 else ""))
        _show("Live streams", str(info.max_streams))


async def _time_turn(session: VoxtralSession, seed: int) -> tuple[float, float]:
    """Seconds to the first audio, and seconds taken for each second of audio."""
    start = time.perf_counter()
    arrivals = [(time.perf_counter() - start, chunk.seconds) async for chunk in session.say(_SENTENCE, seed=seed)]
    session.interrupt()  # nobody is listening
    return arrivals[0][0], arrivals[-1][0] / sum(seconds for _, seconds in arrivals)


def _show(label: str, value: str) -> None:
    click.echo(f"{label + ':':18}{value}")
