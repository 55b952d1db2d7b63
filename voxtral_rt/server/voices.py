"""The listings of voices, in the shapes of Mistral and vLLM-Omni."""

import math
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from voxtral_rt.options import require, whole_number
from voxtral_rt.server.replies import json_response
from voxtral_rt.server.service import Service

_MAX_PAGE = 1_000_000


class Voices:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.routes = [
            Route("/v1/audio/voices", self._list),
            Route("/v1/audio/voices/{name}", self._get),
            Route("/v2/audio/voices", self._search),
        ]

    async def _list(self, request: Request) -> Response:
        """Mistral's page of `items` and vLLM-Omni's list of `voices`, in one object."""
        runtime, matching = self._service.runtime, self._matching(request)
        limit, offset = _number(request, "limit", len(runtime.voices), 1), _number(request, "offset", 0, 0)
        return json_response(
            {
                "items": matching[offset : offset + limit],
                "total": len(matching),
                "page": offset // limit + 1,
                "page_size": limit,
                "total_pages": math.ceil(len(matching) / limit),
                "voices": runtime.voices,
                "uploaded_voices": [],
                "default_voice": runtime.default_voice,
            }
        )

    async def _search(self, request: Request) -> Response:
        matching, start = self._matching(request), _number(request, "page_token", 0, 0)
        end = start + _number(request, "page_size", _MAX_PAGE, 1)
        next_page = str(end) if end < len(matching) else None
        return json_response({"data": matching[start:end], "next_page_token": next_page})

    async def _get(self, request: Request) -> Response:
        for voice in self._all():
            if voice["id"] == request.path_params["name"]:
                return json_response(voice)
        raise HTTPException(404, "There is no such voice. /v1/audio/voices lists them.")

    def _matching(self, request: Request) -> list[dict[str, Any]]:
        query = request.query_params
        kind, genders, languages = query.get("type", "all"), query.getlist("gender"), set(query.getlist("language"))
        require("type", kind, kind in ("all", "preset", "custom"), "all, preset or custom")
        return [
            voice
            for voice in self._all()
            if kind != "custom"
            and "kind" not in query  # the two kinds are of cloned voices
            and query.get("query", "").lower() in voice["name"].lower()
            and (not genders or voice["gender"] in genders)
            and (not languages or languages.intersection(voice["languages"]))
        ]

    def _all(self) -> list[dict[str, Any]]:
        if not (runtime := self._service.runtime).voices:
            self._service.check_ready()
        common = {
            "type": "preset",
            "languages": runtime.languages,
            "created_at": "1970-01-01T00:00:00Z",
            "user_id": None,
        }
        return [{"id": name, "name": name, "gender": _gender(name)} | common for name in runtime.voices]


def _gender(name: str) -> str | None:
    """The presets have it in their names."""
    return last if (last := name.rpartition("_")[2]) in ("female", "male") else None


def _number(request: Request, name: str, default: int, low: int) -> int:
    text = request.query_params.get(name, str(default))
    return whole_number(name, int(text) if text.isdecimal() and len(text) < 10 else text, low, _MAX_PAGE)
