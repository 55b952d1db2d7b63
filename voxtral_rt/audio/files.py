"""Files that appear under their final name only when they are complete."""

import contextlib
import errno
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from voxtral_rt.audio.encoders import ContainerWriter, open_encoder
from voxtral_rt.audio.formats import AudioFormat, audio_format
from voxtral_rt.audio.samples import Samples
from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.messages import SAMPLE_RATE

# suffix: (container, default format)
_SUFFIXES = {
    ".wav": ("wav", "wav"),
    ".flac": ("flac", "flac"),
    ".mp3": ("mp3", "mp3"),
    ".aac": ("aac", "aac"),
    ".m4a": ("m4a", "aac"),
    ".ogg": ("ogg", "ogg"),
    ".opus": ("ogg", "ogg"),
    ".pcm": (None, "pcm_24000"),
    ".raw": (None, "pcm_24000"),
    ".ulaw": (None, "mulaw_8000"),
    ".alaw": (None, "alaw_8000"),
}
_ANY_SAMPLE_FORMAT = (".wav", ".pcm", ".raw")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `atomic_write` could not write, before any work is spent on its content."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InvalidOptionError(f"Cannot write {path}: it is {'a folder' if target.is_dir() else 'not a plain file'}.")
    if not target.parent.is_dir():
        raise InvalidOptionError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InvalidOptionError(f"Cannot write {path}: permission denied.")


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str], *, replace: bool = True) -> Iterator[IO[bytes]]:
    """A file that becomes `path` when the block ends. After an exception, `path` is as it was.

    Without `replace`, a file that is there by then raises `FileExistsError`.
    """
    check_writable(path)
    target = Path(path).resolve()  # write through a link rather than replace it
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode & 0o777)  # a private file stays private
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not replace:
            with contextlib.suppress(OSError):  # the name is taken, or this file system has no links
                return os.link(partial, target)  # of two writers, only one succeeds
            if target.exists():
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class AudioFile:
    """`with AudioFile("out.mp3") as file: file.write(samples)`. The suffix chooses the kind of file.

    `format` chooses the samples in a WAV or a bare file, such as `mulaw_8000` for a telephone prompt.
    """

    def __init__(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        self._container, self._format = _kind_of(Path(path), format)
        check_writable(path)
        self._path = path
        self._samples = 0

    @property
    def seconds(self) -> float:
        return self._samples / SAMPLE_RATE

    def write(self, samples: Samples) -> None:
        self._write(samples)
        self._samples += len(samples)

    def __enter__(self) -> Self:
        self._writing = self._open()
        self._write = self._writing.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._writing.__exit__(kind, error, traceback)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Callable[[Samples], None]]:
        with atomic_write(self._path) as file:
            if self._container:
                # rf64 takes over if a WAV outgrows its 32-bit sizes, as a long book can.
                options = {"rf64": "auto"} if self._container == "wav" else {}
                # By name, because an exception in a Python file, such as Ctrl-C, cannot pass cleanly through FFmpeg.
                with contextlib.closing(ContainerWriter(file.name, self._container, self._format, **options)) as writer:
                    yield writer.write
            else:
                encoder = open_encoder(self._format.name)
                yield lambda samples: file.writelines(piece.data for piece in encoder.encode(samples))
                file.writelines(piece.data for piece in encoder.finish())


def _kind_of(path: Path, format: str | None) -> tuple[str | None, AudioFormat]:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InvalidOptionError(f"Cannot tell what to write to {path}: end its name with {', '.join(_SUFFIXES)}.")
    container, default = _SUFFIXES[suffix]
    kind = audio_format(format or default)
    if kind.name != default and (suffix not in _ANY_SAMPLE_FORMAT or kind.container or kind.codec == "opus"):
        raise InvalidOptionError(f"A {suffix} file cannot hold format {kind.name}. Change the name or the format.")
    return container, kind
