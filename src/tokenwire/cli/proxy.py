"""`tokenwire proxy`."""

import math
import os

import click

from tokenwire.cli import options
from tokenwire.core.errors import SetupError

_KEY_VARIABLE = "TOKENWIRE_UPSTREAM_KEY"


@click.command()
@click.argument("url")
@options.host
@options.port
@options.usage_on_finish
@options.keep_responses
@click.option(
    "--native",
    type=click.Choice(["responses", "messages"]),
    multiple=True,
    help="Relay this API untouched, because the upstream has it. May be repeated.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long the upstream may stay silent.",
)
def proxy(
    url: str, host: str, port: int, usage_on_finish: bool, keep_responses: int, native: tuple[str, ...], timeout: float
) -> None:
    """Stand in front of a compatible server and repair its answers.

    URL is the base that a client would use, such as http://127.0.0.1:11434/v1. The caller's key is forwarded,
    unless TOKENWIRE_UPSTREAM_KEY holds one to use in its place. Responses and Messages requests are translated to
    chat completions.
    """
    from tokenwire.dialects.base import Options
    from tokenwire.server import listen
    from tokenwire.server.guard import Guard, is_loopback
    from tokenwire.server.proxy import create_proxy
    from tokenwire.upstream.address import parse_address
    from tokenwire.upstream.client import Upstream

    if math.isnan(timeout):
        raise click.BadParameter("it is not a number.", param_hint="--timeout")
    address = parse_address(url, os.environ.get(_KEY_VARIABLE))
    listener = listen.bind(host, port)
    bound_host, bound_port = listener.getsockname()[:2]
    if address.base.port == bound_port and address.base.host in (bound_host, "localhost", "127.0.0.1", "0.0.0.0"):
        raise SetupError(f"The proxy would forward to itself on port {bound_port}. Choose another with --port.")

    banner = f"Proxying {address} at {listen.base_url(listener)}"
    banner += f"\n  key  {'its own' if address.authorization else 'forwarded from each caller'}"
    if address.authorization and not is_loopback(bound_host):
        banner += ", which anyone who can reach this port can spend"

    async def run() -> None:
        async with Upstream(address, timeout) as upstream:
            settings = Options(usage_on_finish=usage_on_finish, keep_responses=keep_responses)
            app = Guard(create_proxy(upstream, settings, native), bound_to=bound_host)
            await listen.serve(app, listener, on_ready=lambda: click.echo(banner), on_stop=upstream.interrupt)

    listen.allow_many_connections()
    listen.run(run())
