"""Which models are in memory. One loads when it is needed, and leaves when it is idle or another needs its room."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import Protocol

from tokenwire.core.errors import OutOfMemory, SetupError, shutting_down
from tokenwire.local.engine.messages import Neighbours

log = logging.getLogger("tokenwire")


class Loadable(Protocol):
    name: str
    size: int
    """The bytes that it takes in memory, or 0 before that is known."""
    idle_seconds: float
    """0 keeps it for ever."""

    async def load(self, neighbours: Neighbours) -> None: ...

    async def unload(self) -> None: ...


class _Stay:
    """One period of a model in memory. Its users count from before the load, so no eviction can come between."""

    task: asyncio.Task[None]

    def __init__(self, model: Loadable) -> None:
        self.model = model
        self.users = 0
        self.last_used = monotonic()
        self.changed = asyncio.Event()
        self.settled = asyncio.Event()
        self.error: Exception | None = None

    def release(self) -> None:
        self.users -= 1
        self.last_used = monotonic()
        self.changed.set()


class Pool:
    def __init__(self, models: int = 1, budget: int | None = None) -> None:
        self._models = models
        self._budget = budget
        self._open: dict[Loadable, _Stay] = {}
        """The stays that take new users."""
        self._resident: list[_Stay] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._loading = asyncio.Lock()
        self._interrupted = False

    @asynccontextmanager
    async def hold(self, model: Loadable) -> AsyncIterator[Callable[[], None]]:
        """The model is in memory until the block ends or calls what it is given. `SetupError` if it cannot load."""
        if self._interrupted:
            raise shutting_down()
        if (stay := self._open.get(model)) is None:
            stay = self._open[model] = _Stay(model)
            # A task of its own, so that an impatient client cannot keep the model from ever loading.
            stay.task = asyncio.create_task(self._live(stay))
            self._tasks.add(stay.task)
            stay.task.add_done_callback(self._tasks.discard)
        stay.users += 1
        with ExitStack() as held:
            held.callback(stay.release)
            await stay.settled.wait()
            if stay.error:
                raise stay.error
            yield held.close

    def retire(self, model: Loadable) -> None:
        """Unload the model when its present users are done. Later ones load it again."""
        if (stay := self._open.get(model)) in self._resident:
            self._close(stay)

    def interrupt(self) -> None:
        """Fail whoever waits for a load, now or later."""
        self._interrupted = True
        for stay in self._open.values():
            if not stay.settled.is_set():
                stay.error = shutting_down()
                stay.settled.set()

    async def close(self) -> None:
        self.interrupt()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _live(self, stay: _Stay) -> None:
        try:
            await self._enter(stay)
        except Exception as error:
            stay.error = error if isinstance(error, SetupError) else SetupError(f"{type(error).__name__}: {error}")
            self._close(stay)
            return
        finally:
            stay.settled.set()
        try:
            await self._until_unwanted(stay)
        finally:
            await stay.model.unload()
            self._resident.remove(stay)

    async def _enter(self, stay: _Stay) -> None:
        model = stay.model
        # Its last stay may still have users.
        if earlier := [each.task for each in self._resident if each.model is model]:
            await asyncio.wait(earlier)
        async with self._loading:
            shortfall = self._held + model.size - self._budget if self._budget else 0
            while True:
                await self._free(shortfall, model)
                held = self._held
                try:
                    await model.load(Neighbours(self._models - 1, held, self._budget))
                    break
                except OutOfMemory as error:
                    if not held:
                        raise
                    shortfall = error.shortfall - (held - self._held)
            self._resident.append(stay)

    @property
    def _held(self) -> int:
        return sum(stay.model.size for stay in self._resident)

    async def _free(self, shortfall: int, newcomer: Loadable) -> None:
        target = self._held - shortfall
        while self._resident and self._held > target:
            # A busy one goes last. It takes no new users, and leaves once its streams have ended.
            stay = min(self._resident, key=lambda each: (each.users > 0, self._is_open(each), each.last_used))
            log.info("Unloading %s to make room for %s", stay.model.name, newcomer.name)
            self._close(stay)
            await asyncio.wait([stay.task])

    async def _until_unwanted(self, stay: _Stay) -> None:
        idle, stay.last_used = stay.model.idle_seconds, monotonic()
        while stay.users or self._is_open(stay):
            left = stay.last_used + idle - monotonic() if idle and not stay.users else None
            if left is not None and left <= 0:
                log.info("Unloading %s after %g idle seconds", stay.model.name, idle)
                self._close(stay)
                return
            stay.changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await stay.changed.wait()

    def _is_open(self, stay: _Stay) -> bool:
        return self._open.get(stay.model) is stay

    def _close(self, stay: _Stay) -> None:
        if self._is_open(stay):
            del self._open[stay.model]
        stay.changed.set()
