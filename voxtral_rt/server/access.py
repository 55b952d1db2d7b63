"""The gate before every route: peers, browser origins, the API key and short-lived tokens."""

import hashlib
import hmac
import ipaddress
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from voxtral_rt.errors import AuthenticationError, ForbiddenError, VoxtralError
from voxtral_rt.protocol import VOICES_PATH
from voxtral_rt.server.replies import error_response
from voxtral_rt.server.service import Service
from voxtral_rt.server.settings import ServerSettings

SUBPROTOCOL = "voxtral-rt"
TOKENS_PATH = "/v1/audio/tokens"
BY_TOKEN = "voxtral_rt.by_token"  # set in the scope of a request that came with a token and not with the key
_TOKEN_SUBPROTOCOL = f"{SUBPROTOCOL}.token."
_OPEN_PATHS = {"/healthz", "/readyz"}  # every other path needs a credential, so a new route is closed by default
_KEY_ONLY_PATHS = {TOKENS_PATH, "/metrics"}
_FORWARDING = ("forwarded", "via", "x-forwarded-", "x-original-", "x-real-ip", "x-client-ip", "true-client-ip", "cf-")
_LOCAL_ONLY = (
    "This server has no API key, so it serves only direct requests from its own machine. "
    "Give it a key (--api-key), or opt out (--allow-unauthenticated)."
)


def is_loopback(host: str) -> bool:
    """Names are not resolved: whoever controls one can point it anywhere."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class Credentials:
    """A token is its expiry, signed. It needs no storage, so it works on every worker and replica with this key."""

    def __init__(self, api_key: str | None) -> None:
        key = (api_key or "").encode()
        self._key_digest = hashlib.sha256(key).digest()
        # Stretched, because whoever holds a token could otherwise test guesses at the key cheaply.
        self._token_secret = hashlib.scrypt(key, salt=b"voxtral-rt token", n=2**14, r=8, p=1) if key else b""

    def is_key(self, credential: str) -> bool:
        return hmac.compare_digest(hashlib.sha256(credential.encode()).digest(), self._key_digest)

    def is_token(self, credential: str) -> bool:
        expiry = credential.partition(".")[0]
        return hmac.compare_digest(credential.encode(), self.token(expiry).encode()) and time.time() < int(expiry)

    def token(self, expires_at: int | str) -> str:
        return f"{expires_at}.{hmac.digest(self._token_secret, str(expires_at).encode(), 'sha256').hex()}"


class AccessGate:
    def __init__(self, app: ASGIApp, service: Service, credentials: Credentials) -> None:
        self._app, self._service, self._credentials = app, service, credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or not (error := self._refusal(scope, self._service.settings)):
            return await self._app(scope, receive, send)
        self._service.note_refusal(error)
        if scope["type"] == "http" or "websocket.http.response" in scope.get("extensions", {}):
            await error_response(error)(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": 1008})

    def _refusal(self, scope: Scope, settings: ServerSettings) -> VoxtralError | None:
        headers = Headers(scope=scope)
        if not (settings.api_key or settings.allow_unauthenticated or _is_local(scope, headers)):
            return ForbiddenError(_LOCAL_ONLY)
        if (origin := headers.get("origin")) is not None:
            own = origin.lower().partition("://")[2] == headers.get("host", "?").lower()
            if not (own or origin.lower() in settings.allow_origins or "*" in settings.allow_origins):
                return ForbiddenError("Pages from this origin may not use the server. Allow it with --allow-origin.")
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if not settings.api_key or path in _OPEN_PATHS:
            return None
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if self._credentials.is_key(bearer):
            return None
        offered = (name for name in scope.get("subprotocols", ()) if name.startswith(_TOKEN_SUBPROTOCOL))
        token = next(offered, bearer).removeprefix(_TOKEN_SUBPROTOCOL)
        if not _needs_key(path, scope.get("method")) and self._credentials.is_token(token):
            scope[BY_TOKEN] = True
            return None
        return AuthenticationError("The API key or token is missing, wrong or expired. Send Authorization: Bearer KEY.")


def _needs_key(path: str, method: str | None) -> bool:
    """A token is in a browser's hands. It may list the voices, but not change them or fetch their recordings."""
    about_voices = path.startswith(VOICES_PATH)
    return path in _KEY_ONLY_PATHS or (
        about_voices and (method != "GET" or path.count("/") > VOICES_PATH.count("/") + 1)
    )


def _is_local(scope: Scope, headers: Headers) -> bool:
    """A tunnel or a proxy reaches loopback too, and so does a page whose name was rebound to it."""
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    peer = scope.get("client") or ("",)
    return is_loopback(peer[0]) and is_loopback(name) and not any(key.startswith(_FORWARDING) for key in headers)
