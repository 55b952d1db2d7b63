"""STUN and TURN servers, as the settings name them."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from voxtral_rt.errors import InvalidOptionError

_HOST = r"[A-Za-z0-9._-]+(?::\d{1,5})?"
_STUN = re.compile(rf"stun:{_HOST}")
_TURN = re.compile(rf"(turns?):([^:@]+):(.+)@({_HOST}(?:\?transport=(?:udp|tcp))?)")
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
    if isinstance(url, str) and _STUN.fullmatch(url):
        return IceServer(url)
    if not (isinstance(url, str) and (turn := _TURN.fullmatch(url))):
        raise InvalidOptionError(
            "An ICE server must be like stun:HOST:3478, turn:USER:PASSWORD@HOST:3478?transport=tcp or turns:…"
        )
    server = IceServer(f"{turn[1]}:{turn[4]}", username := unquote(turn[2]), credential := unquote(turn[3]))
    if not _QUOTABLE.fullmatch(username + credential):
        raise InvalidOptionError("A TURN user and password must be printable ASCII, without quotes or backslashes.")
    return server
