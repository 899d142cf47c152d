"""Running work whose size a caller or an upstream chooses, without holding up anybody else.

Each size class has threads of its own, so small work never waits behind large work. They are few, because every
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

_CLASS_LIMITS = (512 * 1024, 4 * 2**20)
_POOLS = [ThreadPoolExecutor(threads, "tokenwire") for threads in (2, 1, 1)]
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


async def offload(work: Callable[[], T], size: int) -> T:
    """Run `work` on a thread, unless it is too small to be worth one. `size` is the bytes that it goes through."""
    return work() if size <= INLINE_BYTES else await in_thread(work, size)


async def in_thread(work: Callable[[], T], size: int) -> T:
    """Run `work` on a thread of its size class, however small it is."""
    return await in_pool(work, _POOLS[bisect_left(_CLASS_LIMITS, size)])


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
