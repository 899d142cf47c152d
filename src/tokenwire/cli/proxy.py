"""`tokenwire proxy`."""

import math
import os
from typing import Any

import click

from tokenwire.cli import options

_KEY_VARIABLE = "TOKENWIRE_UPSTREAM_KEY"


@click.command()
@click.argument("url")
@options.server
@click.option(
    "--speaks",
    multiple=True,
    metavar="APIS",
    help="The APIs that the upstream has, of chat,responses,messages.  [default: chat, or the one that URL ends in]",
)
@click.option("--native", multiple=True, metavar="API", help="Add an API to those of --speaks. May be repeated.")
@click.option(
    "--parse-markup",
    is_flag=True,
    help="Turn thoughts and calls that the upstream left in a chat's text into reasoning and real calls.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long the upstream may stay silent.",
)
def proxy(url: str, keys: tuple[str, ...], timeout: float, **flags: Any) -> None:
    """Stand in front of a compatible server and repair its answers.

    URL is the base that a client would use, such as http://127.0.0.1:11434/v1. The caller's key is forwarded,
    unless TOKENWIRE_UPSTREAM_KEY holds one to use in its place, or the proxy has an API key of its own. A request
    in an API that the upstream has is relayed, and any other is translated to the first that it has.
    """
    from tokenwire.config.read import with_flags
    from tokenwire.config.schema import Config, Server, UpstreamModel
    from tokenwire.factory.access import access
    from tokenwire.factory.build import build
    from tokenwire.server.http import listener
    from tokenwire.server.targets import ANY_MODEL
    from tokenwire.upstream.address import parse_address
    from tokenwire.upstream.client import Upstream

    if math.isnan(timeout):
        raise click.BadParameter("it is not a number.", param_hint="--timeout")
    typed = options.typed(flags)
    server, model = with_flags(Server(), typed), with_flags(UpstreamModel(url=url), typed)
    address = parse_address(url, os.environ.get(_KEY_VARIABLE), anthropic=model.has_only_messages)
    allowed = access(server, keys)
    socket = listener.bind(server.host, server.port)
    listener.refuse_loop(address, socket)

    key = "its own" if address.authorization else "none" if allowed.keys else "forwarded from each caller"
    banner = f"Proxying {address} at {listener.base_url(socket)}\n  key  {key}"
    if address.authorization and allowed.open_to_all:
        banner += ", which anyone who can reach this port can spend"
    banner += f"\n  apis {', '.join(model.apis(address.api))}"
    banner = "\n".join([banner, *options.recording_note(server)])
    config = Config(server=server, models={ANY_MODEL: model})
    service = build(config, allowed, {ANY_MODEL: Upstream(address, timeout, forward_keys=not allowed.keys)}).service
    listener.run(listener.serve(service, socket, on_ready=lambda: click.echo(banner), drain=server.drain))
