"""Which models are in memory. One loads when it is needed, and leaves when it is idle or another needs its room."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import NamedTuple, Protocol

from tokenwire.core.errors import OutOfMemory, SetupError, shutting_down
from tokenwire.local.engine.messages import Neighbours

_LONGEST_BACK_OFF = 60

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
        self.victims: list[_Stay] = []
        """Those whose room it waits for. Their new users wait too, or it might never get in."""
        self.settled = asyncio.Event()
        self.error: Exception | None = None


class _Failure(NamedTuple):
    """A load may evict others before it fails, so one that keeps failing is tried less and less often."""

    message: str
    times: int
    retry_at: float


class Pool:
    def __init__(self, models: int = 1, budget: int | None = None) -> None:
        self._models = models
        self._budget = budget
        self._open: dict[Loadable, _Stay] = {}
        """The stays that take new users."""
        self._resident: list[_Stay] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._loading = asyncio.Lock()
        self._changed = asyncio.Event()
        self._failures: dict[Loadable, _Failure] = {}
        self._interrupted = False

    @asynccontextmanager
    async def hold(self, model: Loadable) -> AsyncIterator[Callable[[], None]]:
        """The model is in memory until the block ends or calls what it is given. `SetupError` if it cannot load."""
        while not self._interrupted and any(self._open.get(model) in each.victims for each in self._open.values()):
            await self._changed.wait()
        if self._interrupted:
            raise shutting_down()
        if (failure := self._failures.get(model)) and monotonic() < failure.retry_at:
            raise SetupError(failure.message)
        if (stay := self._open.get(model)) is None:
            stay = self._open[model] = _Stay(model)
            # A task of its own, so that an impatient client cannot keep the model from ever loading.
            stay.task = asyncio.create_task(self._live(stay))
            self._tasks.add(stay.task)
            stay.task.add_done_callback(self._tasks.discard)
        stay.users += 1
        with ExitStack() as held:
            held.callback(self._release, stay)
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
        self._notify()

    async def close(self) -> None:
        self.interrupt()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _release(self, stay: _Stay) -> None:
        stay.users -= 1
        stay.last_used = monotonic()
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _live(self, stay: _Stay) -> None:
        try:
            entered = await self._enter(stay)
        except Exception as error:
            stay.error = error if isinstance(error, SetupError) else SetupError(f"{type(error).__name__}: {error}")
            times = failure.times + 1 if (failure := self._failures.get(stay.model)) else 1
            retry_at = monotonic() + min(2**times - 2, _LONGEST_BACK_OFF)
            self._failures[stay.model], entered = _Failure(str(stay.error), times, retry_at), False
        finally:
            stay.settled.set()
        if not entered:
            self._close(stay)
            return
        self._failures.pop(stay.model, None)
        try:
            await self._until_unwanted(stay)
        finally:
            await stay.model.unload()
            self._resident.remove(stay)
            self._notify()

    async def _enter(self, stay: _Stay) -> bool:
        """False if all its users left while it waited for a busy model's room."""
        model = stay.model
        # Its last stay may still have users.
        if earlier := [each.task for each in self._resident if each.model is model]:
            await asyncio.wait(earlier)
        for_others = self._budget - model.size if self._budget else math.inf
        while True:
            async with self._loading:
                while await self._make_room(stay, for_others):
                    held = self._held
                    try:
                        await model.load(Neighbours(self._models - 1, held, self._budget))
                    except OutOfMemory as error:
                        if not held:
                            raise
                        for_others = held - error.shortfall
                    else:
                        self._resident.append(stay)
                        return True
            if not stay.users:
                return False
            # Outside the lock, so that a model that fits can load meanwhile.
            await self._changed.wait()

    @property
    def _held(self) -> int:
        return sum(stay.model.size for stay in self._resident)

    async def _make_room(self, newcomer: _Stay, for_others: float) -> bool:
        """Unload until the rest hold at most `for_others`, unless that needs a model that is busy."""

        def claim_to_stay(stay: _Stay) -> tuple[bool, bool, float]:
            return stay.users > 0, self._is_open(stay) and stay not in newcomer.victims, stay.last_used

        victims, held = [], self._held
        for stay in sorted(self._resident, key=claim_to_stay):
            if held > for_others:
                victims.append(stay)
                held -= stay.model.size
        must_wait = any(stay.users for stay in victims)
        before, newcomer.victims = newcomer.victims, victims if must_wait else []
        if set(before) != set(newcomer.victims):
            self._notify()
        if victims and not must_wait:
            for stay in victims:
                log.info("Unloading %s to make room for %s", stay.model.name, newcomer.model.name)
                self._close(stay)
            await asyncio.wait([stay.task for stay in victims])
        return not must_wait

    async def _until_unwanted(self, stay: _Stay) -> None:
        idle, stay.last_used = stay.model.idle_seconds, monotonic()
        while stay.users or self._is_open(stay):
            left = stay.last_used + idle - monotonic() if idle and not stay.users else None
            if left is not None and left <= 0:
                log.info("Unloading %s after %g idle seconds", stay.model.name, idle)
                self._close(stay)
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._changed.wait()

    def _is_open(self, stay: _Stay) -> bool:
        return self._open.get(stay.model) is stay

    def _close(self, stay: _Stay) -> None:
        if self._is_open(stay):
            del self._open[stay.model]
        self._notify()
