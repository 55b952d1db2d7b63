"""Keeping the engine process alive."""

import asyncio
import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from voxtral_rt import children
from voxtral_rt.errors import EngineError, VoxtralError, error_from_code
from voxtral_rt.messages import EngineConfig, EngineInfo, StartFailed, pack

ENGINE_COMMAND = ("-m", "voxtral_rt.engine")
_logger = logging.getLogger("voxtral_rt")
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1.0, 30.0
_EXIT_SECONDS = 2.0
_MAX_TEMP_PATH = 70  # a socket's whole path must fit in about 100 bytes


class EngineSupervisor:
    """Starts the engine on a socket that only this user can reach, and starts it again whenever it dies."""

    def __init__(self, config: EngineConfig, command: Sequence[str] = ENGINE_COMMAND) -> None:
        self._config, self._command = config, command
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMP_PATH else "/tmp"
        self._folder = tempfile.mkdtemp(prefix="voxtral-rt-", dir=parent)
        self.socket = os.path.join(self._folder, "engine")
        self._process: asyncio.subprocess.Process | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._warm = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def wait_warm(self) -> None:
        """After `launch`. From here on the engine is started again if it dies."""
        await self._read_answer()
        self._watcher = asyncio.create_task(self._watch())

    async def aclose(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        shutil.rmtree(self._folder, ignore_errors=True)
        await self._stop()

    async def launch(self) -> None:
        """Call `aclose` afterwards, whatever happens."""
        Path(self.socket).unlink(missing_ok=True)
        self._warm = False
        self._process = process = await children.launch(*self._command, self.socket)
        assert process.stdin
        process.stdin.write(pack(self._config))

    async def _read_answer(self) -> None:
        process = self._process
        assert process
        try:
            answer = await children.read_answer(process, EngineInfo | StartFailed)
        except asyncio.IncompleteReadError:
            raise EngineError(f"The engine {children.describe_exit(await process.wait())} while starting.") from None
        if isinstance(answer, StartFailed):
            raise error_from_code(answer.failure.code, answer.failure.message)
        self._warm = True

    async def _watch(self) -> None:
        while True:
            assert self._process
            _logger.error("The engine %s. Starting it again.", children.describe_exit(await self._process.wait()))
            delay = _FIRST_RETRY_SECONDS
            while True:
                await self._stop()
                try:
                    await self.launch()
                    await self._read_answer()
                    break
                except (VoxtralError, OSError) as error:
                    _logger.error("The engine did not start, and will be tried again in %g s: %s", delay, error)
                await asyncio.sleep(delay)
                delay = min(2 * delay, _LAST_RETRY_SECONDS)

    async def _stop(self) -> None:
        """The engine exits when its input closes. One that is still loading would not notice, so it is killed."""
        if not (process := self._process):
            return
        assert process.stdin
        process.stdin.close()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_SECONDS * self._warm)
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
        await process.wait()
