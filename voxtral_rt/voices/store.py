"""A folder of voices. It is the only state: any number of processes share it, and each sees a change at once."""

import contextlib
import functools
import os
import stat
import time
import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from voxtral_rt.errors import InvalidVoiceError, UnknownVoiceError, VoiceExistsError, VoiceStoreError, VoxtralError
from voxtral_rt.model.checkpoint import WEIGHTS_FILE, Checkpoint
from voxtral_rt.model.fingerprint import fingerprint
from voxtral_rt.model.voice import Voice
from voxtral_rt.voices.file import (
    FORMAT,
    SUFFIX,
    VERSION,
    Header,
    VoiceFile,
    name_of,
    read_voice_file,
    read_voice_header,
)
from voxtral_rt.voices.info import VoiceInfo, is_name

_LOADED_VOICES = 64  # at the released size, each takes up to 46 KB as codes and 4.6 MB as rows
_LISTING_SECONDS = 5.0  # how soon a listing shows a file that was rewritten in place, which its folder does not tell
_CLOCK_TICK_SECONDS = 2.0  # the coarsest timestamps: within one, a folder can change and keep its time

Stamp = tuple[int, ...]


class VoiceStore:
    """Its methods block, and any thread may call them."""

    def __init__(self, folder: Path, checkpoint: Checkpoint, model: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise VoiceStoreError(f"voice_dir must be a folder, and {folder} is a file.")
        self.folder, self._checkpoint, self._model = folder, checkpoint, model
        self._fingerprint = fingerprint(checkpoint.folder / WEIGHTS_FILE)
        self._presets = {name.casefold() for name in checkpoint.voices}
        self._load = functools.lru_cache(_LOADED_VOICES)(self._load_afresh)
        self._listed: dict[str, tuple[Stamp, VoiceInfo]] = {}
        self._listing_holds: tuple[Stamp | None, float] = (None, 0.0)  # for this state of the folder, until then

    def list(self) -> list[VoiceInfo]:
        """Every voice file, by name. One that cannot be used has a `problem`."""
        with _reporting("read"), contextlib.suppress(FileNotFoundError):
            status, now = self.folder.stat(), time.time()
            stamp, until = self._listing_holds
            if stamp != _stamp(status) or now > until:
                self._listed = dict(self._scan())
                settled = now - status.st_mtime > _CLOCK_TICK_SECONDS
                self._listing_holds = (_stamp(status), now + _LISTING_SECONDS if settled else 0.0)
            return [info for _, info in self._listed.values()]
        return []

    def load(self, name: str) -> Voice:
        """The voice as its file is now. Raises `UnknownVoiceError` or `InvalidVoiceError`."""
        return self._load(*_find(self.folder, name))

    def has(self, name: str) -> bool:
        with contextlib.suppress(UnknownVoiceError):
            return bool(_find(self.folder, name))
        return False

    def info(self, name: str) -> VoiceInfo:
        return self._describe(_find(self.folder, name)[0])

    def read(self, name: str) -> VoiceFile:
        """Whichever checkpoint it was made for."""
        return read_voice_file(_find(self.folder, name)[0])

    def check_new(self, name: str, *, replacing: bool) -> None:
        """Refuse what `save` would refuse, before minutes are spent on the voice."""
        if name.casefold() in self._presets:
            raise VoiceExistsError(f"{name!r} is a preset of this model, and cannot be replaced. Choose another name.")
        with _reporting("written"):
            if not replacing and os.path.lexists(self.folder / f"{name}{SUFFIX}"):
                raise _exists(name)
            nearest = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists())
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise VoiceStoreError("The voice folder cannot be written: permission denied.")

    def save(
        self, info: VoiceInfo, frames: NDArray[Any], clip: NDArray[np.int16] | None, *, replacing: bool
    ) -> VoiceInfo:
        """`info` comes from `describe_new`, or from a file."""
        from voxtral_rt.audio.files import atomic_write  # it imports av, which reading does without

        self.check_new(info.name, replacing=replacing)
        Voice.of(frames, self._checkpoint.params)
        header = Header(
            format=FORMAT,
            version=VERSION,
            checkpoint=self._fingerprint,
            model=self._model,
            origin=info.origin,
            created_at=info.created_at or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            consent=info.consent,
            labels=msgspec.json.encode(info.labels).decode(),
        )
        with _reporting("written"):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                with atomic_write(self.folder / f"{info.name}{SUFFIX}", replace=replacing) as file:
                    file.write(VoiceFile(header, frames, clip).encode())
            except FileExistsError:
                raise _exists(info.name) from None
        return header.info(info.name)

    def _scan(self) -> Iterator[tuple[str, tuple[Stamp, VoiceInfo]]]:
        for entry in sorted(os.scandir(self.folder), key=lambda entry: entry.name):
            if entry.name.endswith(SUFFIX) and not entry.name.startswith(".") and entry.is_file():
                with contextlib.suppress(FileNotFoundError, UnknownVoiceError):  # removed meanwhile
                    stamp, known = _stamp(entry.stat()), self._listed.get(entry.name)
                    yield entry.name, known if known and known[0] == stamp else (stamp, self._describe(Path(entry)))

    def _describe(self, path: Path) -> VoiceInfo:
        info = VoiceInfo(name=name_of(path).encode(errors="replace").decode())
        try:
            header = read_voice_header(path)
            info = header.info(info.name)
            self._check_usable(name_of(path), header)
        except InvalidVoiceError as error:
            return replace(info, problem=str(error))
        return info

    def _check_usable(self, name: str, header: Header) -> None:
        if not is_name(name) or name.casefold() in self._presets:
            fault = "has the name of a preset" if is_name(name) else "has a name that a voice cannot have"
            raise InvalidVoiceError(f"The stored voice {name!r} {fault}. Rename its file.")
        if header.checkpoint != self._fingerprint:
            remake = "Make it again from its stored clip with `voxtral-rt voices remake`."
            raise InvalidVoiceError(
                f"The voice {name!r} was made for another checkpoint: {header.model!r} ({header.checkpoint[:8]}), not "
                f"{self._model!r} ({self._fingerprint[:8]}). "
                + ("It was imported, so it has no clip to be made again from." if header.origin == "import" else remake)
            )

    def _load_afresh(self, path: Path, _: Stamp) -> Voice:
        file, name = read_voice_file(path), name_of(path)
        self._check_usable(name, file.header)
        try:
            return Voice.of(file.frames, self._checkpoint.params)
        except InvalidVoiceError as error:
            raise InvalidVoiceError(f"The file of the voice {name!r} is damaged. {error}") from None


def remove_voice(folder: Path, name: str) -> None:
    """It needs no checkpoint, and also removes a voice that cannot be used."""
    try:
        path, _ = _find(folder, name)
    except UnknownVoiceError as error:
        raise UnknownVoiceError(f"{error} Presets cannot be removed.") from None
    with _reporting("written"):
        path.unlink(missing_ok=True)


def _find(folder: Path, name: str) -> tuple[Path, Stamp]:
    """The one place where a name from outside becomes a path."""
    spellings = dict.fromkeys([name, unicodedata.normalize("NFC", name)]) if is_name(name) else ()
    for path in (folder / f"{spelling}{SUFFIX}" for spelling in spellings):
        with _reporting("read"), contextlib.suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                return path, _stamp(status)
    raise UnknownVoiceError(f"There is no stored voice {name!r:.80}.")


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _exists(name: str) -> VoxtralError:
    return VoiceExistsError(f"The voice {name!r} already exists. Remove it, or set replace (--replace).")


@contextlib.contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VoiceStoreError(f"The voice folder cannot be {action}: {error.strerror}.") from error
