"""Conversations that have lost their slot, kept in memory."""

from tokenwire.local.engine.cache.entry import Entry

# Every new prompt is compared with each of them.
MAX_ENTRIES = 512


class RamCache:
    def __init__(self, limit: int) -> None:
        self.entries: list[Entry] = []
        """From the least recently used to the most."""
        self.limit = self._most = limit

    def resize(self, limit: int) -> None:
        """Hold no more than `limit` bytes, or than it was made with."""
        self.limit = min(limit, self._most)
        self.make_room(0)

    def make_room(self, size: int) -> None:
        held = sum(entry.size for entry in self.entries)
        while self.entries and (held + size > self.limit or len(self.entries) >= MAX_ENTRIES):
            held -= self.entries.pop(0).size

    def add(self, entry: Entry) -> None:
        """Keep an entry, in place of the earlier turns of its conversation."""
        if entry.size <= self.limit:
            self.entries = [other for other in self.entries if not other.is_continued_by(entry.tokens)]
            self.make_room(entry.size)
            self.entries.append(entry)

    def remove(self, entry: Entry) -> None:
        if entry in self.entries:
            self.entries.remove(entry)
