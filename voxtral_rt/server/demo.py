"""The demo page, in front of the app. Its files hold nothing secret, so they need no credential."""

from pathlib import Path

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from voxtral_rt.server.app import VoxtralApp
from voxtral_rt.server.service import Service

_HERE = Path(__file__).parent
_CLIENT_IN_WHEEL, _CLIENT_IN_CHECKOUT = _HERE / "demo_client", _HERE.parents[1] / "clients/javascript/src"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class DemoApp:
    def __init__(self, service: Service) -> None:
        self._app = VoxtralApp(service)
        client = _CLIENT_IN_WHEEL if _CLIENT_IN_WHEEL.is_dir() else _CLIENT_IN_CHECKOUT
        self._files = {
            prefix + path.name: Response(path.read_bytes(), 200, _HEADERS, _MEDIA_TYPES[path.suffix])
            for prefix, folder in {"/": _HERE / "demo_page", "/client/": client}.items()
            for path in folder.iterdir()
            if path.suffix in _MEDIA_TYPES
        }
        self._files["/"] = self._files["/index.html"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        file = self._files.get(scope["path"]) if scope.get("method") in ("GET", "HEAD") else None
        await (file or self._app)(scope, receive, send)
