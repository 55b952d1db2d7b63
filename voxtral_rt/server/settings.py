"""Who may use a server, and how much of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from voxtral_rt.errors import InvalidOptionError
from voxtral_rt.options import MAX_FILE_CHARS, MAX_TURN_CHARS, real_number, require, whole_number
from voxtral_rt.server.webrtc_servers import parse_ice_servers

MAX_MESSAGE_BYTES = 2**20  # a WebSocket message or a request's body
MAX_UNSTREAMED_CHARS = 10_000  # the reply is held in memory: some ten minutes of audio
MAX_UNSTREAMED_SECONDS = 3_600  # a lexicon can make that text a hundred times longer
MAX_LEXICON_CHARS = 50_000
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/*\s]+")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    api_key: str | None = field(default=None, repr=False)
    allow_unauthenticated: bool = False  # without a key, serve more than loopback
    allow_origins: Sequence[str] = ()  # besides the server's own
    max_connections: int = 4_096  # WebSockets, WebRTC peers and speech requests, over all workers
    max_peers: int = 60  # WebRTC peers on each worker: what one core paces without a gap
    ice_servers: Sequence[str] = field(default=(), repr=False)  # STUN and TURN URLs, the latter with passwords
    max_text_chars: int = MAX_TURN_CHARS
    idle_seconds: float = 300
    send_seconds: float = 30
    drain_seconds: float = 25  # inside the 30 s that Kubernetes allows by default

    def __post_init__(self) -> None:
        if self.api_key is not None:
            key = self.api_key.strip() if isinstance(self.api_key, str) else ""  # a secrets file ends in a newline
            if not re.fullmatch(r"[!-~]+", key):
                raise InvalidOptionError("api_key must be printable ASCII without spaces, and not empty.")
            object.__setattr__(self, "api_key", key)
        opt_out = self.allow_unauthenticated
        require("allow_unauthenticated", opt_out, isinstance(opt_out, bool), "True or False")
        require("allow_origins", self.allow_origins, not isinstance(self.allow_origins, str), "a list of origins")
        object.__setattr__(self, "allow_origins", tuple(origin.lower().rstrip("/") for origin in self.allow_origins))
        for origin in self.allow_origins:
            require("An allowed origin", origin, bool(_ORIGIN.fullmatch(origin)), "like https://app.example.com, or *")
        whole_number("max_connections", self.max_connections, 1, 1_000_000)
        whole_number("max_peers", self.max_peers, 0, 1_000_000)
        parse_ice_servers(self.ice_servers)
        whole_number("max_text_chars", self.max_text_chars, 1, MAX_FILE_CHARS)
        real_number("idle_seconds", self.idle_seconds, 0.01, 86_400)
        real_number("send_seconds", self.send_seconds, 0.01, 86_400)
        real_number("drain_seconds", self.drain_seconds, 0, 86_400)
