"""`/v1/audio/voices`: listings in the shapes of Mistral and vLLM-Omni, and the store as Mistral's client uses it."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from voxtral_rt.errors import (
    ForbiddenError,
    InvalidVoiceError,
    OverloadedError,
    ShuttingDownError,
    UnknownVoiceError,
    VoiceExistsError,
    VoxtralError,
)
from voxtral_rt.options import require, whole_number
from voxtral_rt.protocol import VOICES_PATH
from voxtral_rt.server.access import BY_TOKEN
from voxtral_rt.server.replies import error_response, json_response
from voxtral_rt.server.service import STOPPING, Service, log
from voxtral_rt.server.uploads import take_clip
from voxtral_rt.session import Audio
from voxtral_rt.voices.info import VoiceInfo, describe_new

CONSENT_HEADER = "X-Voxtral-Consent"  # Mistral's client has no field for it, but sends any header
_MAX_PAGE = 1_000_000
_MAX_ENROLMENTS = 8  # running and waiting, on one worker
# The content tells the format, and a voice stays until it is deleted.
_IGNORED = ("sample_filename", "retention_notice", "slug")
_NO_SUCH_VOICE = "There is no such voice. /v1/audio/voices lists them."


class Voices:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._enrolling: set[str] = set()
        self.routes = [
            Route(VOICES_PATH, self._list),
            Route(VOICES_PATH, self._create, methods=["POST"]),
            Route(VOICES_PATH + "/{name}", self._get),
            Route(VOICES_PATH + "/{name}", self._delete, methods=["DELETE"]),
            Route(VOICES_PATH + "/{name}/sample", self._sample),
            Route("/v2/audio/voices", self._search),
        ]

    async def _list(self, request: Request) -> Response:
        """Mistral's page of `items` and vLLM-Omni's list of `voices`, in one object."""
        voices = await self._all(request)
        matching = _matching(voices, request)
        limit, offset = _number(request, "limit", len(voices), 1), _number(request, "offset", 0, 0)
        return json_response(
            {
                "items": matching[offset : offset + limit],
                "total": len(matching),
                "page": offset // limit + 1,
                "page_size": limit,
                "total_pages": math.ceil(len(matching) / limit),
                "voices": [voice["id"] for voice in voices],
                "uploaded_voices": [voice for voice in voices if voice["type"] == "custom"],
                "default_voice": self._service.runtime.default_voice,
            }
        )

    async def _search(self, request: Request) -> Response:
        matching, start = _matching(await self._all(request), request), _number(request, "page_token", 0, 0)
        end = start + _number(request, "page_size", _MAX_PAGE, 1)
        next_page = str(end) if end < len(matching) else None
        return json_response({"data": matching[start:end], "next_page_token": next_page})

    async def _get(self, request: Request) -> Response:
        self._check_loaded()
        with _not_found():
            info = self._service.runtime.library.info(request.path_params["name"])
        if info.problem:
            raise InvalidVoiceError(info.problem)
        return json_response(self._describe(info, request))

    async def _create(self, request: Request) -> Response:
        self._check_store()
        service, job, stopping = self._service, asyncio.ensure_future(self._enrol(request)), False

        def on_drain(overdue: bool) -> None:
            nonlocal stopping
            stopping = overdue and job.cancel()

        try:
            with service.connection(on_drain):
                return json_response(self._describe(await job, request))
        except asyncio.CancelledError:
            if stopping:
                raise ShuttingDownError(STOPPING) from None
            raise
        except VoxtralError as error:
            service.note_refusal(error)
            return error_response(error, mistral=request.headers.get("user-agent", "").startswith("mistral-client"))
        finally:
            job.cancel()

    async def _enrol(self, request: Request) -> VoiceInfo:
        """It goes on if the client leaves: without an encoder it can outlast a client's or a proxy's timeout."""
        async with self._service.uploads.read(request, "sample_audio", required=True) as body:
            clip = await take_clip(body, "sample_audio")
            fields = {name: value for name, value in body.items() if value is not None and name not in _IGNORED}
            stated = request.headers.get(CONSENT_HEADER, "").encode("latin-1")  # as it came
            consent = fields.pop("consent", stated.decode(errors="surrogateescape"))
            name, replace = fields.pop("name", None), fields.pop("replace", False)
            info = describe_new(name, consent, replace, fields)
            if info.name in self._enrolling:
                raise VoiceExistsError(f"The voice {info.name!r} is being made. It is listed once it is ready.")
            if len(self._enrolling) >= _MAX_ENROLMENTS:
                raise OverloadedError(f"{_MAX_ENROLMENTS} voices are being made. Retry when one is ready.")
            self._enrolling.add(info.name)
            try:
                start = time.monotonic()
                made = await self._service.runtime.library.add(info, clip.data, replace, None)
            finally:
                self._enrolling.remove(info.name)
        seconds, level = round(time.monotonic() - start, 2), logging.INFO if made.consent else logging.WARNING
        log("voice_added", level, origin=made.origin, consent_stated=bool(made.consent), seconds=seconds)
        return made

    async def _delete(self, request: Request) -> Response:
        self._check_store()
        library, name = self._service.runtime.library, request.path_params["name"]
        if not library.store.has(name) and library.has(name):
            raise ForbiddenError(f"{name!r} is a preset of the model, and cannot be removed.")
        with _not_found():
            info = library.store.info(name)
            library.remove(name)
        log("voice_removed")
        return json_response(self._describe(info, request))

    async def _sample(self, request: Request) -> Response:
        self._check_loaded()
        with _not_found():
            clip = self._service.runtime.library.clip(request.path_params["name"])
        if clip is None:
            raise HTTPException(404, "This voice is a preset or was imported, so it has no clip.")
        content = await asyncio.to_thread(Audio(clip, (), truncated=False).encode, "wav")
        return Response(content, headers={"Cache-Control": "no-store"}, media_type="audio/wav")

    async def _all(self, request: Request) -> list[dict[str, Any]]:
        self._check_loaded()
        return [self._describe(info, request) for info in await self._service.runtime.list_voices() if not info.problem]

    def _describe(self, info: VoiceInfo, request: Request) -> dict[str, Any]:
        voice = {
            "id": info.name,
            "name": info.name,
            "type": "preset",
            "gender": _gender(info.name),
            "languages": self._service.runtime.languages,
            "created_at": info.created_at or "1970-01-01T00:00:00Z",
            "user_id": None,
        }
        if info.origin == "preset":
            return voice
        voice |= {"type": "custom", "kind": "ivc", "gender": None, "origin": info.origin, "model": info.model}
        # A statement of consent names a person, which a page's token has no need to know.
        consent = {} if BY_TOKEN in request.scope else {"consent": info.consent}
        return voice | msgspec.to_builtins(info.labels) | consent

    def _check_loaded(self) -> None:
        if not self._service.runtime.default_voice:
            self._service.check_ready()

    def _check_store(self) -> None:
        if not self._service.runtime.voice_dir:
            raise HTTPException(405, "This server does not store voices. Give it a folder for them (--voice-dir).")
        self._check_loaded()


@contextlib.contextmanager
def _not_found() -> Iterator[None]:
    try:
        yield
    except UnknownVoiceError:
        raise HTTPException(404, _NO_SUCH_VOICE) from None


def _matching(voices: list[dict[str, Any]], request: Request) -> list[dict[str, Any]]:
    query = request.query_params
    kind, genders, languages = query.get("type", "all"), query.getlist("gender"), set(query.getlist("language"))
    require("type", kind, kind in ("all", "preset", "custom"), "all, preset or custom")
    return [
        voice
        for voice in voices
        if kind in ("all", voice["type"])
        and query.get("kind") in (None, voice.get("kind"))
        and query.get("query", "").lower() in voice["name"].lower()
        and (not genders or voice["gender"] in genders)
        and (not languages or languages.intersection(voice["languages"]))
    ]


def _gender(name: str) -> str | None:
    """The presets have it in their names."""
    return last if (last := name.rpartition("_")[2]) in ("female", "male") else None


def _number(request: Request, name: str, default: int, low: int) -> int:
    text = request.query_params.get(name, str(default))
    return whole_number(name, int(text) if text.isdecimal() and len(text) < 10 else text, low, _MAX_PAGE)
