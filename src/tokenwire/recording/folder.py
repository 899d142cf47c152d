"""The folder that recordings are written to, and kept under a size in.

It may hold the user's own files, and other servers may write to it. So nothing is removed that tokenwire did not
name, and a recording comes and goes by one rename, which a kill cannot leave half done.
"""

import heapq
import os
import re
import secrets
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from tokenwire.recording.redaction import Bytes

NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z_[\w.-]{1,128}_[0-9a-f]{8}", re.ASCII)
_UNFINISHED = re.compile(r"\.tokenwire-[0-9a-f]{16}\.tmp")
_OWN_FILE = re.compile(
    r"exchange\.json|(request|client|prompt|upstream(-\d+)?(-request)?)(\.truncated)?\.(sse|json|txt|bin)|\.DS_Store"
)
# No write that is still going on, in any server, has been silent for so long.
LEFTOVER_SECONDS = 60.0
_BLOCK_BYTES = 4096


class TooLarge(Exception):
    """One recording is larger than the whole folder may be."""


def name_for(started: datetime, request_id: str) -> str:
    """A name that sorts by time, holds the id, and is unique and valid on every file system whatever the id is."""
    safe = re.sub(r"[^\w.-]", "-", request_id, flags=re.ASCII)
    return f"{started:%Y%m%dT%H%M%S.%f}Z_{safe}_{secrets.token_hex(4)}"


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208  (There may be 100,000, and a path costs many times what a name does.)
    except FileNotFoundError:
        return []


class Folder:
    """Only one thread may use it."""

    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        self._limit = limit
        self._sizes: dict[str, int] = {}
        self._oldest: list[str] = []
        self._total = 0

    def create(self) -> None:
        """Make the folder if it is missing, and raise `OSError` unless it can be written to."""
        self._begin().rmdir()

    def write(self, name: str, files: Mapping[str, Bytes]) -> None:
        if (size := _on_disk(list(map(len, files.values())))) > self._limit:
            raise TooLarge
        self._make_room(size)
        unfinished = self._begin()
        try:
            for file_name, data in files.items():
                with open(unfinished / file_name, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.write(data)
            unfinished.rename(self.path / name)
        except OSError:
            shutil.rmtree(unfinished, ignore_errors=True)
            raise
        self._count(name, size)

    def tidy(self) -> None:
        """Catch up with what others have written or removed, clear what a kill has left, and hold the limit."""
        names = names_in(self.path)
        known, self._sizes, self._oldest, self._total = self._sizes, {}, [], 0
        for name in names:
            if size := known.get(name) or (NAME.fullmatch(name) and self._measure(name)):
                self._count(name, size)
            elif _UNFINISHED.fullmatch(name):
                with suppress(FileNotFoundError):
                    if time.time() - (self.path / name).lstat().st_mtime > LEFTOVER_SECONDS:
                        self._remove(name)
        self._make_room(0)

    def _unused_path(self) -> Path:
        return self.path / f".tokenwire-{secrets.token_hex(8)}.tmp"

    def _begin(self) -> Path:
        self.path.mkdir(0o700, parents=True, exist_ok=True)  # People clear it by removing it.
        (path := self._unused_path()).mkdir(0o700)
        return path

    def _count(self, name: str, size: int) -> None:
        self._sizes[name] = size
        self._total += size
        heapq.heappush(self._oldest, name)

    def _make_room(self, size: int) -> None:
        while self._oldest and self._total + size > self._limit:
            name = heapq.heappop(self._oldest)
            self._total -= self._sizes.pop(name)
            if self._measure(name):
                with suppress(FileNotFoundError):
                    self._remove(name)

    def _measure(self, name: str) -> int:
        """A recording's size, or 0 if it is not ours to remove: it is gone, a link, or holds a file of the user's."""
        with suppress(OSError):
            entries = list(os.scandir(path := self.path / name))
            if not path.is_symlink() and all(_OWN_FILE.fullmatch(entry.name) for entry in entries):
                return _on_disk([entry.stat().st_size for entry in entries])
        return 0

    def _remove(self, name: str) -> None:
        shutil.rmtree((self.path / name).rename(self._unused_path()), ignore_errors=True)


def _on_disk(file_sizes: list[int]) -> int:
    """What a folder of these files takes, in whole blocks."""
    return _BLOCK_BYTES * (1 + sum(-(-size // _BLOCK_BYTES) for size in file_sizes))
