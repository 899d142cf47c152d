"""`tokenwire.replay`: a replay server for the length of a `with` block."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenwire.core.errors import SetupError
from tokenwire.core.log import log
from tokenwire.recording.replay.loading import load
from tokenwire.server.http import listener
from tokenwire.server.http.guard import Access
from tokenwire.server.replay import ReplayService

StrPath = str | os.PathLike[str]


@contextmanager
def replay(
    paths: StrPath | Iterable[StrPath],
    *,
    in_order: bool = False,
    paced: bool = False,
    split: bool = False,
    seed: int | None = None,
) -> Iterator[str]:
    """Serve recordings or bare captures on a free loopback port, and yield the base URL.

    The options are those of `tokenwire replay`. A path that does not exist raises `FileNotFoundError`, and one that
    cannot be replayed raises `ValueError`.
    """
    if not isinstance(split, bool):
        raise TypeError(f"split is True or False. For other cuts, pass seed={split!r}.")
    given = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    for path in given:
        path.stat()
    try:
        playlist = load(given)
    except SetupError as error:
        raise ValueError(str(error)) from None
    for note in playlist.notes:
        log.warning("%s", note)
    split_seed = 0 if split and seed is None else seed
    service = ReplayService(playlist, Access(), in_order=in_order, paced=paced, split_seed=split_seed)
    with listener.bind("127.0.0.1", 0) as socket, listener.in_thread(service, socket):
        yield listener.base_url(socket)
