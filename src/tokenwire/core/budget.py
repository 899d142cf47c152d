"""The memory that open requests may hold together. One that would pass it is refused with a 429."""

import threading
from typing import Self

from tokenwire.core.errors import ApiError

LIMIT = 384 * 2**20
# Requests up to this size have a reserve beyond the limit, so that a few huge ones cannot shut them out.
ORDINARY_BYTES = 16 * 2**20
RESERVE = 256 * 2**20
NEVER_REFUSED_BYTES = 256 * 1024

_BYTES_PER_VALUE = 160


def parsed_size(text_bytes: int, values: int) -> int:
    """The memory of parsed JSON, with the one copy that a prompt or an upstream's request makes of it."""
    return 2 * text_bytes + _BYTES_PER_VALUE * values


class MemoryBudget:
    """One server's total. Offloaded work adds to it too, hence the lock."""

    def __init__(self) -> None:
        self.held = 0
        self.lock = threading.Lock()


class Reservation:
    """One request's part of the budget. It is given back at the end of a `with` block."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.size = 0
        self._budget = budget
        self._open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False  # A thread that the request has left behind may still ask for more.
        self.shrink_to(0)

    def grow(self, extra: int) -> None:
        """Reserve `extra` more bytes, or raise a 429. A request that is alone always fits."""
        with self._budget.lock:
            size, others = self.size + extra, self._budget.held - self.size
            limit = LIMIT + RESERVE if size <= ORDINARY_BYTES else LIMIT
            if size > NEVER_REFUSED_BYTES and others > ORDINARY_BYTES and others + size > limit:
                message = "The server's memory is taken by other large requests. Try again soon."
                raise ApiError(message, status=429, code="rate_limit_exceeded", retry_after=1)
            if self._open:
                self.size, self._budget.held = size, others + size

    def shrink_to(self, size: int) -> None:
        with self._budget.lock:
            freed = max(self.size - size, 0)
            self.size -= freed
            self._budget.held -= freed
