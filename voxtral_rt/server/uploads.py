"""Requests that may carry a recording, in base64."""

import asyncio
import contextlib
import re
import weakref
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from starlette.requests import Request

from voxtral_rt.errors import InvalidOptionError, OverloadedError
from voxtral_rt.options import MAX_UPLOAD_BYTES, ReferenceClip, clip_too_large
from voxtral_rt.server.replies import BodyTooLargeError, parse_object, read_body
from voxtral_rt.server.settings import MAX_MESSAGE_BYTES

MAX_BODY_BYTES = MAX_UPLOAD_BYTES * 4 // 3 + MAX_MESSAGE_BYTES
_HELD_BYTES = 256 * 2**20  # in all the large bodies of one worker
_DATA_URI = re.compile(r"data:[^,]{0,200};base64,")
# By digest. A socket keeps the settings of many turns, and its client may send the same clip with each of them.
_clips: weakref.WeakValueDictionary[str, ReferenceClip] = weakref.WeakValueDictionary()


class Uploads:
    def __init__(self, send_seconds: float) -> None:
        self._seconds, self._held = send_seconds, 0

    @contextlib.asynccontextmanager
    async def read(self, request: Request, clip_field: str, *, required: bool) -> AsyncIterator[dict[str, Any]]:
        """The body as a JSON object. Only `clip_field` may take it past the usual limit."""
        held, too_large = 0, clip_too_large(MAX_UPLOAD_BYTES) if required else _body_too_large(clip_field)

        def hold(size: int) -> None:
            nonlocal held
            self._held += (excess := max(size - MAX_MESSAGE_BYTES, 0)) - held
            held = excess
            if held and self._held > _HELD_BYTES:
                raise OverloadedError("The server is busy with other large uploads. Retry shortly.")

        try:
            yield _parse(await read_body(request, self._seconds, MAX_BODY_BYTES, hold, too_large), clip_field)
        finally:
            self._held -= held


def _parse(content: bytes, clip_field: str) -> dict[str, Any]:
    if len(content) <= MAX_MESSAGE_BYTES:
        return parse_object(content)
    # Measured before it is parsed, since megabytes of small values would hold up every stream.
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        holder = msgspec.defstruct("Holder", [("clip", str, msgspec.field(name=clip_field))])
        clip = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=holder).clip  # type: ignore[attr-defined]
        if len(content) - len(clip) * 1.1 <= MAX_MESSAGE_BYTES:  # some writers escape each slash and line break
            return parse_object(content)
    raise _body_too_large(clip_field)


def _body_too_large(clip_field: str) -> BodyTooLargeError:
    return BodyTooLargeError(
        f"A request's body is JSON of up to {MAX_MESSAGE_BYTES:,} bytes, "
        f"besides a clip of up to {MAX_UPLOAD_BYTES >> 20} MiB in {clip_field}."
    )


def clip_from_base64(name: str, value: object) -> ReferenceClip:
    """A string from a client is never a path or an address."""
    data = None
    if isinstance(value, str):
        start = match.end() if (match := _DATA_URI.match(value)) else 0
        with contextlib.suppress(ValueError):
            data = msgspec.convert(value[start:].replace("\n", "").replace("\r", ""), bytes)
    if not data:
        raise InvalidOptionError(
            f"{name} must be an audio file in base64, or a data URI. Paths and URLs are not opened."
        )
    clip = ReferenceClip(data)
    return _clips.setdefault(clip.digest, clip)


async def take_clip(body: dict[str, Any], name: str) -> ReferenceClip:
    """As `clip_from_base64`, off the event loop."""
    return await asyncio.to_thread(clip_from_base64, name, body.pop(name, None))
