"""Running work whose size a caller or an upstream chooses, without holding up anybody else.

Each size class has a thread of its own, so small work never waits behind large work. They are few, because every
busy thread takes turns at the interpreter from the event loop. Cancelling the awaiter drops work that has not
begun, and stops running work at its next `checkpoint`.
"""

import asyncio
import threading
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

INLINE_BYTES = 64 * 1024

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class SizeClasses:
    """A thread for work up to each of these sizes in bytes, and one for larger work."""

    def __init__(self, *limits: int) -> None:
        self._limits = limits
        self._pools = [ThreadPoolExecutor(1, "tokenwire") for _ in range(len(limits) + 1)]

    async def run(self, work: Callable[[], T], size: int) -> T:
        return await in_pool(work, self._pools[bisect_left(self._limits, size)])


_SHARED = SizeClasses(192 * 1024, 512 * 1024, 4 * 2**20)


async def offload(work: Callable[[], T], size: int) -> T:
    """Run `work` on a thread, unless it is too small to be worth one. `size` is the bytes that it goes through."""
    return work() if size <= INLINE_BYTES else await in_thread(work, size)


async def in_thread(work: Callable[[], T], size: int) -> T:
    """Run `work` on a thread of its size class, however small it is."""
    return await _SHARED.run(work, size)


async def in_pool(work: Callable[[], T], pool: ThreadPoolExecutor) -> T:
    """Run `work` on a pool of the caller's own. This is for work that waits for a disk."""
    context, abandoned = copy_context(), threading.Event()
    context.run(_abandoned.set, abandoned)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, context.run, work)
    finally:
        abandoned.set()


def checkpoint() -> None:
    """Stop offloaded work that nobody waits for any more. Anywhere else it does nothing."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise asyncio.CancelledError


def between_objects(value: T) -> T:
    """An `object_hook` that stops a parse which nobody waits for. Calling into Python also lets other threads run."""
    checkpoint()
    return value
