"""Which models are in memory. One loads when it is needed, and leaves when it is idle or another needs its room."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from time import monotonic
from typing import NamedTuple, Protocol

from tokenwire.core.errors import OutOfMemory, SetupError, shutting_down
from tokenwire.core.log import log
from tokenwire.local.engine.messages import Neighbours

_LONGEST_BACK_OFF = 60


class Loadable(Protocol):
    name: str
    size: int
    """The bytes that it takes in memory, or 0 before that is known."""
    idle_seconds: float
    """How long it may be idle before it is unloaded. 0 keeps it for ever."""

    async def load(self, neighbours: Neighbours) -> None: ...

    async def unload(self) -> None: ...

    def limit_cache(self, size: int) -> None:
        """Keep no more than this in its RAM cache, which `size` does not count."""
        ...


class _Residency:
    """One period of a model in memory. Its users count from before the load, so no eviction can come between."""

    task: asyncio.Task[None]

    def __init__(self, model: Loadable) -> None:
        self.model = model
        self.users = 0
        self.last_used = monotonic()
        self.victims: list[_Residency] = []
        """Those whose room it waits for. Their new users wait too, or it might never get in."""
        self.settled = asyncio.Event()
        self.error: Exception | None = None


class _Failure(NamedTuple):
    """A failed load. It may have evicted others, so one that keeps failing is tried less and less often."""

    message: str
    times: int
    retry_at: float


class Lease:
    """One user's hold on a model in memory."""

    def __init__(self, acquire: Callable[[], Awaitable[Callable[[], None]]]) -> None:
        self._acquire = acquire
        self._release: Callable[[], None] | None = None

    async def renew(self) -> None:
        """Hold the model anew, which loads it again if it was retired. `SetupError` if it cannot load."""
        self.release()
        self._release = await self._acquire()

    def release(self) -> None:
        release, self._release = self._release, None
        if release:
            release()


