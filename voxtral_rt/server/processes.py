"""`voxtral-rt serve`: the first front end owns the engine, and starts the others once that is warm."""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import resource
import signal
import socket
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Any

import uvloop
from starlette.types import ASGIApp

from voxtral_rt.errors import EngineError, InvalidOptionError
from voxtral_rt.runtime import VoxtralRuntime
from voxtral_rt.server.access import is_loopback
from voxtral_rt.server.app import VoxtralApp
from voxtral_rt.server.listener import KERNEL_BALANCES, bind, listen, url_of
from voxtral_rt.server.logs import configure_logs
from voxtral_rt.server.metrics import Metrics, new_table
from voxtral_rt.server.service import Service, log
from voxtral_rt.server.settings import ServerSettings

_RESTART_SECONDS = 1.0
_EXIT_SECONDS = 4.0  # beyond the drain
_COLLECTIONS_PER_FULL = 100
_spawn = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class _WorkerPlan:
    address: str
    settings: ServerSettings
    metrics_table: Any
    listening: socket.socket
    log_level: str


def run_server(
    runtime: VoxtralRuntime,
    settings: ServerSettings,
    host: str,
    port: int,
    workers: int = 1,
    log_level: str = "info",
    *,
    make_app: Callable[[Service], ASGIApp] = VoxtralApp,
    on_ready: Callable[[str], None] = lambda url: None,
) -> None:
    """Serve until SIGTERM or SIGINT, and then drain. A second SIGINT cuts the drain short.

    `make_app` gives the first worker's app.
    """
    if not (is_loopback(host) or settings.api_key or settings.allow_unauthenticated):
        raise InvalidOptionError(
            f"Other machines could reach {host!r}, so the server needs a key: set VOXTRAL_RT_API_KEY or --api-key. "
            "If something else guards it, pass --allow-unauthenticated."
        )
    listening = bind(host, port, settings)  # fails if the port is taken, which a shared socket would not
    if workers > 1 and KERNEL_BALANCES:
        with listening:
            port = listening.getsockname()[1]
        listening = bind(host, port, settings, shared=True)
    configure_logs(log_level)
    with contextlib.suppress(ValueError, OSError):  # the usual 1,024 files are fewer than our connections
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    service = Service(runtime, settings, Metrics(new_table(workers)))
    uvloop.run(_lead(service, make_app(service), listening, workers, log_level, on_ready))


async def _lead(
    service: Service,
    app: ASGIApp,
    listening: socket.socket,
    workers: int,
    log_level: str,
    on_ready: Callable[[str], None],
) -> None:
    stop, hurry, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, lambda: (hurry if stop.is_set() else stop).set())
    runtime, url = service.runtime, url_of(listening)
    others: list[_Worker] = []

    async def serve() -> None:
        await runtime.start()
        plan = _WorkerPlan(runtime.address, service.settings, service.metrics.table, listening, log_level)
        others.extend(_Worker(plan, number) for number in range(1, workers))
        await asyncio.gather(*(worker.start() for worker in others))
        service.starting = False
        _calm_collector()
        info = runtime.info
        log("ready", url=url, model=runtime.model, device=info.device, max_streams=info.max_streams, workers=workers)
        on_ready(url)
        await asyncio.gather(stop.wait(), *(worker.keep_alive() for worker in others))

    async def drain() -> None:
        await asyncio.gather(service.drain(), *(worker.stop() for worker in others))

    service.starting = True
    log("starting", url=url, model=runtime.model)
    try:
        async with listen(app, listening, service.settings):
            await _until(stop, serve())
            log("draining")
            await _until(hurry, drain())
    finally:
        for worker in others:
            worker.kill()
        await runtime.aclose()
    log("stopped")


class _Worker:
    """Another front end, as the first one sees it."""

    def __init__(self, plan: _WorkerPlan, number: int) -> None:
        self._plan, self._number = plan, number
        self._process: BaseProcess | None = None

    async def start(self) -> None:
        """Returns when it listens."""
        ours, theirs = _spawn.Pipe(duplex=False)
        with ours:
            with theirs:
                self._process = _spawn.Process(target=_work, args=(self._plan, self._number, theirs))
                self._process.start()
            await _readable(ours.fileno())
            try:
                ours.recv_bytes()
            except EOFError:
                raise EngineError(f"Worker {self._number} exited while starting.") from None
        log("worker_started", worker=self._number, worker_pid=self._process.pid)

    async def keep_alive(self) -> None:
        while self._process:
            await _readable(self._process.sentinel)
            self._process.join()
            log("worker_died", logging.ERROR, worker=self._number, exit_code=self._process.exitcode)
            Metrics(self._plan.metrics_table, self._number).forget_connections()
            await asyncio.sleep(_RESTART_SECONDS)
            with contextlib.suppress(EngineError):
                await self.start()

    async def stop(self) -> None:
        if self._process:
            self._process.terminate()
            with contextlib.suppress(TimeoutError):
                seconds = self._plan.settings.drain_seconds + _EXIT_SECONDS
                await asyncio.wait_for(_readable(self._process.sentinel), seconds)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _work(plan: _WorkerPlan, number: int, ready: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to us all; the first front end decides
    configure_logs(plan.log_level)
    uvloop.run(_follow(plan, number, ready))


async def _follow(plan: _WorkerPlan, number: int, ready: Any) -> None:
    stop, loop, parent = asyncio.Event(), asyncio.get_running_loop(), multiprocessing.parent_process()
    assert parent
    loop.add_signal_handler(signal.SIGTERM, stop.set)

    async def serve() -> None:
        async with VoxtralRuntime.attach(plan.address) as runtime:
            service, listening = Service(runtime, plan.settings, Metrics(plan.metrics_table, number)), plan.listening
            app = VoxtralApp(service)
            if KERNEL_BALANCES:
                with listening:
                    host, port = listening.getsockname()[:2]
                listening = bind(host, port, plan.settings, shared=True)
            async with listen(app, listening, plan.settings):
                _calm_collector()
                ready.send_bytes(b"")
                await stop.wait()
                await service.drain()

    orphaned = asyncio.Event()
    watching = asyncio.create_task(_readable(parent.sentinel))
    watching.add_done_callback(lambda _: orphaned.set())
    await _until(orphaned, serve())


def _calm_collector() -> None:
    """A full collection over 500 connections stops the loop for 50 ms or more, which a turn's start cannot absorb."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_PER_FULL)


async def _until(event: asyncio.Event, work: Coroutine[Any, Any, None]) -> None:
    """Run `work`, and cancel it if `event` comes first."""
    task, waiting = asyncio.create_task(work), asyncio.create_task(event.wait())
    await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def _readable(descriptor: int) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)
