"""One voice as a safetensors file, laid out as docs/voices.md says. Every version must stay readable for ever."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from voxtral_rt.errors import InvalidVoiceError, UnknownVoiceError
from voxtral_rt.model.fingerprint import read_header
from voxtral_rt.voices.info import Labels, VoiceInfo

SUFFIX = ".voice.safetensors"  # so that no name can reach other weights in the same folder
FORMAT, VERSION = "voxtral-rt-voice", 1
_MAX_BYTES = 2**25


class Header(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The file's metadata, where every value is a string."""

    format: str
    version: int
    checkpoint: str  # its fingerprint
    model: str
    origin: str
    created_at: str
    consent: str | None = None
    labels: str = "{}"

    def info(self, name: str) -> VoiceInfo:
        labels = msgspec.json.decode(self.labels, type=Labels)
        return VoiceInfo(
            name=name,
            origin=self.origin,
            created_at=self.created_at,
            consent=self.consent,
            model=self.model,
            labels=labels,
        )


class VoiceFile(NamedTuple):
    header: Header
    frames: NDArray[Any]  # codes, or rows
    clip: NDArray[np.int16] | None  # what the codes were made from

    def encode(self) -> bytes:
        tensors = {"rows": self.frames} if self.frames.dtype.kind == "f" else {"codes": self.frames}
        if self.clip is not None:
            tensors["clip"] = self.clip
        metadata = {key: str(value) for key, value in msgspec.to_builtins(self.header).items()}
        return safetensors.numpy.save(tensors, metadata)


def name_of(path: Path) -> str:
    return path.name.removesuffix(SUFFIX)


def read_voice_header(path: Path) -> Header:
    with _opened(path) as (header, _):
        return header


def read_voice_file(path: Path) -> VoiceFile:
    with _opened(path) as (header, file):
        file.seek(0)
        tensors = safetensors.numpy.load(file.read())
        frames, clip = tensors["codes" if "codes" in tensors else "rows"], tensors.get("clip")
        if clip is not None and (clip.dtype != np.int16 or clip.ndim != 1 or not len(clip)):
            raise ValueError("its clip is not 16-bit mono")
        return VoiceFile(header, frames, clip)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Header, IO[bytes]]]:
    """Messages reach a server's clients, so they give the voice's name and not its path."""
    name = name_of(path)
    try:
        with path.open("rb") as file:
            entries = read_header(file)
            metadata = msgspec.convert(entries.pop("__metadata__", {}), dict[str, str])
            if metadata.get("format") != FORMAT:
                raise ValueError("it is another kind of safetensors file")
            if (version := int(metadata["version"])) > VERSION:
                raise InvalidVoiceError(
                    f"The voice {name!r} has format version {version}. Upgrade voxtral-rt to use it."
                )
            size = file.tell() + max(entry["data_offsets"][1] for entry in entries.values())
            if not size == os.fstat(file.fileno()).st_size <= _MAX_BYTES:
                raise ValueError("its size is wrong")
            header = msgspec.convert(metadata, Header, strict=False)
            header.info(name)
            yield header, file
    except InvalidVoiceError:
        raise
    except FileNotFoundError:
        raise UnknownVoiceError(f"There is no stored voice {name!r}.") from None
    except OSError as error:
        raise InvalidVoiceError(f"The file of the voice {name!r} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError, SafetensorError) as error:
        raise InvalidVoiceError(f"The file of the voice {name!r} is damaged or is not a voice: {error}.") from None