class Pool:
    def __init__(self, models: int = 1, budget: int | None = None) -> None:
        self._models = models
        self._budget = budget
        self._open: dict[Loadable, _Residency] = {}
        """The residencies that take new users."""
        self._resident: list[_Residency] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._loading = asyncio.Lock()
        self._changed = asyncio.Event()
        self._failures: dict[Loadable, _Failure] = {}
        self._interrupted = False

    @asynccontextmanager
    async def hold(self, model: Loadable) -> AsyncIterator[Lease]:
        """Keep the model in memory until the block ends or releases its lease. `SetupError` if it cannot load."""
        lease = Lease(partial(self._acquire, model))
        try:
            await lease.renew()
            yield lease
        finally:
            lease.release()

    async def _acquire(self, model: Loadable) -> Callable[[], None]:
        """Become a user of the model. Returns what ends that."""
        while not self._interrupted and any(self._open.get(model) in each.victims for each in self._open.values()):
            await self._changed.wait()
        if self._interrupted:
            raise shutting_down()
        if (failure := self._failures.get(model)) and monotonic() < failure.retry_at:
            raise SetupError(failure.message)
        if (residency := self._open.get(model)) is None:
            residency = self._open[model] = _Residency(model)
            # A task of its own, so that an impatient client cannot keep the model from ever loading.
            residency.task = asyncio.create_task(self._run(residency))
            self._tasks.add(residency.task)
            residency.task.add_done_callback(self._tasks.discard)
        residency.users += 1
        try:
            await residency.settled.wait()
            if residency.error:
                raise residency.error
        except BaseException:
            self._release(residency)
            raise
        return partial(self._release, residency)

    def retire(self, model: Loadable) -> None:
        """Unload the model when its present users are done. Later ones load it again."""
        if (residency := self._open.get(model)) in self._resident:
            self._close(residency)

    def interrupt(self) -> None:
        """Fail whoever waits for a load, now or later."""
        self._interrupted = True
        for residency in self._open.values():
            if not residency.settled.is_set():
                residency.error = shutting_down()
                residency.settled.set()
        self._notify()

    async def close(self) -> None:
        self.interrupt()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _release(self, residency: _Residency) -> None:
        residency.users -= 1
        residency.last_used = monotonic()
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _run(self, residency: _Residency) -> None:
        try:
            loaded = await self._load(residency)
        except Exception as error:
            residency.error = error if isinstance(error, SetupError) else SetupError(f"{type(error).__name__}: {error}")
            times = failure.times + 1 if (failure := self._failures.get(residency.model)) else 1
            retry_at = monotonic() + min(2**times - 2, _LONGEST_BACK_OFF)
            self._failures[residency.model], loaded = _Failure(str(residency.error), times, retry_at), False
        finally:
            self._share_spare()
            residency.settled.set()
        if not loaded:
            self._close(residency)
            return
        self._failures.pop(residency.model, None)
        try:
            await self._until_unwanted(residency)
        finally:
            await residency.model.unload()
            self._resident.remove(residency)
            self._share_spare()
            self._notify()

    async def _load(self, residency: _Residency) -> bool:
        """Make room and load the model. Returns False if all its users left while it waited for that room."""
        model = residency.model
        # Its last residency may still have users.
        if earlier := [each.task for each in self._resident if each.model is model]:
            await asyncio.wait(earlier)
        for_others = self._budget - model.size if self._budget else math.inf
        while True:
            async with self._loading:
                while await self._make_room(residency, for_others):
                    held = self._held
                    # Before its first load, a model may need all that is left.
                    self._share_spare(reserved=model.size or self._budget or 0)
                    try:
                        await model.load(Neighbours(self._models - 1, held, self._budget))
                    except OutOfMemory as error:
                        if not held:
                            raise
                        for_others = held - error.shortfall
                    else:
                        self._resident.append(residency)
                        return True
            if not residency.users:
                return False
            # Outside the lock, so that a model that fits can load meanwhile.
            await self._changed.wait()

    @property
    def _held(self) -> int:
        return sum(residency.model.size for residency in self._resident)

    def _share_spare(self, reserved: int = 0) -> None:
        """Divide what the models leave of the budget between their RAM caches, so that a cache never evicts a model."""
        if self._budget:
            for residency in self._resident:
                residency.model.limit_cache(max(self._budget - self._held - reserved, 0) // len(self._resident))

    async def _make_room(self, newcomer: _Residency, for_others: float) -> bool:
        """Unload until the rest hold at most `for_others`, unless that needs a model that is busy."""

        def eviction_order(residency: _Residency) -> tuple[bool, bool, float]:
            wanted = self._is_open(residency) and residency not in newcomer.victims
            return residency.users > 0, wanted, residency.last_used

        victims, held = [], self._held
        for residency in sorted(self._resident, key=eviction_order):
            if held > for_others:
                victims.append(residency)
                held -= residency.model.size
        must_wait = any(residency.users for residency in victims)
        before, newcomer.victims = newcomer.victims, victims if must_wait else []
        if set(before) != set(newcomer.victims):
            self._notify()
        if victims and not must_wait:
            for residency in victims:
                log.info("Unloading %s to make room for %s", residency.model.name, newcomer.model.name)
                self._close(residency)
            await asyncio.wait([residency.task for residency in victims])
        return not must_wait

    async def _until_unwanted(self, residency: _Residency) -> None:
        idle, residency.last_used = residency.model.idle_seconds, monotonic()
        while residency.users or self._is_open(residency):
            left = residency.last_used + idle - monotonic() if idle and not residency.users else None
            if left is not None and left <= 0:
                log.info("Unloading %s after %g idle seconds", residency.model.name, idle)
                self._close(residency)
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._changed.wait()

    def _is_open(self, residency: _Residency) -> bool:
        return self._open.get(residency.model) is residency

    def _close(self, residency: _Residency) -> None:
        if self._is_open(residency):
            del self._open[residency.model]
        self._notify()
