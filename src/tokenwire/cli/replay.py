"""`tokenwire replay`."""

from pathlib import Path
from typing import Any

import click

from tokenwire.cli import options


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--in-order", is_flag=True, help="Give each route's answers one after another, whatever is asked.")
@click.option("--paced", is_flag=True, help="Keep the recorded timing. A bare capture gets 20 ms for each event.")
@click.option("--split", is_flag=True, help="Cut answers at random bytes, to test a client's decoder.")
@click.option("--seed", type=int, metavar="N", help="Chooses the cuts, and turns --split on.  [default: 0]")
@options.listening
def replay(
    paths: tuple[Path, ...],
    in_order: bool,
    paced: bool,
    split: bool,
    seed: int | None,
    keys: tuple[str, ...],
    **flags: Any,
) -> None:
    """Serve recordings or captures, with no model or upstream.

    PATH is a folder that --record wrote, one exchange in it, a capture, or a folder of captures. A recorded request
    gets the upstream's original answer, and a capture answers any request in its API. Several answers come in order,
    and then start over. With --in-order, recordings do not start over.
    """
    from tokenwire.config.read import with_flags
    from tokenwire.config.schema import Server
    from tokenwire.factory.access import access
    from tokenwire.recording.replay.loading import load
    from tokenwire.server.http import listener
    from tokenwire.server.replay import ReplayService
    from tokenwire.wire.values import excerpt

    server = with_flags(Server(), options.typed(flags))
    allowed, playlist = access(server, keys), load(paths)
    split_seed = 0 if split and seed is None else seed
    service = ReplayService(playlist, allowed, in_order=in_order, paced=paced, split_seed=split_seed)
    socket = listener.bind(server.host, server.port)

    count = len({track.source for track in playlist.tracks})
    lines = [
        f"Replaying {count} answer{'s' * (count != 1)} at {listener.base_url(socket)}",
        f"  routes {', '.join(playlist.routes)}",
        *([f"  split  with seed {split_seed}"] if split_seed is not None else []),
        *(f"  note   {note}" for note in playlist.notes),
    ]
    banner = "\n".join(excerpt(line, 500) for line in lines)
    listener.run(listener.serve(service, socket, on_ready=lambda: click.echo(banner), drain=0, cut=True))
