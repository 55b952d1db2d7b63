"""`voxtral-rt demo`."""

import time
from typing import TYPE_CHECKING, Any

import click

from voxtral_rt.cli.serve import allow_unauthenticated_option, host_option, ice_server_option, port_option
from voxtral_rt.cli.shared import option, runtime_options
from voxtral_rt.server.settings import ServerSettings

if TYPE_CHECKING:
    from voxtral_rt.runtime import VoxtralRuntime

_LINK_HOURS = 12
_DRAIN_SECONDS = 0.0  # whoever presses Ctrl-C is the listener


@click.command()
@runtime_options
@host_option
@port_option
@option("--api-key", help=f"Guard the server with this key. The link then holds a token for {_LINK_HOURS} hours.")
@allow_unauthenticated_option
@ice_server_option
@option("--open", "open_page", is_flag=True, help="Open the page in a browser.")
def demo(runtime: "VoxtralRuntime", host: str, port: int, open_page: bool, **options: Any) -> None:
    """Try the model in a browser."""
    from voxtral_rt.server.access import Credentials
    from voxtral_rt.server.demo import DemoApp
    from voxtral_rt.server.processes import run_server

    settings = ServerSettings(drain_seconds=_DRAIN_SECONDS, **options)

    def announce(url: str) -> None:
        link = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:") + "/"
        if settings.api_key:  # a browser sends the fragment nowhere
            link += "#token=" + Credentials(settings.api_key).token(int(time.time()) + 3_600 * _LINK_HOURS)
        click.echo(f"The demo is at {link}\nPress Ctrl-C to stop it.")
        if open_page:
            click.launch(link)

    click.echo(f"Loading {runtime.model} ...", err=True)
    run_server(runtime, settings, host, port, log_level="warning", make_app=DemoApp, on_ready=announce)
