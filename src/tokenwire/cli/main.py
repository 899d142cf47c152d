"""The command group, and the one place where an expected failure becomes a line of text."""

from typing import Any

import click

from tokenwire.cli.captures import accumulate, repair
from tokenwire.cli.chat.command import chat
from tokenwire.cli.check import check
from tokenwire.cli.proxy import proxy
from tokenwire.cli.ps import ps
from tokenwire.cli.replay import replay
from tokenwire.cli.rules import rules
from tokenwire.cli.serve import serve
from tokenwire.cli.store import models, pull, rm
from tokenwire.core.errors import SetupError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tokenwire")
def main() -> None:
    """Exact OpenAI-compatible streaming, at both ends of the wire."""


for command in (serve, proxy, replay, chat, ps, pull, models, rm, accumulate, repair, check, rules):
    main.add_command(command)
