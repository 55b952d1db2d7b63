"""`voxtral-rt serve`."""

from typing import TYPE_CHECKING, Any

import click

from voxtral_rt.cli.shared import option, runtime_options
from voxtral_rt.server.settings import ServerSettings

if TYPE_CHECKING:
    from voxtral_rt.runtime import VoxtralRuntime

_DEFAULTS = ServerSettings()


class _Port(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """For a Service named voxtral-rt, Kubernetes sets this very variable in every pod, to a URL."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


host_option = option(
    "--host", default="127.0.0.1", help="Any address but loopback needs --api-key or --allow-unauthenticated."
)
port_option = option("--port", cls=_Port, type=click.IntRange(0, 65_535), default=8000, help="0 takes a free port.")
allow_unauthenticated_option = option(
    "--allow-unauthenticated", is_flag=True, help="Without a key, serve other machines and proxies too."
)
ice_server_option = option(
    "--ice-server", "ice_servers", multiple=True, help="For WebRTC: stun:HOST:PORT, or turn:USER:PASSWORD@HOST:PORT."
)


@click.command()
@runtime_options
@host_option
@port_option
@option("--workers", type=click.IntRange(1, 256), default=1, help="Front-end processes on the one engine.")
@option("--api-key", help="The key that clients must send. VOXTRAL_RT_API_KEY keeps it out of process lists.")
@allow_unauthenticated_option
@option("--allow-origin", "allow_origins", multiple=True, help="A browser origin to serve besides the server's own.")
@option("--max-connections", default=_DEFAULTS.max_connections, help="WebSockets, peers and speech requests at once.")
@option("--max-peers", default=_DEFAULTS.max_peers, help="WebRTC peers on each worker. 0 turns WebRTC off.")
@ice_server_option
@option("--max-text-chars", default=_DEFAULTS.max_text_chars, help="Text in one turn.")
@option("--idle-seconds", type=float, default=_DEFAULTS.idle_seconds, help="Wait for a silent WebSocket client.")
@option("--send-seconds", type=float, default=_DEFAULTS.send_seconds, help="Wait for a client that does not read.")
@option("--drain-seconds", type=float, default=_DEFAULTS.drain_seconds, help="Wait for live turns after SIGTERM.")
@option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
def serve(runtime: "VoxtralRuntime", host: str, port: int, workers: int, log_level: str, **settings: Any) -> None:
    """Serve speech over WebSocket, WebRTC and HTTP."""
    from voxtral_rt.server.processes import run_server

    run_server(runtime, ServerSettings(**settings), host, port, workers, log_level)
