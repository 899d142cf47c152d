"""The limit on what a reader holds of one stream, whose sender could otherwise fill the memory."""

from collections.abc import Hashable
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.values import TooLarge, dumps

MAX_HELD_BYTES = 64 * 2**20
_BYTES_PER_VALUE = 64


def memory_for(value: Any) -> int:
    """Roughly the bytes that a value takes in memory. A string counts as the JSON that it may be parsed into."""
    if isinstance(value, str):
        return len(value) + _BYTES_PER_VALUE * (1 + value.count(",") + value.count("[") + value.count("{"))
    return memory_for(dumps(value).decode("latin-1"))


class ReaderBudget:
    """An estimate of the memory in use. Only `check` raises, so a failed stream can still be wound up."""

    def __init__(self, limit: int) -> None:
        self.kept = 0
        """What stays until the stream ends."""
        self.waiting = 0
        """Chunks that have not left yet."""
        self.deferred = 0
        """Entries of calls that wait for an earlier call."""
        self._limit = limit
        self._fields: dict[tuple[Hashable, str], int] = {}

    def keep(self, value: Any) -> None:
        self.kept += memory_for(value)

    def defer(self, value: Any) -> None:
        self.deferred += memory_for(value)

    def keep_fields(self, owner: Hashable, fields: Json) -> None:
        """Count fields that replace any of the same name which `owner` had."""
        for name, value in fields.items():
            size = len(name) + _BYTES_PER_VALUE + memory_for(value)
            self.kept += size - self._fields.get((owner, name), 0)
            self._fields[owner, name] = size

    @property
    def room(self) -> int:
        return self._limit - self.kept - self.waiting - self.deferred

    @property
    def exceeded(self) -> bool:
        return self.kept + self.waiting + self.deferred > self._limit

    def check(self, more: int = 0) -> None:
        """Raise `TooLarge` unless there is room for `more` bytes."""
        if self.kept + self.waiting + self.deferred + more > self._limit:
            raise TooLarge(f"more than {self._limit >> 20} MiB of tool calls, vendor fields and chunks that must wait")
