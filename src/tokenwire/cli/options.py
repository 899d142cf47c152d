"""Options that more than one command takes."""

import click

host = click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
port = click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="Port. 0 picks a free one."
)
usage_on_finish = click.option(
    "--usage-on-finish",
    is_flag=True,
    help="Put usage on the finishing chunk of streams that did not ask for it.",
)
keep_responses = click.option(
    "--keep-responses",
    type=click.IntRange(0, 36500),
    default=30,
    show_default=True,
    metavar="DAYS",
    help="How long stored responses are kept. 0 stores none.",
)
