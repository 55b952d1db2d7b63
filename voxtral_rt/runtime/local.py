"""The runtime whose engine is on this machine."""

import asyncio
import contextlib
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

import anyio.to_thread
import msgspec

from voxtral_rt.errors import EngineError, InvalidOptionError, UsageError, VoxtralError
from voxtral_rt.messages import Acceleration, EngineConfig, EngineInfo, EngineStats, Precision
from voxtral_rt.model.checkpoint import RELEASED_MODEL, Checkpoint
from voxtral_rt.model.params import Abilities
from voxtral_rt.model.voice import Voice
from voxtral_rt.options import TurnOptions, require, whole_number
from voxtral_rt.runtime.base import NOT_STARTED, Runtime, text_rules
from voxtral_rt.runtime.library import NO_FOLDER, OnProgress, VoiceLibrary
from voxtral_rt.runtime.rendering import Listener, Rendering
from voxtral_rt.runtime.supervisor import ENGINE_COMMAND, EngineSupervisor
from voxtral_rt.text import TextRules
from voxtral_rt.voices.info import VoiceInfo, describe_new

if TYPE_CHECKING:
    from voxtral_rt.runtime.backend import LocalBackend

_SMALL_MODEL_WIDTH = 1_024
_IMPORTS_MEASURED_AT_START = 32
_logger = logging.getLogger("voxtral_rt")


class _Address(msgspec.Struct, frozen=True):
    socket: str
    model: str
    folder: str
    profiles: dict[str, tuple[float, float]]  # so that every front end gives a voice the same level
    voice_dir: str | None
    device: str


