"""The commands that manage the model store."""

import click

from tokenwire.factory.extras import require_engine


@click.command()
@click.argument("model")
def pull(model: str) -> None:
    """Fetch MODEL, convert it if needed, and print the path of its GGUF.

    MODEL is owner/repo, owner/repo:QUANT, a safetensors folder or a GGUF file. The projector of a model that sees
    images comes with it, and is added to a model that was stored without it.
    """
    require_engine()
    from tokenwire.local.store.obtain import obtain

    click.echo(obtain(model, seek_projector=True).path)


@click.command()
def models() -> None:
    """List the stored models."""
    from rich.filesize import decimal

    from tokenwire.local.store.layout import list_entries, store_root

    entries = list_entries()
    if not entries:
        click.echo(f"No models in {store_root()}. Get one with: tokenwire pull owner/repo", err=True)
        return
    rows = [("NAME", "QUANT", "SIZE", "PATH")]
    rows += [(entry.record.name, entry.record.tag, decimal(entry.size), str(entry.path)) for entry in entries]
    # Padded by hand, because a table that fits itself to the terminal would cut names and paths.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="MODEL...")
def rm(names: tuple[str, ...]) -> None:
    """Remove stored models.

    MODEL is as for `pull`, or a name or path from `tokenwire models`. Nothing outside the store is deleted.
    """
    from rich.filesize import decimal

    from tokenwire.local.store.removal import find, full_name, remove

    # Every name is looked up first, so that a mistake in one removes nothing.
    for entry in dict.fromkeys([find(name) for name in names]):
        click.echo(f"Removed {full_name(entry)}, freeing {decimal(remove(entry))}")
