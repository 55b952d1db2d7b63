"""A connected runtime's voices: the server's store over HTTP, and `ref_audio` for the socket."""

import asyncio
import contextlib
import http.client
import os
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import anyio.to_thread
import msgspec

from voxtral_rt import protocol
from voxtral_rt.errors import EngineError, InvalidOptionError, UnknownVoiceError
from voxtral_rt.options import MAX_UPLOAD_BYTES, ReferenceClip, require
from voxtral_rt.remote.channel import error_in
from voxtral_rt.voices.info import Labels, VoiceInfo, describe_new, is_name

_SOCKET_CLIP_BYTES = 760_000  # in base64, within one message
_KEPT_REFERENCES = 16
_ENROLMENT_SECONDS = 4 * 3_600  # on a CPU and without an encoder, behind others


class References:
    """The messages that give a socket its `ref_audio`."""

    def __init__(self) -> None:
        self._messages: dict[str, asyncio.Task[str]] = {}  # by the clip's digest, the stalest first

    def message(self, clip: ReferenceClip) -> asyncio.Task[str]:
        def make() -> str:
            return protocol.to_text(protocol.SessionUpdate({"ref_audio": _within(clip.data, _SOCKET_CLIP_BYTES)}))

        if not (task := self._messages.pop(clip.digest, None)):
            task = asyncio.create_task(asyncio.to_thread(make))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())  # its turn may be gone
        self._messages[clip.digest] = task
        if len(self._messages) > _KEPT_REFERENCES:
            del self._messages[next(iter(self._messages))]
        return task


class VoicesClient:
    def __init__(self, socket_url: str, settings: Mapping[str, Any]) -> None:
        """`settings` are those of the sockets."""
        self._url = "http" + socket_url.removeprefix("ws").removesuffix(protocol.REALTIME_PATH) + protocol.VOICES_PATH
        self._settings = settings

    async def list(self) -> list[VoiceInfo]:
        return [_info(item) for item in (await self._call("GET"))["items"]]

    async def add(
        self,
        name: str,
        clip: str | os.PathLike[str] | bytes,
        consent: str | None,
        replace: bool,
        labels: Mapping[str, Any],
    ) -> VoiceInfo:
        info = describe_new(name, consent, replace, labels)
        require("clip", clip, isinstance(clip, str | os.PathLike | bytes), "a recording's path, or its bytes")
        sample = await asyncio.to_thread(_within, clip, MAX_UPLOAD_BYTES)
        body = {"name": info.name, "consent": info.consent, "replace": replace, "sample_audio": sample}
        try:
            return _info(await self._call("POST", body=body | msgspec.to_builtins(info.labels)))
        except EngineError as error:
            # A server that refuses before it has read the clip breaks the connection, and with it its answer.
            if isinstance(getattr(error.__context__, "reason", None), BrokenPipeError | ConnectionResetError):
                with contextlib.suppress(InvalidOptionError):  # that is about the missing clip
                    await self._call("POST", body={"name": info.name})
            raise

    async def remove(self, name: str) -> None:
        if not is_name(name):  # it could name another path
            raise UnknownVoiceError(f"There is no stored voice {name!r:.80}.")
        await self._call("DELETE", f"/{quote(name, safe='')}")

    async def _call(self, method: str, path: str = "", body: object = None) -> Any:
        return await anyio.to_thread.run_sync(self._request, method, path, body, abandon_on_cancel=True)

    def _request(self, method: str, path: str, body: object) -> Any:
        # Built by hand, so that it follows no redirect: that would take the key and the clip to another server.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if "proxy" in self._settings else None))
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=self._settings.get("ssl")))
        headers = {"Content-Type": "application/json", **self._settings.get("additional_headers", {})}
        data = msgspec.json.encode(body) if body else None
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        try:
            with opener.open(request, timeout=_ENROLMENT_SECONDS if body else self._settings["open_timeout"]) as reply:
                content = reply.read()
            if reply.status == 200:
                return msgspec.json.decode(content)
        except (OSError, http.client.HTTPException, msgspec.DecodeError) as cause:
            raise EngineError(f"Cannot use the server at {self._url}: {cause}") from None
        error = error_in(content) or EngineError(f"{self._url} answered HTTP {reply.status}.")
        raise UnknownVoiceError(str(error)) if path and reply.status == 404 else error


def _within(clip: str | os.PathLike[str] | bytes, limit: int) -> bytes:
    """The recording as it is if that fits, and otherwise only the part that a voice is made from."""
    if not isinstance(clip, bytes) and os.path.isfile(clip) and os.path.getsize(clip) <= limit:
        clip = ReferenceClip(clip).data
    if isinstance(clip, bytes) and len(clip) <= limit:
        return clip
    from voxtral_rt.audio.clips import prepare
    from voxtral_rt.session import Audio

    audio = Audio(prepare(clip), (), truncated=False)
    return lossless if len(lossless := audio.encode("flac")) <= limit else audio.encode("mp3")


def _info(item: Mapping[str, Any]) -> VoiceInfo:
    if item["type"] == "preset":
        return VoiceInfo(name=item["id"], origin="preset")
    return msgspec.convert({**item, "labels": msgspec.convert(item, Labels)}, VoiceInfo)
