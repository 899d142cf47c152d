"""Checking a file against the hash by which the hub knows it."""

import hashlib
import re
from pathlib import Path

_ALGORITHMS = {40: "sha1", 64: "sha256"}


def matches_etag(path: Path, etag: str | None) -> bool:
    """Whether the file has this hash. An ETag that is no hash, as some mirrors send, rules nothing out."""
    if etag is None or len(etag) not in _ALGORITHMS or not re.fullmatch("[0-9a-f]+", etag):
        return True
    # A large file is known by the hash of its content, and a small one by its id in git.
    git_header = b"blob %d\0" % path.stat().st_size
    return any(_digest(path, _ALGORITHMS[len(etag)], header) == etag for header in (b"", git_header))


def _digest(path: Path, algorithm: str, header: bytes) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()
