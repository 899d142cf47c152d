"""Taking models out of the store. This needs nothing beyond the base install."""

import os
import shutil
import stat
from difflib import get_close_matches
from pathlib import Path

from filelock import FileLock, Timeout

from tokenwire.core.errors import SetupError
from tokenwire.local.store.gguf_files import part_paths
from tokenwire.local.store.layout import Entry, list_entries, lock_path, scratch_of, store_root
from tokenwire.local.store.reference import as_path, as_repo
from tokenwire.local.store.variants import answers_to


def find(name: str) -> Entry:
    """The one stored model that `name` means. A damaged one counts, since it still takes space."""
    if not (name := name.strip()):
        raise SetupError("The model name is empty. `tokenwire models` lists the stored ones.")
    entries = list_entries(damaged=True)
    matches = _from_repo(name, entries) + [entry for entry in entries if _is_at(name, entry)]
    if not matches:
        raise SetupError(_miss(name, entries))
    if len(matches := list(dict.fromkeys(matches))) > 1:
        names = [full_name(entry) for entry in matches]
        choices = names if len(set(names)) == len(names) else [str(entry.folder) for entry in matches]
        raise SetupError(f"{name} matches several stored models. Name one of: {', '.join(choices)}")
    return matches[0]


def full_name(entry: Entry) -> str:
    """A name that no other variant shares."""
    record = entry.record
    return record.source if Path(record.source).is_absolute() else f"{record.source}:{record.tag}"


def _from_repo(name: str, entries: list[Entry]) -> list[Entry]:
    if not (reference := as_repo(name)):
        return []
    stored = [entry for entry in entries if entry.record.source.casefold() == reference.repo.casefold()]
    if (tag := reference.tag) is None:
        return stored
    exact = [entry for entry in stored if entry.record.tag.casefold() == tag.casefold()]
    return exact or [entry for entry in stored if answers_to(tag, entry.record.tag, entry.record.file)]


def _is_at(name: str, entry: Entry) -> bool:
    """Whether `name` is its place in the store, or the folder that it was converted from, which may be gone."""
    path, source = as_path(name), Path(entry.record.source)
    if path == entry.folder or (path.parent == entry.folder and path in part_paths(entry.path)):
        return True
    return source.is_absolute() and (path == source or name == source.name)


def _miss(name: str, entries: list[Entry]) -> str:
    if os.path.lexists(as_path(name)):
        return f"{name} is no stored model, so it is left alone. `tokenwire models` lists the stored ones."
    if not entries:
        return f"{name} is not stored: there are no models in {store_root()}."
    names = {entry.record.name.casefold(): entry.record.name for entry in entries}
    (nearest,) = get_close_matches(name[:200].casefold(), names, n=1, cutoff=0)
    return f"{name} is not stored. The nearest is {names[nearest]}."


def remove(entry: Entry) -> int:
    """Returns the bytes freed. The model leaves by one rename, and a process that has it open can still read it."""
    scratch = scratch_of(entry.record.source)
    try:
        scratch.parent.mkdir(exist_ok=True)
        with FileLock(lock_path(scratch), timeout=0):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            # Where the folder is a link, only the link moves. Neither the walk nor rmtree follows one.
            entry.folder.rename(scratch / "removed")
            freed = sum(_own_bytes(Path(folder, name)) for folder, _, names in os.walk(scratch) for name in names)
            shutil.rmtree(scratch)
    except Timeout:
        raise SetupError(f"A pull or removal of {entry.record.source} is running. Try again later.") from None
    except OSError as error:
        raise SetupError(f"Cannot remove {full_name(entry)} from {store_root()}: {error.strerror or error}.") from error
    return freed


def _own_bytes(path: Path) -> int:
    found = path.lstat()
    return found.st_size if stat.S_ISREG(found.st_mode) and found.st_nlink == 1 else 0
