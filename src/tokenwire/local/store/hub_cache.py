"""Reading the Hugging Face cache. It belongs to the user's other tools, so nothing here writes to it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, errors, get_cached_repo_tree

from tokenwire.local.store.checksum import matches_etag


class CachedRepo:
    """What the cache holds of one repo. Whatever is damaged or unreadable counts as absent."""

    def __init__(self, repo: str) -> None:
        cache, name = Path(constants.HF_HUB_CACHE), f"models--{repo.replace('/', '--')}"
        self._folder = cache / name
        with suppress(OSError):
            if not self._folder.exists():
                # The hub ignores case, and the cache keeps the spelling that was typed.
                alike = (folder for folder in cache.iterdir() if folder.name.casefold() == name.casefold())
                self._folder = next(alike, self._folder)

    def main_revision(self) -> str | None:
        with suppress(OSError, ValueError):
            revision = (self._folder / "refs" / "main").read_text(encoding="ascii").strip()
            return revision if revision.isalnum() else None
        return None

    def files(self, revision: str) -> frozenset[str]:
        """The names of the cached files."""
        snapshot = self._folder / "snapshots" / revision
        with suppress(OSError):
            return frozenset(path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file())
        return frozenset()

    def listing(self, revision: str) -> frozenset[str] | None:
        """The names of all the repo's files, cached or not. Only some ways of downloading record them."""
        repo = self._folder.name.removeprefix("models--").replace("--", "/")
        with suppress(errors.CachedRepoTreeNotFoundError):
            return frozenset(file.path for file in get_cached_repo_tree(repo, revision=revision))
        return None

    def by_name(self, revision: str, file: str) -> Path | None:
        path = self._folder / "snapshots" / revision / file
        with suppress(OSError):
            # Where the file system has links, this one leads to a blob that is named by its hash.
            return _if_intact(path, path.readlink().name if path.is_symlink() else None)
        return None

    def by_etag(self, etag: str) -> Path | None:
        """The same content from any revision, since most commits leave the weights as they are."""
        return _if_intact(self._folder / "blobs" / etag, etag) if etag.isalnum() else None


def _if_intact(path: Path, etag: str | None) -> Path | None:
    with suppress(OSError):
        if path.is_file() and matches_etag(path, etag):
            return path.resolve()
    return None


def borrow(cached: Path, target: Path, *, lasting: bool) -> None:
    """Make a cached file appear at `target`, without a copy if possible. A lasting one outlives the cache."""
    for link in (os.link,) if lasting else (os.symlink, os.link):
        with suppress(OSError):
            link(cached, target)
            return
    shutil.copyfile(cached, draft := Path(f"{target}.copy"))
    draft.replace(target)
