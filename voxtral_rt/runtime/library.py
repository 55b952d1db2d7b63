"""A local runtime's voices beyond the presets: those in its folder, and those that come with a turn."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from voxtral_rt.errors import InvalidOptionError, InvalidVoiceError, OverloadedError, UnknownVoiceError, VoiceStoreError
from voxtral_rt.model.checkpoint import Checkpoint, check_voice
from voxtral_rt.model.voice import Voice, with_end
from voxtral_rt.options import ReferenceClip, TurnOptions
from voxtral_rt.voices.embeddings import encode_embedding, read_embedding
from voxtral_rt.voices.info import VoiceInfo
from voxtral_rt.voices.store import VoiceStore, remove_voice

if TYPE_CHECKING:
    from voxtral_rt.audio.clips import Clip
    from voxtral_rt.enrolment import Enroller

OnProgress = Callable[[float], object] | None
NO_FOLDER = "Voices are stored in a folder, and none is set. Give one as voice_dir (--voice-dir)."
_NO_ENCODER = (
    "ref_audio needs the codec's encoder, which this checkpoint lacks. "
    "Make the clip into a stored voice once, with `voxtral-rt voices add NAME CLIP`, and use that name."
)
_KEPT_REFERENCES = 512  # 46 KB each
_MAX_PENDING_REFERENCES = 64


class VoiceLibrary:
    def __init__(self, checkpoint: Checkpoint, folder: Path | None, model: str, device: str) -> None:
        """It blocks. `model` is the checkpoint's name, for people."""
        self._checkpoint, self._device = checkpoint, device
        self._store = VoiceStore(folder, checkpoint, model) if folder else None
        self._references: OrderedDict[str, Voice] = OrderedDict()  # by the clip's digest
        self._encoding: dict[str, asyncio.Task[Voice]] = {}
        self._decoding = asyncio.Lock()  # one clip at a time, so that a burst of uploads leaves cores for speech

    @cached_property
    def enroller(self) -> "Enroller":
        from voxtral_rt.enrolment import Enroller  # it imports av, which `connect` does without

        return Enroller(self._checkpoint, self._device)

    @property
    def store(self) -> VoiceStore:
        if not self._store:
            raise InvalidOptionError(NO_FOLDER)
        return self._store

    def list(self) -> list[VoiceInfo]:
        presets = [VoiceInfo(name=name, origin="preset") for name in self._checkpoint.voices]
        return presets + (self._store.list() if self._store else [])

    def names(self) -> tuple[str, ...]:
        try:
            return tuple(info.name for info in self.list() if not info.problem)
        except VoiceStoreError:  # the presets still speak, and a turn in a stored voice gives the cause
            return self._checkpoint.voices

    def has(self, name: str) -> bool:
        """Even if it cannot speak."""
        return name in self._checkpoint.voices or bool(self._store and self._store.has(name))

    def info(self, name: str) -> VoiceInfo:
        if name in self._checkpoint.voices or not self._store:
            check_voice(name, self._checkpoint.voices)
            return VoiceInfo(name=name, origin="preset")
        return self._store.info(name)

    def clip(self, name: str) -> NDArray[np.float32] | None:
        """The samples that a voice was made from. A preset and an imported voice have none."""
        clip = None if self.info(name).origin == "preset" else self.store.read(name).clip
        return None if clip is None else _to_float(clip)

    def check(self, options: TurnOptions) -> str:
        """A key that changes whenever the sound of the turn's voice does. Raises if that voice cannot speak."""
        if not options.ref_audio:
            voice = self.named(options.voice or "")
            return voice if isinstance(voice, str) else voice.key
        if not self.enroller.has_encoder:
            raise InvalidOptionError(_NO_ENCODER)
        return options.ref_audio.digest

    def find(self, options: TurnOptions) -> "str | Voice | asyncio.Task[Voice]":
        """A preset's name, another voice, or the task that is making it from `ref_audio`."""
        if not (clip := options.ref_audio):
            return self.named(options.voice or "")
        if clip.digest in self._references:
            self._references.move_to_end(clip.digest)
            return self._references[clip.digest]
        if clip.digest not in self._encoding:
            if len(self._encoding) >= _MAX_PENDING_REFERENCES:
                raise OverloadedError(f"{len(self._encoding)} new clips are waiting to be encoded. Try again shortly.")
            self._encoding[clip.digest] = task = asyncio.create_task(self._encode_reference(clip))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())  # its turn may be gone
        return self._encoding[clip.digest]

    def named(self, name: str) -> str | Voice:
        if name not in self._checkpoint.voices and self._store:
            try:
                return self._store.load(name)
            except UnknownVoiceError:
                check_voice(name, tuple(known for known in self.names() if known != name))
        check_voice(name, self._checkpoint.voices)
        return name

    async def add(self, info: VoiceInfo, clip: "Clip", replacing: bool, on_progress: OnProgress) -> VoiceInfo:
        self.store.check_new(info.name, replacing=replacing)
        return await self._enrol_and_save(info, await self._prepare(clip), replacing, on_progress)

    async def remake(self, name: str, on_progress: OnProgress) -> VoiceInfo:
        name = self.store.info(name).name  # as its file spells it
        file = self.store.read(name)
        if file.clip is None:
            raise InvalidVoiceError(f"The voice {name!r} was imported, so it has no clip to be made again from.")
        self.store.check_new(name, replacing=True)

        def check_unchanged() -> None:
            now = self.store.read(name)
            if now.header != file.header or not np.array_equal(now.frames, file.frames):
                raise InvalidVoiceError(f"The voice {name!r} was replaced while it was being made again.")

        return await self._enrol_and_save(file.header.info(name), file.clip, True, on_progress, check_unchanged)

    async def import_embedding(self, info: VoiceInfo, path: str | os.PathLike[str], replacing: bool) -> VoiceInfo:
        self.store.check_new(info.name, replacing=replacing)
        rows = await read_embedding(path)
        return await asyncio.to_thread(self.store.save, replace(info, origin="import"), rows, None, replacing=replacing)

    async def export_embedding(self, name: str, path: str | os.PathLike[str]) -> None:
        from voxtral_rt.audio.files import atomic_write, check_writable

        if Path(path).suffix != ".pt":  # a slip must not overwrite the recording, or the voice's own file
            raise InvalidOptionError(f"Cannot write {path}: an embedding's name must end with .pt.")
        check_writable(path)
        if isinstance(self.named(name), str):
            content = self._checkpoint.voice_path(name).read_bytes()
        else:
            content = await encode_embedding(self.store.read(name).frames, self._checkpoint.folder)
        with atomic_write(path) as file:
            file.write(content)

    def remove(self, name: str) -> None:
        remove_voice(self.store.folder, name)

    async def aclose(self) -> None:
        tasks = list(self._encoding.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._encoding.clear()
        self._decoding = asyncio.Lock()  # the runtime may be started again, on another loop
        if enroller := vars(self).pop("enroller", None):
            await enroller.aclose()

    async def _prepare(self, clip: "Clip") -> NDArray[np.int16]:
        """In 16 bits from here on, so that a voice made again from its stored clip is the same voice."""
        from voxtral_rt.audio.clips import prepare
        from voxtral_rt.audio.samples import to_int16

        async with self._decoding:
            return to_int16(await asyncio.to_thread(prepare, clip))

    async def _enrol_and_save(
        self,
        info: VoiceInfo,
        clip: NDArray[np.int16],
        replacing: bool,
        on_progress: OnProgress,
        before_saving: Callable[[], None] = lambda: None,
    ) -> VoiceInfo:
        enrolled = await self.enroller.enrol(_to_float(clip), on_progress)
        before_saving()
        info, frames = replace(info, origin=enrolled.route), with_end(enrolled.codes).astype(np.int16)
        return await asyncio.to_thread(self.store.save, info, frames, clip, replacing=replacing)

    async def _encode_reference(self, clip: ReferenceClip) -> Voice:
        try:
            enrolled = await self.enroller.enrol(_to_float(await self._prepare(clip.data)))
        finally:
            del self._encoding[clip.digest]
        self._references[clip.digest] = voice = Voice.of(with_end(enrolled.codes), self._checkpoint.params)
        if len(self._references) > _KEPT_REFERENCES:
            self._references.popitem(last=False)
        return voice


def _to_float(clip: NDArray[np.int16]) -> NDArray[np.float32]:
    return clip.astype(np.float32) / np.float32(32768)
