"""`tokenwire ps`."""

import click

from tokenwire.cli.check import key_option, secrets_of
from tokenwire.core.errors import SetupError


@click.command()
@click.argument("url", default="http://127.0.0.1:8080")
@key_option
@click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="For each request to URL.",
)
def ps(url: str, api_key: str | None, timeout: int) -> None:
    """Show what a server has loaded, with memory, slots in use and cache hits.

    URL is the server's address, with or without /v1. The default is http://127.0.0.1:8080.
    """
    import asyncio

    from tokenwire.cli.overview import overview
    from tokenwire.probe.report import printable
    from tokenwire.upstream.address import parse_address

    address = parse_address(url, api_key)
    secrets = [*secrets_of(api_key), *address.secrets]
    try:
        rows, note = asyncio.run(overview(address, timeout))
    except SetupError as error:
        raise SetupError(printable(str(error), secrets)) from None
    shown = [[printable(cell, secrets) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    if note:
        click.echo(printable(note, secrets), err=True)
