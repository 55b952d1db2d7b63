"""STUN and TURN servers, as the settings name them."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from voxtral_rt.errors import InvalidOptionError

_URL = re.compile(
    r"(?:stun:|(?P<scheme>turns?):(?P<user>[^:@]+):(?P<password>.+)@)"
    r"(?P<address>[A-Za-z0-9._-]+(?::(?P<port>[0-9]{1,5}))?(?(scheme)(?:\?transport=(?P<transport>udp|tcp))?))"
)
_QUOTABLE = re.compile(r"[ !#-\[\]-~]+")  # what a Link header can hold between quotes as it is


class IceServer(NamedTuple):
    url: str
    username: str | None = None
    credential: str | None = None


def parse_ice_servers(urls: Sequence[str]) -> tuple[IceServer, ...]:
    """No message quotes a URL, which may hold a password."""
    if isinstance(urls, str):
        raise InvalidOptionError("ice_servers must be a list of URLs.")
    return tuple(map(_parse, urls))


def _parse(url: str) -> IceServer:
    parts = _URL.fullmatch(url) if isinstance(url, str) else None
    if not parts or int(parts["port"] or 0) > 65_535 or (parts["scheme"], parts["transport"]) == ("turns", "udp"):
        raise InvalidOptionError(
            "An ICE server must be like stun:HOST:3478, turn:USER:PASSWORD@HOST:3478?transport=tcp or turns:…"
        )
    if not parts["scheme"]:
        return IceServer(url)
    username, credential = unquote(parts["user"]), unquote(parts["password"])
    if not _QUOTABLE.fullmatch(username + credential):
        raise InvalidOptionError("A TURN user and password must be printable ASCII, without quotes or backslashes.")
    return IceServer(f"{parts['scheme']}:{parts['address']}", username, credential)
