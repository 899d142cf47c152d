"""`tokenwire rules`."""

import difflib
from collections.abc import Iterable

import click

from tokenwire.core.errors import SetupError


def require_known(names: Iterable[str], where: str) -> None:
    """Refuse a name that is no rule's. `where` is the flag or argument to blame."""
    from tokenwire.probe.rules import ALL_RULES

    for name in names:
        if name not in ALL_RULES:
            (nearest,) = difflib.get_close_matches(name.lower(), ALL_RULES, n=1, cutoff=0)
            raise SetupError(f"{where}: there is no rule {name!r}. The nearest is {nearest!r}.")


@click.command()
@click.argument("names", nargs=-1, metavar="[RULE]...")
def rules(names: tuple[str, ...]) -> None:
    """Explain the rules that a report or a log line names.

    With no RULE, it explains them all.
    """
    from tokenwire.probe.formats import explained
    from tokenwire.probe.rules import ALL_RULES

    require_known(names, "RULE")
    click.echo("\n\n".join(explained(ALL_RULES[name]) for name in names or ALL_RULES))
