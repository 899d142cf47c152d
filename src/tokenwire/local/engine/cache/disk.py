"""Conversations kept on disk, across unloads and restarts.

Reading and writing happen on threads, so a step never waits for the disk. All models and servers with one home share
the folder and its limit, and any of them may remove a file at any time.
"""

import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tokenwire.local.engine.cache import files
from tokenwire.local.engine.cache.entry import Entry, Tokens

MAX_FILES = 2048
# Each holds a whole state in memory until it is written.
_MOST_PENDING_WRITES = 2
_SUFFIX = f".v{files.VERSION}"
_ABANDONED_SECONDS = 3600


class DiskCache:
    def __init__(self, folder: Path, limit: int, key: str, warn: Callable[[str], None]) -> None:
        """`key` stands for all that a saved state depends on. `warn` may be called on any thread."""
        self.limit = limit
        self._folder = folder
        self._key = key
        self._warn = warn
        self._index: dict[Entry, Path] = {}
        """This model's files, as entries without their states."""
        self._writes: dict[Entry, Future[None]] = {}
        self._read: tuple[Entry, Future[Entry]] | None = None
        self._writer, self._reader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._make_room(0)
        for path in folder.glob(f"{key}-*{_SUFFIX}"):
            try:
                self._index[files.read(path, key, with_states=False)] = path
            except (OSError, ValueError) as error:
                self._discard(path, error)

    def best(self, prompt: Tokens) -> Entry | None:
        """The entry that holds most of a prompt, without its states."""
        return max(self._index, key=lambda entry: (entry.reusable(prompt), -len(entry.tokens)), default=None)

    def load(self, entry: Entry) -> Entry | None:
        """The entry with its states, or None while they are being read. One that cannot be read is forgotten."""
        if self._read and not self._read[1].done():
            return None
        if not self._read or self._read[0] is not entry:
            self._read = entry, self._reader.submit(self._read_file, self._index[entry], self._writes.get(entry))
            return None
        (_, reading), self._read = self._read, None
        try:
            return reading.result()
        except (OSError, ValueError) as error:
            self._discard(self._index.pop(entry), error)
            return None

    @property
    def has_room_to_write(self) -> bool:
        self._writes = {entry: writing for entry, writing in self._writes.items() if self._is_writing(entry)}
        return len(self._writes) < _MOST_PENDING_WRITES

    def store(self, entry: Entry) -> None:
        """Begin to write an entry, in place of the earlier turns of its conversation."""
        if entry.size > self.limit:
            self._warn("A conversation is larger than --cache-disk, so it is not kept.")
            return
        name = hashlib.sha256(entry.tokens.tobytes()).hexdigest()[:32]
        path = self._folder / f"{self._key}-{name}{_SUFFIX}"
        superseded = [self._index.pop(other) for other in list(self._index) if other.is_continued_by(entry.tokens)]
        listed = replace(entry, state=b"", checkpoints=entry.checkpoints and dict.fromkeys(entry.checkpoints, b""))
        self._index[listed] = path
        if len(self._index) > MAX_FILES:
            superseded.append(self._index.pop(next(iter(self._index))))
        self._writes[listed] = self._writer.submit(self._write_file, path, entry, superseded)

    def wait(self) -> None:
        """Wait for every write to end."""
        wait(self._writes.values())

    def tidy(self) -> None:
        """Free what was read for a request that has left, and forget the files that have been removed."""
        self._read = None
        self._index = {entry: path for entry, path in self._index.items() if self._is_writing(entry) or path.exists()}

    def _is_writing(self, entry: Entry) -> bool:
        return entry in self._writes and not self._writes[entry].done()

    def _read_file(self, path: Path, writing: Future[None] | None) -> Entry:
        if writing:
            writing.result()
        entry = files.read(path, self._key, with_states=True)
        os.utime(path)  # The files that were used longest ago go first.
        return entry

    def _write_file(self, path: Path, entry: Entry, superseded: list[Path]) -> None:
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.chmod(0o700)
            for old in superseded:
                old.unlink(missing_ok=True)
            self._make_room(entry.size + 4096)
            # The draft is owner-only, and gets its name once it is whole. Its checksums make up for having no fsync.
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".draft-", delete=False) as draft:
                try:
                    files.write(draft.file, self._key, entry)
                    draft.close()
                    Path(draft.name).replace(path)
                finally:
                    Path(draft.name).unlink(missing_ok=True)
        except OSError as error:
            self._warn(f"Cannot write to the prompt cache in {self._folder}: {error.strerror}.")

    def _make_room(self, size: int) -> None:
        """Remove the least recently used files until `size` more bytes fit, and the drafts of killed processes."""
        found = []
        with suppress(OSError):
            for path in self._folder.iterdir():
                with suppress(OSError):
                    status = path.stat()
                    if path.name.startswith(".draft-") and status.st_mtime < time.time() - _ABANDONED_SECONDS:
                        path.unlink()
                    else:
                        found.append((status.st_mtime_ns, status.st_size, path))
        held = sum(taken for _, taken, _ in found)
        for _, taken, path in sorted(found):
            if held + size > self.limit:
                with suppress(OSError):
                    path.unlink()
                held -= taken

    def _discard(self, path: Path, cause: Exception) -> None:
        if not isinstance(cause, FileNotFoundError):
            self._warn(f"Dropping an entry of the prompt cache: {getattr(cause, 'strerror', None) or cause}.")
        with suppress(OSError):
            path.unlink()
