"""The ASGI app: the realtime WebSocket and the HTTP endpoints, as adapters over `VoxtralSession`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voxtral_rt.server.app import VoxtralApp, create_app

__all__ = ["VoxtralApp", "create_app"]


def __getattr__(name: str) -> Any:
    """Import on first use: `--help` reads the settings, and needs neither Starlette nor av."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from voxtral_rt.server import app

    return getattr(app, name)
