"""From a configuration to a warm engine."""

import logging
import os
from dataclasses import replace

import torch

from voxtral_rt.engine import capacity, devices
from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.selfcheck import self_check, trial_segment
from voxtral_rt.errors import DeviceError
from voxtral_rt.messages import Acceleration, EngineConfig, EngineInfo, Open
from voxtral_rt.model.checkpoint import WEIGHTS_FILE, Checkpoint
from voxtral_rt.model.networks import Networks, read_voice
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.weights import Weights, WeightsFile

logger = logging.getLogger(__name__)

_SMALL_WIDTH = 512  # below this, a step's products are too small to be worth sharing among threads


def start_engine(config: EngineConfig) -> Engine:
    """Raises `CheckpointError` or `DeviceError`."""
    device = devices.choose_device(config.device)
    acceleration = config.acceleration if device.type == "cuda" else "none"
    try:
        ops = choose_ops(acceleration, device)
        return warm_engine(
            load_networks(config, device, ops), ops, acceleration, config.max_streams, config.custom_voices
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise DeviceError(f"Too little memory on {device} to load the model: {error}") from error
        raise


def choose_ops(acceleration: Acceleration, device: torch.device) -> Ops:
    if acceleration == "none":
        return Ops()
    try:
        from voxtral_rt.model.fused import FusedOps

        ops = FusedOps()
        ops.swiglu(torch.zeros(1, 32, device=device))
    except Exception as error:  # Triton's own errors, its C compiler's and the driver's
        raise DeviceError(
            f"The fused kernels need Triton, a C compiler and Python's headers, and could not run: {error!r}. "
            "To run without them, use acceleration='none' (--acceleration none)."
        ) from error
    return ops


def load_networks(config: EngineConfig, device: torch.device, ops: Ops) -> Networks:
    checkpoint = Checkpoint.open(config.folder)
    file = WeightsFile(checkpoint.folder / WEIGHTS_FILE)
    precision = devices.choose_precision(config.precision, device, file.parameter_count)
    devices.check_weights_fit(file.parameter_count, precision, device)
    if checkpoint.params.dim < _SMALL_WIDTH and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    voices = {name: read_voice(checkpoint.voice_path(name), checkpoint.params) for name in checkpoint.voices}
    networks = Networks(Weights(file, device, precision, ops), checkpoint.params, voices, config.flow_steps)
    file.check_all_read()
    return networks


def warm_engine(
    networks: Networks, ops: Ops, acceleration: Acceleration, max_streams: int | None, custom_voices: bool = False
) -> Engine:
    limits = capacity.batch_limits(networks.device)
    streams = max_streams or capacity.timed_streams(networks, ops, limits)
    if streams < 1:
        logger.warning(
            "This device makes speech at %.2f times real time, so live playback will have gaps. Files are unaffected.",
            streams,
        )
    limits = replace(limits, live_streams=max(1, int(streams)))
    limits = capacity.fit_memory(networks, limits, may_shrink=max_streams is None, custom_voices=custom_voices)
    engine = Engine(networks, ops, limits)
    on_cpu, small = networks.device.type == "cpu", networks.params.dim < _SMALL_WIDTH
    if acceleration == "graphs":
        engine.runner.capture()
    elif small or acceleration == "kernels":
        engine.runner.warm()
    if acceleration != "none":
        self_check(engine, graphed=acceleration == "graphs")
    # A prefix takes a large model seconds on a CPU, so there it waits for the first turn in its voice.
    if small or not on_cpu:
        _compute_prefixes(engine)
    return engine


def _compute_prefixes(engine: Engine) -> None:
    vocabulary = engine.runner.networks.params.vocab_size
    for voice, prefix in engine.prefixes.items():
        engine.submit(0, [Open(0, voice, 2), trial_segment(0, prefix, 1, 2, vocabulary)], 0.0)
        while not engine.idle:
            engine.step(0.0)
        engine.disconnect(0, 0.0)
    engine.reset_stats()


def describe(engine: Engine) -> EngineInfo:
    networks, limits = engine.runner.networks, engine.limits
    return EngineInfo(
        device=str(networks.device),
        device_name=devices.device_name(networks.device),
        precision=networks.precision,
        flow_steps=networks.flow.steps,
        max_streams=limits.live_streams,
        max_file_streams=limits.file_streams,
        self_checked=engine.self_checked,
    )
