"""Twilio's signatures, and the token that ties a stream to the webhook that asked for it."""

import base64
import hmac
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import urlsplit

from voxtral_rt.errors import AuthenticationError

SIGNATURE_HEADER = "X-Twilio-Signature"
TOKEN_SECONDS = 60
_SETTINGS_HEADER = "X-Twilio-Webhooks-Signature-Settings"


def signature(secret: str, url: str, fields: Iterable[tuple[str, str]] = (), digest: str = "sha1") -> str:
    signed = url + "".join(name + value for name, value in sorted(set(fields)))
    return base64.b64encode(hmac.digest(secret.encode(), signed.encode(), digest)).decode()


def is_signed(keys: Sequence[str], headers: Mapping[str, str], url: str, fields: Sequence[tuple[str, str]]) -> bool:
    """`url` is the public one. Twilio signs it with or without its port, and a stream's also with a final slash."""
    given = headers.get(SIGNATURE_HEADER, "").encode()
    digest = "sha256" if "HMAC_SHA256" in headers.get(_SETTINGS_HEADER, "").upper() else "sha1"
    parts = urlsplit(url)
    host = parts.netloc.removesuffix(f":{parts.port}")
    urls = [url.replace(parts.netloc, netloc, 1) for netloc in (host, f"{host}:{parts.port or 443}")]
    if parts.scheme == "wss":
        urls += [f"{url}/" for url in urls]
    return any(hmac.compare_digest(signature(key, url, fields, digest).encode(), given) for key in keys for url in urls)


class CallTokens:
    """A handshake's signature is the same for every call, so by itself it could be replayed for ever."""

    def __init__(self, secret: str) -> None:
        self._key = hmac.digest(secret.encode(), b"voxtral_rt call token", "sha256")
        self._used: dict[str, int] = {}  # token: when it expires

    def issue(self, call_sid: str) -> str:
        return self._sealed(f"{int(time.time()) + TOKEN_SECONDS}.{secrets.token_hex(8)}", call_sid)

    def redeem(self, token: str, call_sid: str) -> None:
        if not hmac.compare_digest(self._sealed(token.rpartition(".")[0], call_sid).encode(), token.encode()):
            raise AuthenticationError("The stream has no token that the webhook issued for its call.")
        expires_at, now = int(token.partition(".")[0]), time.time()
        if expires_at < now or token in self._used:
            raise AuthenticationError("The stream's token has expired or has been used.")
        self._used = {used: until for used, until in self._used.items() if until >= now} | {token: expires_at}

    def _sealed(self, claim: str, call_sid: str) -> str:
        return f"{claim}.{hmac.digest(self._key, f'{claim} {call_sid}'.encode(), 'sha256').hex()}"
