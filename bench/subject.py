"""The model under measurement, and its engine as a process: `python -m bench.subject SOCKET`.

A model is `released` (random weights of that size, made on the device), `small` (the same at the fixture's size)
or `mini`.
"""

import argparse

import torch

from bench.random_model import FIXTURE, RELEASED_PARAMS, random_networks
from voxtral_rt.engine import __main__ as engine_process
from voxtral_rt.engine import devices, startup
from voxtral_rt.engine.core import Engine
from voxtral_rt.messages import EngineConfig
from voxtral_rt.model.checkpoint import MINI_FOLDER, PARAMS_FILE
from voxtral_rt.model.networks import Networks
from voxtral_rt.model.ops import Ops
from voxtral_rt.model.params import read_params

PARAMS = {"released": RELEASED_PARAMS, "small": FIXTURE / PARAMS_FILE, "mini": MINI_FOLDER / PARAMS_FILE}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", choices=PARAMS, help="by default, released on a GPU and mini on a CPU")
    parser.add_argument("--precision", default="auto")


def configure(arguments: argparse.Namespace) -> EngineConfig:
    """`folder` holds the model's name here."""
    on_gpu = arguments.device != "cpu" and torch.cuda.is_available()
    return EngineConfig(
        folder=arguments.model or ("released" if on_gpu else "mini"),
        device=arguments.device,
        precision=arguments.precision,
        acceleration="graphs" if on_gpu else "none",
    )


def load(config: EngineConfig) -> tuple[Networks, Ops]:
    device = devices.choose_device(config.device)
    ops = startup.choose_ops(config.acceleration, device)
    if config.folder == "mini":
        return startup.load_networks(config, device, ops), ops
    precision = devices.choose_precision(config.precision, device, 4 * 10**9 if config.folder == "released" else 0)
    return random_networks(read_params(PARAMS[config.folder]), device, precision, ops), ops


def start(config: EngineConfig) -> Engine:
    return startup.warm_engine(*load(config), config.acceleration, config.max_streams)


if __name__ == "__main__":
    engine_process.main(start)
