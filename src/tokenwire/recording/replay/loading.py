"""From the paths that a user names to a playlist."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokenwire.core.errors import SetupError
from tokenwire.recording.reading import Recording, is_recording, list_recordings, open_recording
from tokenwire.recording.replay.captures import NotACapture, add_capture
from tokenwire.recording.replay.playlist import Playlist
from tokenwire.recording.replay.recorded import add_recording

_CAPTURE_SUFFIXES = (".sse", ".json", ".jsonl", ".ndjson", ".http", ".txt", ".log")


def load(paths: Sequence[Path]) -> Playlist:
    """Read recordings and captures, in the order given. Raises `SetupError` for a path with nothing to replay."""
    playlist = Playlist()
    try:
        for path, as_sent in _named(paths):
            before = len(playlist.tracks)
            if not path.is_dir():
                add_capture(playlist, path)
            elif is_recording(path):
                add_recording(playlist, open_recording(path), as_sent=as_sent)
            else:
                _add_folder(playlist, path)
                if len(playlist.tracks) == before:
                    raise SetupError(f"{path} holds no recording and no capture.")
    except OSError as error:
        raise SetupError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not playlist.tracks:
        raise SetupError("There is no answer to replay.")
    return playlist


def _named(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each path, with whether only what its client was sent is wanted.

    A recording's files stand for the recording, and do so once: a shell's `*` names them all.
    """
    inside: dict[Path, set[str]] = {}
    named = []
    for path in paths:
        folder = path.absolute().parent
        if not (path.is_file() and is_recording(folder)):
            named.append(path)
        elif folder in inside:
            inside[folder].add(path.name)
        else:
            inside[folder] = {path.name}
            named.append(folder)
    for path in named:
        yield path, path in inside and inside[path] == {_client_file(open_recording(path))}


def _client_file(recording: Recording) -> str | None:
    response = recording.exchange.response
    return response.body.file if response and response.body else None


def _add_folder(playlist: Playlist, folder: Path) -> None:
    """Add its recordings in the order of their requests, and then its captures and subfolders by name."""
    for recording in list_recordings(folder, lambda damage: playlist.notes.append(f"Left out: {damage}")):
        add_recording(playlist, recording, as_sent=False)
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_natural_order)
    streams = {path.stem for path in entries if path.suffix.lower() == ".sse"}
    for path in entries:
        suffix = path.suffix.lower()
        if path.is_dir():
            if not (path.is_symlink() or is_recording(path)):
                _add_folder(playlist, path)
        elif suffix == ".sse":
            add_capture(playlist, path)
        # Another file under a stream's name is its request, or the result that it should have.
        elif suffix in _CAPTURE_SUFFIXES and path.stem not in streams and path.is_file():
            try:
                add_capture(playlist, path)
            except NotACapture as reason:
                playlist.notes.append(f"Left out: {reason}")


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Puts turn-2 before turn-10."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name
