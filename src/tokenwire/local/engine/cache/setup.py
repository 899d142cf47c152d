"""Making a model's prompt cache from its settings."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from tokenwire.core.home import home
from tokenwire.local.engine.cache.disk import DiskCache
from tokenwire.local.engine.messages import Settings

_MOST_RAM_BY_DEFAULT = 8 * 2**30


def ram_limit(settings: Settings, spare: int) -> int:
    """How much a model may keep in RAM. `spare` is the memory that its weights and slots leave."""
    if settings.cache_ram is None:
        return max(min(spare // 2 // (settings.neighbours.count + 1), _MOST_RAM_BY_DEFAULT), 0)
    return max(min(settings.cache_ram, spare), 0)


def disk_cache(
    settings: Settings, parts: Iterable[Path], engine: object, warn: Callable[[str], None]
) -> DiskCache | None:
    """The model's disk cache, if it has one. `engine` holds the build and every setting that shapes a state."""
    if not settings.cache_disk:
        return None
    # A file that is replaced has another change time, even if its size and its modification time are kept.
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(Path.stat, parts)]
    key = hashlib.sha256(repr((stamps, engine)).encode()).hexdigest()[:32]
    return DiskCache(home() / "prompts", settings.cache_disk, key, warn)