class VoxtralRuntime(Runtime):
    """Starts the engine in a child process, and starts it again if it dies. Use it with `async with`.

    `model` is a folder, a Hugging Face id or `mini`. `max_streams` defaults to what the device is timed to hold.
    `voice_dir` is the folder of stored voices. The methods that manage them also work before the start.
    """

    engine_command: tuple[str, ...] = ENGINE_COMMAND

    def __init__(
        self,
        model: str | os.PathLike[str] = RELEASED_MODEL,
        device: str = "auto",
        precision: Precision = "auto",
        *,
        acceleration: Acceleration = "graphs",
        flow_steps: int | None = None,
        max_streams: int | None = None,
        voice_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        named = isinstance(model, str | os.PathLike) and model != ""
        require("model", model, named, "a folder, a Hugging Face id or 'mini'")
        require("device", device, isinstance(device, str), "a string such as 'auto', 'cpu' or 'cuda:0'")
        for name, value, kind in (("precision", precision, Precision), ("acceleration", acceleration, Acceleration)):
            require(name, value, value in get_args(kind), f"one of {', '.join(get_args(kind))}")
        placed = voice_dir is None or (isinstance(voice_dir, str | os.PathLike) and voice_dir != "")
        require("voice_dir", voice_dir, placed, "a folder's path")
        self.voice_dir = None if voice_dir is None else Path(voice_dir).expanduser().absolute()
        self._source, self.model = model, os.fspath(model)
        self._config = EngineConfig(
            folder="",
            device=device,
            precision=precision,
            acceleration=acceleration,
            flow_steps=None if flow_steps is None else whole_number("flow_steps", flow_steps, 1, 64),
            max_streams=None if max_streams is None else whole_number("max_streams", max_streams, 1, 65_536),
        )
        self._checkpoint: Checkpoint | None = None
        self._library: VoiceLibrary | None = None
        self._attached: _Address | None = None
        self._supervisor: EngineSupervisor | None = None
        self._backend: LocalBackend | None = None
        self._running = False

    @staticmethod
    def connect(url: str, **options: Any) -> Runtime:
        """A runtime whose engine is behind `voxtral-rt serve`. It takes `api_key`, and needs no model and no torch."""
        from voxtral_rt.remote import RemoteRuntime

        return RemoteRuntime(url, **options)

    @classmethod
    def attach(cls, address: str) -> Self:
        """One more front end, in another process, for the running runtime that has this `address`."""
        attached = msgspec.json.decode(address, type=_Address)
        runtime = cls(attached.folder, attached.device, voice_dir=attached.voice_dir)
        runtime.model, runtime._attached = attached.model, attached
        return runtime

    def load(self) -> Checkpoint:
        """Find the model, downloading it if need be, so that `check` works before `start`. It blocks."""
        if not self._checkpoint:
            checkpoint = Checkpoint.open(self._source)
            self._library = VoiceLibrary(checkpoint, self.voice_dir, self.model_name, self._config.device)
            self._checkpoint, self.default_voice = checkpoint, checkpoint.default_voice
            self.languages = checkpoint.params.abilities.languages
        return self._checkpoint

    async def start(self) -> None:
        if self._running:
            raise UsageError("The runtime has already been started.")
        self._running = True
        try:
            checkpoint = await anyio.to_thread.run_sync(self.load, abandon_on_cancel=True)
            imported = await anyio.to_thread.run_sync(self._survey_voices, abandon_on_cancel=True)
            await self._start_engine(checkpoint)
            # Measuring now keeps it out of the first turn. A large model on a CPU would take minutes over all its
            # voices, and is too slow for live turns anyway: there each voice is measured when it is first used.
            quick = self.info.device != "cpu" or checkpoint.params.dim <= _SMALL_MODEL_WIDTH
            await self._started.measure([*checkpoint.voices, *imported] if quick else ())
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        self._running = False
        supervisor, self._supervisor = self._supervisor, None
        with anyio.CancelScope(shield=True):
            try:
                if self._library:
                    await self._library.aclose()
                if self._backend:
                    await self._backend.aclose()
            finally:
                if supervisor:
                    await supervisor.aclose()

    def render(self, options: TurnOptions, listener: Listener) -> Rendering:
        return self._started.render(options, listener)

    def text_rules(self, options: TurnOptions) -> TextRules:
        return text_rules(self.abilities, options)

    def check_voice(self, options: TurnOptions) -> None:
        self.library.check(options)

    def voice_key(self, options: TurnOptions) -> str | None:
        with contextlib.suppress(VoxtralError):
            return self.library.check(options)
        return None

    async def list_voices(self) -> list[VoiceInfo]:
        """A stored voice that cannot speak on this checkpoint is listed too, with its `problem`."""
        return await asyncio.to_thread(lambda: self.library.list())

    async def add_voice(
        self,
        name: str,
        clip: str | os.PathLike[str] | bytes,
        *,
        consent: str | None = None,
        replace: bool = False,
        on_progress: OnProgress = None,
        **labels: Any,
    ) -> VoiceInfo:
        info = describe_new(name, consent, replace, labels)
        require("clip", clip, isinstance(clip, str | os.PathLike | bytes), "a recording's path, or its bytes")
        return await (await self._stocked_library()).add(info, clip, replace, on_progress)

    async def remove_voice(self, name: str) -> None:
        (await self._stocked_library()).remove(name)

    async def remake_voice(self, name: str, *, on_progress: OnProgress = None) -> VoiceInfo:
        """Make a stored voice again from the clip in its file, for this checkpoint."""
        return await (await self._stocked_library()).remake(name, on_progress)

    async def import_voice(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        consent: str | None = None,
        replace: bool = False,
        **labels: Any,
    ) -> VoiceInfo:
        """Store a `.pt` embedding, which must have been made for this checkpoint. None of the file's code is run."""
        info = describe_new(name, consent, replace, labels)
        return await (await self._stocked_library()).import_embedding(info, path, replace)

    async def export_voice(self, name: str, path: str | os.PathLike[str]) -> None:
        """Write a voice as a `.pt` embedding."""
        await anyio.to_thread.run_sync(self.load, abandon_on_cancel=True)
        await self.library.export_embedding(name, path)

    @property
    def voices(self) -> tuple[str, ...]:
        return self._library.names() if self._library else ()

    @property
    def library(self) -> VoiceLibrary:
        self.load()
        assert self._library
        return self._library

    @property
    def model_name(self) -> str:
        """For clients and voice files, which are not told where a folder lies."""
        path = os.path.expanduser(self.model)
        return os.path.basename(os.path.abspath(path)) if os.path.isdir(path) else self.model

    @property
    def abilities(self) -> Abilities:
        return self.load().params.abilities

    @property
    def info(self) -> EngineInfo:
        """The device, the precision and the capacity that the engine chose."""
        assert self._started.link.info
        return self._started.link.info

    @property
    def ready(self) -> bool:
        """False before the start, and while the engine is being started again."""
        return bool(self._backend and self._backend.link.ready)

    @property
    def restarts(self) -> int:
        return max(self._started.link.connections - 1, 0)

    @property
    def engine_pid(self) -> int | None:
        """None for an attached runtime."""
        return self._supervisor.pid if self._supervisor else None

    @property
    def address(self) -> str:
        """For `attach`. It is valid while this runtime runs, across restarts of the engine."""
        profiles = self._started.measured_profiles()
        voice_dir = str(self.voice_dir) if self.voice_dir else None
        address = _Address(self._socket, self.model, str(self.load().folder), profiles, voice_dir, self._config.device)
        return msgspec.json.encode(address).decode()

    async def wait_ready(self) -> None:
        await self._started.link.wait_ready()

    async def stats(self) -> EngineStats:
        """The engine's counts, over all its front ends. Raises `EngineError` while it is down."""
        return await self._started.link.stats()

    @property
    def _started(self) -> "LocalBackend":
        if not self._backend:
            raise UsageError(NOT_STARTED)
        return self._backend

    async def _stocked_library(self) -> VoiceLibrary:
        if not self.voice_dir:  # before a download
            raise InvalidOptionError(NO_FOLDER)
        await anyio.to_thread.run_sync(self.load, abandon_on_cancel=True)
        return self.library

    def _survey_voices(self) -> list[str | Voice]:
        """Warn of stored voices that cannot speak, and return imported ones, whose level is not yet known."""
        voices, imported = self.library.list(), []
        if not self._attached and (unusable := [info for info in voices if info.problem]):
            _logger.warning("Stored voices that cannot be used: %d. %s", len(unusable), unusable[0].problem)
        for info in [info for info in voices if info.origin == "import"][:_IMPORTS_MEASURED_AT_START]:
            with contextlib.suppress(VoxtralError):
                imported.append(self.library.named(info.name))
        return imported

    def _load_backend(self) -> "LocalBackend":
        from voxtral_rt.runtime.backend import LocalBackend  # av and the tokenizer: `connect` does without them

        return LocalBackend(self, self.load(), self.library, self._attached.profiles if self._attached else {})

    async def _start_engine(self, checkpoint: Checkpoint) -> None:
        if self._attached:
            self._socket = self._attached.socket
            if not os.path.isdir(os.path.dirname(self._socket)):
                raise EngineError("The runtime at this address has been closed.")
        else:
            custom = bool(self.voice_dir) or self.library.enroller.has_encoder
            config = msgspec.structs.replace(self._config, folder=str(checkpoint.folder), custom_voices=custom)
            self._supervisor = EngineSupervisor(config, self.engine_command)
            self._socket = self._supervisor.socket
            await self._supervisor.launch()
        # The tokenizer loads in a thread while the engine loads in its process.
        backend = await anyio.to_thread.run_sync(self._load_backend, abandon_on_cancel=True)
        if self._supervisor:
            await self._supervisor.wait_warm()
        self._backend = backend
        backend.link.connect(self._socket)
        await backend.link.wait_ready()
