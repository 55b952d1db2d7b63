"""JSON replies over HTTP, and the one shape of an error."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from voxtral_rt.errors import IdleTimeoutError, InvalidMessageError, ShuttingDownError, VoxtralError
from voxtral_rt.protocol import RETRY_AFTER_SECONDS, ErrorDetail
from voxtral_rt.server.settings import MAX_MESSAGE_BYTES


class BodyTooLargeError(InvalidMessageError):
    code = "body_too_large"


def json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_body(error: VoxtralError) -> dict[str, Any]:
    kind = "server_error" if ErrorDetail.of(error).code >= 500 else "invalid_request_error"
    return {"message": str(error), "type": kind, "param": None, "code": error.code, "retryable": error.retryable}


def error_response(error: VoxtralError, *, mistral: bool = False) -> Response:
    """In OpenAI's shape. Mistral's client expects a bad request as 422 with `detail`, so it gets both."""
    detail = ErrorDetail.of(error)
    status, headers = detail.code, {}
    body: dict[str, Any] = {"error": error_body(error)}
    if detail.retry_after_ms:
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    if isinstance(error, ShuttingDownError):
        headers["Connection"] = "close"  # or the client's retry would come back to this server
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if status == 400 and mistral:
        status, body["detail"] = 422, [{"loc": ["body"], "msg": str(error), "type": error.code}]
    return json_response(body, status, headers)


async def read_body(
    request: Request,
    seconds: float,
    max_bytes: int = MAX_MESSAGE_BYTES,
    on_size: Callable[[int], None] = lambda size: None,
    too_large: VoxtralError | None = None,
) -> bytes:
    too_large = too_large or BodyTooLargeError(f"A request's body can have {max_bytes:,} bytes, and this one has more.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(seconds):
            async for part in request.stream():
                body += part
                if len(body) > max_bytes:
                    raise too_large
                on_size(len(body))
    except TimeoutError:
        raise IdleTimeoutError(f"The request's body did not arrive within {seconds:g} s.") from None
    return bytes(body)


async def read_object(request: Request, seconds: float) -> dict[str, Any]:
    return parse_object(await read_body(request, seconds))


def parse_object(body: bytes) -> dict[str, Any]:
    """No body is an empty object."""
    try:
        return msgspec.json.decode(body.decode("utf-8-sig") or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidMessageError(f"The body must be a JSON object in UTF-8: {error}.") from None
