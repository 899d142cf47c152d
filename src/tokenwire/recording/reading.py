"""Opening recordings."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tokenwire.core.errors import SetupError
from tokenwire.recording.format import MANIFEST, VERSION, Body, Exchange


class Damaged(SetupError):
    """A recording's file is empty. Nothing is synced to disk, so a power cut can leave the newest ones so."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} has lost its content, perhaps in a power cut.")


class _Versioned(msgspec.Struct):
    version: int


@dataclass(frozen=True)
class Recording:
    folder: Path
    exchange: Exchange

    def path(self, body: Body) -> Path:
        """Where a body's file is. A link is refused, or a stranger's recording could serve any file of the user's."""
        if (path := self.folder / body.file).is_symlink():
            raise SetupError(f"{path} is a link, and a recording's bodies must be plain files.")
        with suppress(OSError):  # Reading it will say more.
            if body.size and not path.stat().st_size:
                raise Damaged(path)
        return path

    def read(self, body: Body | None) -> bytes:
        return _read(self.path(body)) if body else b""

    def reads(self, body: Body | None) -> list[tuple[float, bytes]]:
        """A body's pieces, each behind its time. They add up to the file, even one that was edited since."""
        data, pieces, start = self.read(body), [], 0
        *earlier, (last, _) = (body and body.reads) or [(0.0, 0)]
        for at, size in earlier:
            pieces.append((at, data[start : start + size]))
            start += size
        return [piece for piece in (*pieces, (last, data[start:])) if piece[1]]


def is_recording(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def open_recording(folder: Path) -> Recording:
    """Read a recording's `exchange.json`. Raises `SetupError`, as every read of its bodies does."""
    if not (data := _read(path := folder / MANIFEST)).strip(b"\0"):
        raise Damaged(path)
    try:
        text = data.decode(json.detect_encoding(data))
        if (version := msgspec.json.decode(text, type=_Versioned).version) != VERSION:
            raise SetupError(f"{path} is of version {version}, and this tokenwire reads version {VERSION}.")
        return Recording(folder, msgspec.json.decode(text, type=Exchange))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} does not describe an exchange: {error}") from None


def list_recordings(folder: Path, on_damaged: Callable[[Damaged], None] = lambda _: None) -> list[Recording]:
    """The recordings in a folder, in the order in which their requests arrived. Hidden ones are unfinished."""
    try:
        found = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and is_recording(path)]
    except OSError as error:
        raise SetupError(f"Cannot read {folder}: {error.strerror}.") from None
    recordings = []
    for path in found:
        try:
            recording = open_recording(path)
            for body in recording.exchange.bodies:
                recording.path(body)
            recordings.append(recording)
        except Damaged as damage:
            on_damaged(damage)
    return sorted(recordings, key=lambda recording: recording.exchange.started)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
