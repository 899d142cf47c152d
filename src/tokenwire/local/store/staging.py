"""Adding to the store. A model is built out of sight and appears by one rename, or not at all."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from tokenwire.core.errors import SetupError
from tokenwire.local.store.layout import (
    FORMAT_FILE,
    FORMAT_VERSION,
    RECORD_FILE,
    Entry,
    Format,
    Record,
    folder_name,
    lock_path,
    scratch_of,
    store_root,
)
from tokenwire.local.store.progress import note

_DOWNLOADS = "downloads"
_KEEP_DOWNLOADS_SECONDS = 7 * 24 * 3600


class TransferError(SetupError):
    """A file did not arrive. What did arrive is worth keeping for the next attempt."""


class Staging:
    """Scratch space for one pull, on the store's own file system."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    @contextmanager
    def downloads(self, identity: str) -> Iterator[Path]:
        """A folder for one model's files. If the pull is cut short, the next one with this identity gets it back."""
        folder = self.scratch.with_name(_DOWNLOADS) / folder_name(identity.casefold())
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        try:
            yield folder
        except TransferError:
            raise
        except (SetupError, OSError):
            # The model is of no use, or the disk needs the room.
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)

    def publish(self, record: Record, files: list[Path]) -> Entry:
        """Moves finished files into the store, in place of any older model of this source and tag."""
        built = self.scratch / "built"
        built.mkdir()
        for file in files:
            _move(file, built)
        self._write_json(built / RECORD_FILE, record)
        self._write_json(store_root() / FORMAT_FILE, Format(FORMAT_VERSION))
        folder = store_root() / folder_name(f"{record.source}:{record.tag}")
        if folder.exists():
            folder.rename(self.scratch / "replaced")
        return Entry(built.rename(folder), record)

    def make_default(self, entry: Entry) -> Entry:
        return self._rewrite(entry, msgspec.structs.replace(entry.record, default=True))

    def add_projector(self, entry: Entry, projector: Path) -> Entry:
        """The file comes first, so that the record never names one that is not there."""
        _move(projector, entry.folder)
        return self._rewrite(entry, msgspec.structs.replace(entry.record, projector=projector.name))

    def _rewrite(self, entry: Entry, record: Record) -> Entry:
        self._write_json(entry.folder / RECORD_FILE, record)
        return Entry(entry.folder, record)

    def _write_json(self, path: Path, value: msgspec.Struct) -> None:
        draft = self.scratch / "draft.json"
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
        _flush(draft)
        draft.replace(path)


@contextmanager
def staging(source: str) -> Iterator[Staging]:
    """Waits for any other pull of this source. Look in the store again once inside."""
    scratch = scratch_of(source)
    try:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        _sweep(scratch.parent)
        _expire(scratch.with_name(_DOWNLOADS))
        with _locked(scratch, source):
            # The pull we waited for may have been killed.
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                yield Staging(scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise SetupError(
            f"Cannot write to the model store {store_root()}: {error.strerror or error}. "
            "Check its free space and permissions, or set TOKENWIRE_HOME to another folder."
        ) from error


def _lock_of(scratch: Path) -> FileLock:
    return FileLock(lock_path(scratch))


@contextmanager
def _locked(scratch: Path, source: str) -> Iterator[None]:
    lock = _lock_of(scratch)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        note(f"Waiting for another pull of {source}")
        held = lock.acquire()
    with held:
        yield


def _sweep(work: Path) -> None:
    """Deletes what killed pulls left. The system frees a dead process's lock, so a free lock marks them."""
    for scratch in work.iterdir():
        if scratch.is_dir() and scratch.name != _DOWNLOADS:
            with suppress(Timeout), _lock_of(scratch).acquire(blocking=False):
                shutil.rmtree(scratch, ignore_errors=True)


def _expire(downloads: Path) -> None:
    """Deletes the unfinished downloads that nobody came back for."""
    for folder in downloads.glob("*"):
        # Another pull may be finishing with it.
        with suppress(FileNotFoundError):
            last_used = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
            if time.time() - last_used > _KEEP_DOWNLOADS_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


def _move(file: Path, folder: Path) -> None:
    # A second name means the Hugging Face cache's own file, which is not ours to open for writing.
    if file.stat().st_nlink == 1:
        _flush(file)
    file.replace(folder / file.name)


def _flush(path: Path) -> None:
    """After a power cut, a rename may have reached the disk while the file's data has not."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
